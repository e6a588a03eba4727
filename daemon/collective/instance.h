/* What the files of this folder share. An Instance is one device's part in one run of a collective: it joins its group,
 * has the leader confirm it where that is needed, and exchanges buffers, or else takes a turn on NCCL.
 *
 * One lock guards everything but the contents of buffers, and is never held during arithmetic. It is recursive, since a
 * call to a peer can fail before it returns. Functions expect it to be held unless they say otherwise.
 *
 * With a stock member, buffers are matched by step id. Within a generation they are matched by how often each member
 * has run the instance key, so a failed step or a restart cannot leave the members counting differently. */
#pragma once

#include "daemon/collective/collectives.h"
#include "daemon/collective/registrar.h"
#include "daemon/collective/schedule.h"

#define ABORT_GROUP_PATH "/flowd.Worker/AbortGroup"
/* The groups that flowd makes up have keys from here up, far from those that programs use. */
#define MEETING_GROUP_KEYS INT32_MIN

typedef struct Instance Instance;
typedef struct Lane Lane;
typedef struct Slot Slot;

/* What this task knows about one group key. */
typedef struct Membership {
    DeviceGroup *group; /* NULL before it has formed. */
    bool ended;
    GHashTable *occurrences; /* "RANK:INSTANCE" -> how often it has begun. */
    GHashTable *confirmed;   /* "INSTANCE SIGNATURE" -> the source's rank. For a group without a generation. */

    uint64_t ended_generation;
    Status failure; /* What ended that. */
    char *disputed_by;
    int32_t disputed_key;
    uint32_t disputed_occurrence;

    Status timeout; /* The latest that this task declared. */
    int64_t timed_out_at;
} Membership;

struct Collectives {
    Task *task;
    char *leader_setting;
    Manager *manager;
    bool may_use_nccl;

    GRecMutex lock;
    Registrar *registrar;
    GHashTable *memberships;
    LIST_HEAD(, Instance) instances;
    LIST_HEAD(, Slot) slots;
    GSource *watch;
    GHashTable *probed; /* The tasks with a probe under way. */
    int64_t probed_at;
    GPtrArray *cliques;
    GThreadPool *turn_taker; /* One thread, once there has been a clique. */
    Status stopped;
};

typedef enum Phase {
    PHASE_MEETING,
    PHASE_JOINING,
    PHASE_CONFIRMING,
    PHASE_EXCHANGING,
    PHASE_QUEUED,     /* For its turn on NCCL, or in it. */
    PHASE_CONCLUDING, /* That has ended here, and the leader waits for the others. */
} Phase;

struct Instance {
    Object object;
    Collectives *collectives;
    LIST_ENTRY(Instance) link;
    Call *call; /* NULL once it is over. */
    Kernel *kernel;
    Arena arena;
    CollectiveSpec spec;
    CollectiveScope scope; /* A copy that owns its parts. */
    const ClusterTask *leader;
    const char *signature, *key, *meeting_place;
    int64_t started_at, deadline;
    Phase phase;

    Petition petition;
    PeerCall *asking;
    Job job;
    DeviceGroup *offered;
    Status refusal;

    DeviceGroup *group; /* NULL while it is joining. */
    int rank, source_rank;
    uint32_t occurrence;
    TurnCount *earlier_turns;
    size_t n_earlier_turns;

    Tensor *input, *work;
    bool may_overwrite;
    Schedule schedule;
    Lane *lanes;
    int next_lane, unfinished; /* Lanes, and buffers that have not been taken. */
};

