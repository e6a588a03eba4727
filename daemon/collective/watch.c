/* A collective that takes long is looked after from the timer thread, so a quick one pays for none of this. Its tasks
 * are probed, since a member may die while nothing is being asked of it. At its deadline all tasks are asked who has
 * joined, so that the error can name those who have not. */
#include "daemon/collective/instance.h"
#include "daemon/collective/roll-call.h"
#include "daemon/exec/timer.h"
#include "proto/master.pb-c.h"
#include "proto/worker.pb-c.h"

#define TICK_MS 50
/* Longer than a connection waits before it tries a restarted task again. */
#define PROBE_AFTER_US (600 * G_TIME_SPAN_MILLISECOND)
#define ROLL_CALL_MS 500

static const Empty no_request = EMPTY__INIT;

typedef struct Probe {
    Collectives *collectives;
    char *task;
    int64_t sent_at;
    PeerCall *call;
} Probe;

static const Member *member_on(const DeviceGroup *group, const char *task) {
    for (int i = 0; group && i < group->n_tasks; i++)
        if (g_str_equal(group->members[group->task_starts[i]].task, task))
            return &group->members[group->task_starts[i]];
    return NULL;
}

static bool still_has(const GetStatusResponse *response, const Member *member) {
    for (size_t i = 0; i < response->n_device_attributes; i++)
        if (response->device_attributes[i]->incarnation == member->incarnation)
            return true;
    return false;
}

static void on_probed(void *context, void *response, const Status *outcome) {
    g_autofree Probe *probe = context;
    REC_LOCKED(&probe->collectives->lock);
    STATUS(restarted);
    status_set(&restarted, STATUS_UNAVAILABLE, "%s has restarted", probe->task);
    g_autoptr(GPtrArray) instances = instances_list(probe->collectives);
    for (size_t i = 0; i < instances->len; i++) {
        Instance *instance = instances->pdata[i];
        const Member *member = member_on(instance->group, probe->task);
        bool needs_it =
            member || (instance->phase != PHASE_EXCHANGING && g_str_equal(instance->leader->name, probe->task));
        if (!needs_it || instance->started_at > probe->sent_at - PROBE_AFTER_US)
            continue;
        if (!response)
            instance_fail(instance, outcome);
        else if (member && !still_has(response, member))
            instance_fail(instance, &restarted);
    }
    object_unref(probe->call);
    g_hash_table_remove(probe->collectives->probed, probe->task);
}

static void probe(const Instance *instance, const char *task, int64_t now) {
    Collectives *collectives = instance->collectives;
    if (instance_is_on(instance, task) || g_hash_table_contains(collectives->probed, task))
        return;
    STATUS(ignored);
    _unref_ Peer *peer = instance_peer(instance, task, &ignored);
    PeerRequest request = {WORKER_METHOD("GetStatus"), &no_request, NULL, &get_status_response__descriptor};
    PeerCall *call = peer ? peer_call_new(peer, &request, &ignored) : NULL;
    if (!call)
        return;
    Probe *probe = g_memdup2(&(Probe){collectives, g_strdup(task), now, call}, sizeof *probe);
    g_hash_table_add(collectives->probed, probe->task);
    peer_call_start(call, on_probed, probe);
}

typedef struct Inquiry Inquiry;

typedef struct Question {
    Inquiry *inquiry;
    Testimony *testimony;
    PeerCall *call; /* Holds the answer. */
} Question;

struct Inquiry {
    Object object;
    Instance *instance;
    Arena arena;
    size_t count;
    Testimony *testimonies;
    Question *questions;
};

/* A member that timed out a moment earlier has left, and must not be blamed for that. */
static const char *earlier_verdict(const Inquiry *inquiry) {
    const Instance *instance = inquiry->instance;
    double waited = (double)(g_get_monotonic_time() - instance->started_at) / G_TIME_SPAN_SECOND;
    for (size_t i = 0; i < inquiry->count; i++) {
        const CollectiveParts *parts = inquiry->testimonies[i].parts;
        for (size_t j = 0; parts && j < parts->n_timeouts; j++)
            if (parts->timeouts[j]->group == instance->spec.group_key &&
                parts->timeouts[j]->ended_seconds < waited - instance->spec.timeout_seconds / 2)
                return parts->timeouts[j]->message;
    }
    return NULL;
}

