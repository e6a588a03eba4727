#include "daemon/coordination/membership.h"

#include "daemon/coordination/services.h"
#include "daemon/exec/timer.h"
#include "daemon/log.h"

/* A stop of the daemon waits for this. */
#define LEAVING_TIMEOUT_MS 200
/* After a refusal, such as a stock leader's. The pause doubles. */
#define PAUSE_MS_MIN 100
#define PAUSE_MS_MAX 10000

/* The membership under one leader. One thing at a time is under way: a pause, a reset, a registration or a watch. */
typedef struct Tie {
    Object object;
    Agent *agent;
    Peers *peers;
    char *leader, *address;

    GMutex lock;
    GSource *pause;
    AgentCall *watch;
    int64_t pause_ms;
    bool is_cut;
    char *refusal;
} Tie;

struct ClusterMembership {
    Object object;
    Task *task;
    Leader *leader;
    char *setting;
    AgentOptions options; /* With this task as the leader. */
    Agent *local;         /* Never registered. */

    GMutex lock;
    Tie *tie;
};

const ClusterTask *cluster_leader(const Cluster *cluster, const char *setting, Status *status) {
    static const char *const usual[] = {"ps-0", "chief-0", "worker-0"};
    const ClusterTask *task = setting ? cluster_find_task(cluster, setting) : NULL;
    if (setting && !task)
        status_invalid(status, "--leader: the cluster has no task '%s'. Give JOB-INDEX, as in ps-0.", setting);
    for (size_t i = 0; !setting && !task && i < G_N_ELEMENTS(usual); i++)
        task = cluster_find_task(cluster, usual[i]);
    if (setting || task)
        return task;
    g_autoptr(GPtrArray) tasks = cluster_tasks(cluster);
    return tasks->len ? tasks->pdata[0] : NULL;
}

static void join(Tie *tie);

static gboolean after_pause(void *tie) {
    join(tie);
    return G_SOURCE_REMOVE;
}

static void join_later(Tie *tie, const Status *refusal) {
    LOCKED(&tie->lock);
    if (tie->is_cut)
        return;
    if (refusal && g_strcmp0(refusal->message, tie->refusal) != 0)
        log_debug("Serving without a leader: %s", refusal->message);
    g_free(tie->refusal);
    tie->refusal = refusal ? g_strdup(refusal->message) : NULL;
    timer_cancel(tie->pause);
    tie->pause = timer_new(tie->pause_ms, after_pause, object_ref(tie), object_unref);
    tie->pause_ms = CLAMP(2 * tie->pause_ms, PAUSE_MS_MIN, PAUSE_MS_MAX);
}

static void watch(Tie *tie, int64_t version);

static void on_failures(void *context, void *response, const Status *status) {
    _unref_ Tie *tie = context;
    const Failures *failures = response;
    if (failures) {
        peers_set_dead(tie->peers, failures->tasks, failures->n_tasks);
        watch(tie, failures->version);
        return;
    }
    agent_fail(tie->agent, status);
    join_later(tie, status);
}

static void watch(Tie *tie, int64_t version) {
    FailuresRequest request = FAILURES_REQUEST__INIT;
    request.version = version;
    AgentCall *call = agent_call(tie->agent, AGENT_WATCH_FAILURES, &request, 0, on_failures, object_ref(tie));
    g_mutex_lock(&tie->lock);
    _unref_ AgentCall *last = tie->watch;
    tie->watch = call;
    g_mutex_unlock(&tie->lock);
}

static void on_joining(void *context, void *response, const Status *status) {
    _unref_ Tie *tie = context;
    if (status->code)
        join_later(tie, status);
    else
        join(tie);
}

static void join(Tie *tie) {
    switch (agent_state(tie->agent)) {
    case AGENT_ERROR: agent_reset(tie->agent, 0, on_joining, object_ref(tie)); break;
    case AGENT_DISCONNECTED: agent_connect(tie->agent, 0, on_joining, object_ref(tie)); break;
    case AGENT_CONNECTED:
        log_debug("Registered with the leader, %s", tie->leader);
        g_mutex_lock(&tie->lock);
        tie->pause_ms = PAUSE_MS_MIN;
        g_mutex_unlock(&tie->lock);
        watch(tie, 0);
        break;
    default: break;
    }
}

/* A failed heartbeat. The end of the watch then starts the rejoining. */
static void on_error(void *owner, const Status *error) {
    Tie *tie = owner;
    g_mutex_lock(&tie->lock);
    _unref_ AgentCall *call = object_ref(tie->watch);
    g_mutex_unlock(&tie->lock);
    if (call)
        agent_call_cancel(call);
}