/* instance.c. A kernel's whole work, without the lock. `input` may be NULL. */
int instance_run(Call *call, const CollectiveSpec *spec, Tensor *input);
/* Ends only this instance, unless it is over. It takes `result`. */
void instance_end(Instance *instance, Tensor *result, const Status *status);
/* Goes on as a job, with the keys that it has now. */
void instance_leave_meeting(Instance *instance);
/* Goes on as a job, with what the leader has said. */
void instance_answered(Instance *instance);
/* After its turn. */
void instance_confirm_result(Instance *instance);
/* These two do not need the lock. The first may wait for a card. */
int instance_move_input(Instance *instance, Gpu *gpu, Status *status);
Tensor *instance_new_result(const Instance *instance, Gpu *gpu, Status *status);
/* A new reference, or NULL. */
Peer *instance_peer(const Instance *instance, const char *name, Status *status);
static inline bool instance_is_on(const Instance *instance, const char *task) {
    return g_str_equal(instance->scope.task, task);
}
/* References to all that are not over. */
GPtrArray *instances_list(Collectives *collectives);

/* questions.c */
int ask_to_join(Instance *instance, const Membership *membership, Status *status);
/* The phase must be one of the two that wait for this. */
int ask_to_confirm(Instance *instance, Status *status);
/* What the instance's device offers its group for NCCL. */
ProtobufCBinaryData instance_card(const Instance *instance);

/* turns.c. Whether the instance runs on NCCL, on which all its members agree. */
bool turns_apply_to(const Instance *instance);
/* Before it asks for a turn. */
int turns_expect(Instance *instance, Status *status);
/* When an instance has got one, or a generation has ended. */
void turns_wake(Collectives *collectives);

/* meeting.c. The last of the instances with one `meeting_place` gives them all their keys. */
int meeting_attend(Instance *instance, Status *status);

/* membership.c */
Membership *membership_for(Collectives *collectives, int32_t group_key);
void membership_free(void *pointer);
void membership_adopt(Membership *membership, DeviceGroup *group);
bool membership_has_left(const Membership *membership, uint64_t generation);
/* How often the rank has begun the instance key before. */
uint32_t membership_count(Membership *membership, int rank, int32_t instance_key);
/* Fails if the others have already fallen out over the run that `instance` is late for. */
int membership_check_dispute(Membership *membership, const Instance *instance, Status *status);
/* Ends the generation here, and fails what waits in it. */
void group_abort_here(Collectives *collectives, const AbortGroupRequest *request);
/* The same on all the group's tasks. */
void group_abort(Collectives *collectives, const Cluster *cluster, const DeviceGroup *group, const Status *reason);
/* Fails every member of the instance, unless it is over. */
void instance_fail(Instance *instance, const Status *reason);
/* The same, if `device` takes the instance for something else. */
int instance_check_signature(Instance *instance, const char *device, const char *signature);

/* exchange.c. Without the lock. */
void exchange_start(Instance *instance);
/* The same as a job, with the lock or without. */
void exchange_post(Instance *instance);
void exchange_cancel(Instance *instance);
/* Hands the lane its buffer, which it takes. */
void lane_deliver(Lane *lane, Tensor *tensor);
/* One of the things that `unfinished` counts is done. */
void exchange_note_progress(Instance *instance);

/* slot.c. Takes `tensor`. */
void slot_offer(Instance *sender, const char *key, Tensor *tensor);
void slot_await(Instance *receiver, const char *key, Lane *lane);
int slot_serve(Collectives *collectives, RpcCall *call, const RecvBufRequest *request, Status *status);
void slots_withdraw(Instance *instance);
/* Fails the other tasks' requests for the generation that `request` ends, or with NULL all of them. */
void slots_refuse(Collectives *collectives, const AbortGroupRequest *request, const Status *reason);
/* Compares the instance with the requests that have come for it. */
int slots_check_signatures(Instance *instance);
typedef void (*RequestVisitor)(void *context, int32_t group_key, int32_t instance_key, const char *device,
                               int64_t since);
void slots_visit_requests(Collectives *collectives, RequestVisitor visit, void *context);

static inline int64_t instance_executor_id(const Instance *instance) {
    return instance->group->generation ? (int64_t)instance->group->generation : instance->scope.step_id;
}

/* watch.c. Looks after time-outs and dead members for as long as there are instances. */
void watch_ensure(Collectives *collectives);
