/* Serves groups to callers: one lock, the clock, and the store.
 *
 * Changes are committed in batches on a side thread, and no answer leaves before the changes that came before it are
 * stored. While they cannot be, every call fails with UNAVAILABLE. A leader that nobody calls has no timer, thread or
 * file. */
#pragma once

#include "daemon/coordination/group.h"
#include "daemon/rpc/server.h"

typedef struct Leader Leader;
typedef struct LeaderCall LeaderCall;

/* A wire protocol and the group that it serves. A front end fills in the first part. */
typedef struct Front {
    const char *name; /* For operators, and of its records in the store. Static. */
    GroupPolicy policy;
    /* Called when the group is first needed. NULL, and why, if there is to be no such group. */
    char **(*roster)(struct Front *front, Status *status);
    void (*push_error)(void *front, int task, int source, bool reported, const Status *error); /* Optional. */
    void (*clear)(struct Front *front);                                                        /* Optional. */
    /* Optional. Runs instead of each method's `start`, and before there need be a group. */
    int (*serve)(LeaderCall *call, const void *request, Status *status);

    Leader *leader;
    Group *group;
    GHashTable *shared_responses;
} Front;

struct LeaderCall {
    Object object;
    Waiter waiter;
    Front *front;
    RpcCall *rpc;
    ProtobufCBinaryData key; /* As the caller wrote it. */
    bool is_outdated;        /* Set by a front end that refuses a caller from an earlier generation. */
    bool may_try_again;      /* An error then goes without the details that tell an agent to give up. */
    bool lists_root;         /* Stock takes the directory "" for an empty one. */
    GBytes *value;           /* Borrowed: what `start` answered with at once. */

    bool answered;
    const void *response;
    String *packed; /* Instead of `response`. */
    Status error;
    ProtobufCBinaryData details;
    STAILQ_ENTRY(LeaderCall) link;
};

/* Builds the response in the call's arena. NULL for an empty one. */
typedef const void *Responder(LeaderCall *call, const Reply *answer, Status *status);

/* The `detail` of an RpcMethod whose handler is leader_handle() and whose service is a Front. It runs under the lock.
 */
typedef struct LeaderMethod {
    /* Fails, or gives the call's waiter to the group, or answers it. If it does none of these the answer is empty. */
    int (*start)(LeaderCall *call, Group *group, const void *request, Status *status);
    Responder *respond;
    /* For a `start` that serves all the methods whose request is just a key. */
    int (*start_with_key)(LeaderCall *call, ProtobufCBinaryData key, Status *status);
    bool for_any_group; /* It needs nothing of its front, so an operator may point it at a job's group. */
} LeaderMethod;

static inline const LeaderMethod *leader_method(const LeaderCall *call) {
    return rpc_method(call->rpc)->detail;
}

#define LEADER_METHOD(path, request, ...) \
    { \
        path, &request##__descriptor, leader_handle, .detail = &(const LeaderMethod) { \
            __VA_ARGS__ \
        } \
    }

/* Without a directory, every call is refused. */
Leader *leader_new(const char *state_dir);
/* Takes `front`. */
void leader_add(Leader *leader, Front *front);
/* Brings back the saved state, if there is any. Needs the timers. If it `expects_changes`, it makes the file now, so
 * that the first call need not wait for the disk. */
int leader_restore(Leader *leader, bool expects_changes, Status *status);
/* Fails the waiting calls and all later ones. The last commit ends with the side threads. */
void leader_stop(Leader *leader, const Status *reason);
/* Whether leader_free() would take a noticeable time. */
bool leader_is_slow_to_free(Leader *leader);
/* After the timers have stopped. */
void leader_free(Leader *leader);

int leader_handle(void *front, RpcCall *rpc, const void *request, Status *status);

/* The groups' clock: steady, but close to the time of day, so that saved times make sense after a restart. */
int64_t leader_now(const Leader *leader);

/* For a look or a change that is not a call. Releasing the lock stores the changes and sends the answers. */
Leader *leader_lock(Leader *leader);
void leader_unlock(Leader *leader);
DEFINE_CLEANUP(Leader, leader_unlock)
#define LEADER_LOCKED(leader) \
    G_GNUC_UNUSED _cleanup_(leader_unlockp) \
    Leader *locked_leader = leader_lock(leader)

/* The rest need the lock. */

/* Fails if the leader refuses every call. */
int leader_check(const Leader *leader, Status *status);
const GPtrArray *leader_fronts(const Leader *leader);
Front *leader_find(const Leader *leader, const char *name);
int front_need_group(Front *front, Status *status);
/* Takes `names`. */
void front_make_group(Front *front, char **names);
