/* Serves groups to callers: one lock, the clock, and the store.
 *
 * Changes are committed in batches on a side thread, and no answer leaves before the changes that came before it are
 * stored. A leader that nobody calls has no timer, thread or file. */
#pragma once

#include "daemon/coordination/group.h"
#include "daemon/rpc/server.h"

typedef struct Leader Leader;

/* A wire protocol and the group that it serves. A front end fills in the first part. */
typedef struct Front {
    const char *name; /* Of its records in the store, and in the log. Static. */
    GroupPolicy policy;
    /* Called when the group is first needed. NULL, and why, if there is to be no such group. */
    char **(*roster)(struct Front *front, Status *status);
    void (*push_error)(void *front, int task, int source, bool reported, const Status *error); /* Optional. */
    void (*clear)(struct Front *front);                                                        /* Optional. */

    Leader *leader;
    Group *group;
} Front;

typedef struct LeaderCall {
    Object object;
    Waiter waiter;
    Front *front;
    RpcCall *rpc;
    ProtobufCBinaryData key; /* As the caller wrote it. */
    bool is_outdated;        /* Set by a front end that refuses a caller from an earlier generation. */

    bool answered;
    const void *response;
    Status error;
    ProtobufCBinaryData details;
    STAILQ_ENTRY(LeaderCall) link;
} LeaderCall;

/* The `detail` of an RpcMethod whose handler is leader_handle() and whose service is a Front. It runs under the lock.
 */
typedef struct LeaderMethod {
    /* Fails, or gives the call's waiter to the group, or answers it. If it does none of these the answer is empty. */
    int (*start)(LeaderCall *call, Group *group, const void *request, Status *status);
    /* Builds the response in the call's arena. NULL for an empty one. */
    const void *(*respond)(LeaderCall *call, const Answer *answer, Status *status);
    /* For a `start` that serves all the methods whose request is just a key. */
    int (*start_with_key)(LeaderCall *call, ProtobufCBinaryData key, Status *status);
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
/* Brings back the saved state, if there is any. Needs the timers. */
int leader_restore(Leader *leader, Status *status);
/* Fails the waiting calls and all later ones. The last commit ends with the side threads. */
void leader_stop(Leader *leader, const Status *reason);
/* After the timers have stopped. */
void leader_free(Leader *leader);

int leader_handle(void *front, RpcCall *rpc, const void *request, Status *status);
