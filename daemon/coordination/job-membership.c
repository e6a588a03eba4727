#include "daemon/coordination/job-membership.h"

#include "daemon/coordination/agent.h"
#include "daemon/coordination/services.h"
#include "daemon/log.h"

/* TensorFlow's defaults. */
#define HEARTBEAT_TIMEOUT_MS 10000
#define REGISTER_TIMEOUT_MS 3600000
#define LEAVING_TIMEOUT_MS 1000
#define TIMEOUT_MS_MAX INT32_MAX

typedef struct Joiner {
    JobJoined joined;
    void *context;
} Joiner;

/* One job, as this task takes part in it. */
typedef struct TfJob {
    Object object;
    GBytes *identity; /* What the contexts that share it agree on. */
    Agent *agent;
    int64_t register_timeout_ms; /* 0 if the task is not to register. */
    bool leads;
    int n_members; /* Under the lock of the JobMemberships. */
    GMutex lock;
    GArray *joiners; /* Not empty while it resets or registers. */
} TfJob;

struct JobMemberships {
    Task *task;
    Leader *leader;
    RpcServer *server;
    GMutex lock;
    TfJob *current;
    bool stopped;
};

struct JobMembership {
    Object object;
    JobMemberships *memberships;
    TfJob *job;
};

static void tell_joiners(TfJob *job, const Status *status) {
    g_mutex_lock(&job->lock);
    gsize count;
    g_autofree Joiner *joiners = g_array_steal(job->joiners, &count);
    g_mutex_unlock(&job->lock);
    for (size_t i = 0; i < count; i++)
        joiners[i].joined(joiners[i].context, status);
}

static void advance(void *context, void *response, const Status *status) {
    _unref_ TfJob *job = context;
    AgentState state = agent_state(job->agent);
    if (status->code || state == AGENT_CONNECTED || !job->register_timeout_ms)
        tell_joiners(job, status);
    else
        (state == AGENT_ERROR ? agent_reset : agent_connect)(job->agent, job->register_timeout_ms, advance,
                                                             object_ref(job));
}

void job_membership_renew(JobMembership *membership, JobJoined joined, void *context) {
    if (!membership) {
        joined(context, &(Status){0});
        return;
    }
    TfJob *job = membership->job;
    g_mutex_lock(&job->lock);
    bool is_first = g_array_append_vals(job->joiners, &(Joiner){joined, context}, 1)->len == 1;
    g_mutex_unlock(&job->lock);
    if (is_first)
        advance(object_ref(job), NULL, &(Status){0});
}

static void job_destroy(Object *object) {
    TfJob *job = (TfJob *)object;
    g_bytes_unref(job->identity);
    object_unref(job->agent);
    g_array_unref(job->joiners);
    g_free(job);
}

static void on_error(void *job, const Status *error) {
    log_warning("The TensorFlow job that this task is in has failed: %s", error->message);
}

static int64_t milliseconds_or(int64_t given, int64_t usual) {
    return given > 0 ? MIN(given, TIMEOUT_MS_MAX) : usual;
}

static const CoordinationServiceConfig *config_of(const ServerDef *server) {
    const ConfigProto *session = server ? server->default_session_config : NULL;
    const CoordinationServiceConfig *config =
        session && session->experimental ? session->experimental->coordination_config : NULL;
    return config && *config->service_type && !config->force_disable ? config : NULL;
}

static const ClusterTask *find_leader(const ServerDef *server, const Cluster *cluster, Status *status) {
    const char *name = config_of(server)->service_leader;
    name = *name ? name : server->default_session_config->experimental->collective_group_leader;
    if (!*name)
        return cluster_task(cluster, server->job_name, 0, status);
    DeviceName parts;
    if (device_name_parse(name, &parts, status) < 0) {
        status_prefix(status, "The coordination service's leader");
        return NULL;
    }
    return cluster_task(cluster, parts.job, parts.task, status);
}

/* NULL for all. */
static char **coordinated_jobs(const CoordinationServiceConfig *config) {
    char **jobs = config->n_coordinated_job_list ? g_new0(char *, config->n_coordinated_job_list + 1) : NULL;
    for (size_t i = 0; i < config->n_coordinated_job_list; i++)
        jobs[i] = g_strdup(config->coordinated_job_list[i]->name);
    return jobs;
}

static GBytes *identity_of(const ServerDef *server, const ClusterTask *leader) {
    const ProtobufCMessage *config = &config_of(server)->base;
    GString *text = g_string_new(NULL);
    g_string_printf(text, "%s %d %s %s ", server->job_name, server->task_index, leader->name, leader->address);
    size_t start = text->len;
    g_string_set_size(text, start + protobuf_c_message_get_packed_size(config));
    protobuf_c_message_pack(config, (uint8_t *)text->str + start);
    return g_string_free_to_bytes(text);
}

static TfJob *job_new(const JobMemberships *memberships, const ServerDef *server, const ClusterTask *leader,
                      bool leads) {
    const CoordinationServiceConfig *config = config_of(server);
    TfJob *job = g_new(TfJob, 1);
    *job = (TfJob){
        {1, job_destroy},
        identity_of(server, leader),
        agent_new(),
        config->enable_health_check ? milliseconds_or(config->cluster_register_timeout_in_ms, REGISTER_TIMEOUT_MS) : 0,
        leads,
        .joiners = g_array_new(FALSE, FALSE, sizeof(Joiner))};
    AgentOptions options = {memberships->task->peers,
                            leader->name,
                            leader->address,
                            leads ? memberships->server : NULL,
                            .job = server->job_name,
                            server->task_index,
                            .heartbeat_timeout_ms =
                                milliseconds_or(config->heartbeat_timeout_in_ms, HEARTBEAT_TIMEOUT_MS),
                            milliseconds_or(config->shutdown_barrier_timeout_in_ms, 0) + LEAVING_TIMEOUT_MS,
                            on_error,
                            job};
    for (size_t i = 0; i < config->n_recoverable_jobs; i++)
        options.recoverable |= g_str_equal(config->recoverable_jobs[i], server->job_name);
    STATUS(impossible);
    agent_initialize(job->agent, &options, &impossible);
    return job;
}