static void tie_destroy(Object *object) {
    Tie *tie = (Tie *)object;
    object_unref(tie->watch);
    object_unref(tie->agent);
    g_free(tie->leader);
    g_free(tie->address);
    g_free(tie->refusal);
    g_free(tie);
}

static Agent *initialized_agent(const AgentOptions *options) {
    Agent *agent = agent_new();
    STATUS(impossible);
    agent_initialize(agent, options, &impossible);
    return agent;
}

static Tie *tie_new(const ClusterMembership *membership, const ClusterTask *leader) {
    Tie *tie = g_new(Tie, 1);
    *tie = (Tie){{1, tie_destroy}, NULL, membership->task->peers, g_strdup(leader->name), g_strdup(leader->address)};
    AgentOptions options = membership->options;
    options.leader = leader->name;
    options.leader_address = leader->address;
    options.own_server = g_str_equal(leader->name, membership->task->name) ? options.own_server : NULL;
    options.on_error = on_error;
    options.owner = tie;
    tie->agent = initialized_agent(&options);
    join_later(tie, NULL);
    return tie;
}

static void tie_cut(Tie *tie, const Status *reason) {
    g_mutex_lock(&tie->lock);
    tie->is_cut = true;
    timer_cancel(g_steal_pointer(&tie->pause));
    g_mutex_unlock(&tie->lock);
    agent_shut_down(tie->agent, reason, NULL, NULL);
    peers_set_dead(tie->peers, NULL, 0);
}

static const ClusterTask *current_leader(const ClusterMembership *membership, const Cluster *cluster) {
    STATUS(checked_at_every_reload);
    const ClusterTask *leader = cluster_leader(cluster, membership->setting, &checked_at_every_reload);
    cluster_coordination_update(membership->leader, leader->name);
    return leader;
}

void membership_update(ClusterMembership *membership) {
    _unref_ Cluster *cluster = task_cluster(membership->task);
    const ClusterTask *leader = current_leader(membership, cluster);
    Tie *old = membership->tie;
    if (old && g_str_equal(old->leader, leader->name) && g_str_equal(old->address, leader->address))
        return;
    if (old)
        tie_cut(old, &(Status){STATUS_UNAVAILABLE, "The cluster's leader has changed"});
    LOCKED(&membership->lock);
    membership->tie = tie_new(membership, leader);
    object_unref(old);
}

static void membership_destroy(Object *object) {
    ClusterMembership *membership = (ClusterMembership *)object;
    object_unref(membership->tie);
    object_unref(membership->local);
    g_free(membership->setting);
    g_free(membership);
}

ClusterMembership *membership_new(Task *task, Leader *leader, RpcServer *server, const Settings *settings) {
    int64_t timeout_ms = (int64_t)(MIN(settings->coordination.heartbeat_timeout, settings->peer_timeout) * 1000);
    AgentOptions options = {task->peers,          task->name, "this process",        server,
                            .speaks_flowd = true, task->job,  settings->self->index, .heartbeat_timeout_ms = timeout_ms,
                            LEAVING_TIMEOUT_MS};
    ClusterMembership *membership = g_new(ClusterMembership, 1);
    *membership =
        (ClusterMembership){{1, membership_destroy},    task, leader, g_strdup(settings->coordination.leader), options,
                            initialized_agent(&options)};
    cluster_coordination_add(leader, server, timeout_ms * 1000, task);
    current_leader(membership, settings->cluster);
    return membership;
}

void membership_stop(ClusterMembership *membership, const Status *reason) {
    tie_cut(membership->tie, reason);
    agent_shut_down(membership->local, reason, NULL, NULL);
}

static bool leads(const ClusterMembership *membership, const char *group) {
    LEADER_LOCKED(membership->leader);
    const Front *front = leader_find(membership->leader, group);
    return front && front->group;
}

Agent *membership_agent(ClusterMembership *membership, const char *group) {
    if (*group && leads(membership, group))
        return object_ref(membership->local);
    LOCKED(&membership->lock);
    return object_ref(membership->tie->agent);
}

char *membership_describe(ClusterMembership *membership, char **ret_trouble) {
    g_mutex_lock(&membership->lock);
    _unref_ Tie *tie = object_ref(membership->tie);
    g_mutex_unlock(&membership->lock);
    char *trouble = agent_trouble(tie->agent);
    if (!trouble && agent_state(tie->agent) != AGENT_CONNECTED) {
        LOCKED(&tie->lock);
        trouble = g_strdup(tie->refusal ?: "It is registering");
    }
    *ret_trouble = trouble;
    return g_strdup(tie->leader);
}