static void declare_timeout(Inquiry *inquiry) {
    Instance *instance = inquiry->instance;
    const CollectiveSpec *spec = &instance->spec;
    Membership *membership = membership_for(instance->collectives, spec->group_key);
    CollectiveDetail detail = COLLECTIVE_DETAIL__INIT;
    STATUS(status);
    const char *verdict = earlier_verdict(inquiry);
    if (verdict)
        status_set(&status, STATUS_DEADLINE_EXCEEDED, "%s", verdict);
    else if (roll_call(inquiry->testimonies, inquiry->count, spec->group_key, spec->instance_key, &inquiry->arena,
                       &detail, &status) == 0)
        status_set(&status, STATUS_DEADLINE_EXCEEDED, "Instance %d of group %d timed out after %g s: %s",
                   spec->instance_key, spec->group_key, spec->timeout_seconds, detail.collective->cause);
    status_copy(&membership->timeout, &status);
    membership->timed_out_at = g_get_monotonic_time();
    instance_fail(instance, &status);
}

/* The last answer drops the last reference. */
static void conclude(Object *object) {
    g_autofree Inquiry *inquiry = (Inquiry *)object;
    _unref_ Instance *instance = inquiry->instance;
    REC_LOCKED(&instance->collectives->lock);
    if (instance->call)
        declare_timeout(inquiry);
    for (size_t i = 0; i < inquiry->count; i++)
        object_unref(inquiry->questions[i].call);
    g_free(inquiry->questions);
    g_free(inquiry->testimonies);
    arena_clear(&inquiry->arena);
}

static void on_testimony(void *context, void *response, const Status *status) {
    Question *question = context;
    question->testimony->parts = response;
    object_unref(question->inquiry);
}

static void inquire(Instance *instance) {
    g_autoptr(GPtrArray) tasks = cluster_tasks(instance->scope.cluster);
    _unref_ Inquiry *inquiry = g_new(Inquiry, 1);
    *inquiry = (Inquiry){{1, conclude},
                         object_ref(instance),
                         .count = tasks->len,
                         g_new0(Testimony, tasks->len),
                         g_new0(Question, tasks->len)};
    PeerRequest request = {LIST_COLLECTIVE_PARTS_PATH, &no_request, NULL, &collective_parts__descriptor, ROLL_CALL_MS};
    for (size_t i = 0; i < tasks->len; i++) {
        STATUS(unseen);
        const char *task = inquiry->testimonies[i].task = ((ClusterTask *)tasks->pdata[i])->name;
        if (instance_is_on(instance, task)) {
            inquiry->testimonies[i].parts = collectives_list_parts(instance->collectives, &inquiry->arena, &unseen);
            continue;
        }
        _unref_ Peer *peer = instance_peer(instance, task, &unseen);
        Question *question = &inquiry->questions[i];
        *question = (Question){inquiry, &inquiry->testimonies[i], peer_call_new(peer, &request, &unseen)};
        if (question->call) {
            object_ref(inquiry);
            peer_call_start(question->call, on_testimony, question);
        }
    }
}

static gboolean tick(void *context) {
    Collectives *collectives = context;
    REC_LOCKED(&collectives->lock);
    int64_t now = g_get_monotonic_time();
    bool may_probe = now - collectives->probed_at > PROBE_AFTER_US;
    g_autoptr(GPtrArray) instances = instances_list(collectives);
    for (size_t i = 0; i < instances->len; i++) {
        Instance *instance = instances->pdata[i];
        if (instance->call && instance->deadline && now >= instance->deadline) {
            instance->deadline = 0;
            inquire(instance);
        }
        if (!may_probe || now - instance->started_at < PROBE_AFTER_US)
            continue;
        collectives->probed_at = now;
        if (instance->phase != PHASE_EXCHANGING)
            probe(instance, instance->leader->name, now);
        for (int task = 0; instance->group && task < instance->group->n_tasks; task++)
            probe(instance, instance->group->members[instance->group->task_starts[task]].task, now);
    }
    if (instances->len == 0)
        g_source_unref(g_steal_pointer(&collectives->watch));
    return instances->len > 0;
}

void watch_ensure(Collectives *collectives) {
    collectives->watch = collectives->watch ?: timer_new(TICK_MS, tick, collectives, NULL);
}