static void membership_destroy(Object *object) {
    g_autofree JobMembership *membership = (JobMembership *)object;
    JobMemberships *memberships = membership->memberships;
    _unref_ TfJob *job = membership->job;
    g_mutex_lock(&memberships->lock);
    bool leaves = --job->n_members == 0 && memberships->current == job;
    if (leaves)
        memberships->current = NULL;
    leaves &= !memberships->stopped;
    if (leaves && job->leads)
        tf_coordination_release(memberships->leader);
    g_mutex_unlock(&memberships->lock);
    if (leaves)
        agent_shut_down(job->agent, NULL, NULL, NULL);
}

static int lead(Leader *leader, Cluster *cluster, char **jobs, const CoordinationServiceConfig *config,
                Status *status) {
    GroupPolicy policy = {milliseconds_or(config->heartbeat_timeout_in_ms, HEARTBEAT_TIMEOUT_MS) * 1000,
                          milliseconds_or(config->shutdown_barrier_timeout_in_ms, 0) * 1000,
                          .limits = group_default_limits, .standing = config->allow_new_incarnation_to_reconnect};
    return tf_coordination_configure(leader, cluster, jobs, &policy, status);
}

/* `ret_replaced` gets a reference to another job that the task was in. */
static JobMembership *enter(JobMemberships *memberships, const ServerDef *server, TfJob **ret_replaced,
                            Status *status) {
    const CoordinationServiceConfig *config = config_of(server);
    _unref_ Cluster *cluster = cluster_from_proto(server->cluster ?: &(ClusterDef)CLUSTER_DEF__INIT, status);
    const ClusterTask *self = cluster ? cluster_task(cluster, server->job_name, server->task_index, status) : NULL;
    const ClusterTask *leader = self ? find_leader(server, cluster, status) : NULL;
    if (!leader)
        return NULL;
    g_auto(GStrv) jobs = coordinated_jobs(config);
    if (config->enable_health_check && jobs && !g_strv_contains((const char **)jobs, server->job_name)) {
        status_invalid(status, "%s cannot register: its job is not in the coordinated_job_list", self->name);
        return NULL;
    }
    LOCKED(&memberships->lock);
    if (memberships->stopped) {
        status_set(status, STATUS_UNAVAILABLE, "%s is shutting down", self->name);
        return NULL;
    }
    TfJob *job = memberships->current;
    if (leader == self && lead(memberships->leader, cluster, jobs, config, status) < 0)
        return NULL;
    if (leader != self && job && job->leads)
        tf_coordination_release(memberships->leader);
    g_autoptr(GBytes) identity = identity_of(server, leader);
    if (job && g_bytes_equal(job->identity, identity)) {
        object_ref(job);
    } else {
        *ret_replaced = object_ref(job);
        job = memberships->current = job_new(memberships, server, leader, leader == self);
    }
    job->n_members++;
    return g_memdup2(&(JobMembership){{1, membership_destroy}, memberships, job}, sizeof(JobMembership));
}

JobMembership *job_membership_start(JobMemberships *memberships, const ServerDef *server, JobJoined joined,
                                    void *context) {
    STATUS(status);
    _unref_ TfJob *replaced = NULL;
    JobMembership *membership = config_of(server) ? enter(memberships, server, &replaced, &status) : NULL;
    if (replaced)
        agent_shut_down(replaced->agent, NULL, NULL, NULL);
    if (membership)
        job_membership_renew(membership, joined, context);
    else
        joined(context, &status);
    return membership;
}

static Agent *current_agent(JobMemberships *memberships) {
    LOCKED(&memberships->lock);
    return memberships->current ? object_ref(memberships->current->agent) : NULL;
}

static int on_pushed_error(void *memberships, RpcCall *call, const void *message, Status *status) {
    const TfErrorToTask *request = message;
    _unref_ Agent *agent = current_agent(memberships);
    if (!agent)
        return status_set(status, STATUS_FAILED_PRECONDITION, "This task is in no coordinated job");
    bool is_known = request->code > 0 && request->code <= STATUS_UNAUTHENTICATED;
    agent_fail(agent, &(Status){is_known ? request->code : STATUS_UNKNOWN, (char *)request->message});
    return rpc_reply_empty(call);
}

JobMemberships *job_memberships_new(Task *task, Leader *leader, RpcServer *server) {
    static const RpcMethod methods[] = {
        {TF_COORDINATION_SERVICE "ReportErrorToTask", &tf_error_to_task__descriptor, on_pushed_error},
        {0},
    };
    JobMemberships *memberships = g_memdup2(&(JobMemberships){task, leader, server}, sizeof *memberships);
    rpc_server_add_rare_service(server, methods, memberships);
    return memberships;
}

static void on_reported(void *context, void *response, const Status *status) {
    _unref_ Agent *agent = context;
    agent_shut_down(agent, NULL, NULL, NULL);
}

void job_memberships_stop(JobMemberships *memberships, const Status *reason) {
    g_mutex_lock(&memberships->lock);
    memberships->stopped = true;
    Agent *agent = memberships->current ? object_ref(memberships->current->agent) : NULL;
    g_mutex_unlock(&memberships->lock);
    if (agent)
        agent_report_error(agent, reason, on_reported, agent);
}

void job_memberships_free(JobMemberships *memberships) {
    g_assert(!memberships->current);
    g_free(memberships);
}
