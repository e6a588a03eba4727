/* The group of a TensorFlow job. Its tasks are those of --coordinated-jobs, unless a context has said otherwise. */
#include "daemon/coordination/agent.h"
#include "daemon/coordination/services.h"
#include "daemon/coordination/tf-front.h"

typedef struct JobFront {
    TfFront tf;
    char **usual_jobs;
    GroupPolicy usual_policy;
    enum { USUAL, CONFIGURED, RELEASED } setup;
} JobFront;

static char **roster(Front *front, Status *status) {
    JobFront *job = (JobFront *)front;
    _unref_ Cluster *cluster = task_cluster(job->tf.task);
    return tf_front_set_roster(&job->tf, cluster, job->usual_jobs, status);
}

static void push_error(void *front, int task, int source, bool reported, const Status *error) {
    TfErrorSource origin = TF_ERROR_SOURCE__INIT;
    origin.is_reported_error = reported;
    origin.task = &tf_front_entry(front, source)->wire;
    TfErrorToTask request = TF_ERROR_TO_TASK__INIT;
    request.code = error->code;
    request.message = error->message;
    request.source = &origin;
    const ClusterTask *target = tf_front_entry(front, task)->task;
    _unref_ Peer *peer = peers_get(((TfFront *)front)->task->peers, target->name, target->address);
    peer_notify(peer, TF_COORDINATION_SERVICE "ReportErrorToTask", &request);
}

static bool anyone_is_connected(const Group *group) {
    for (int task = 0; task < group_size(group); task++)
        if (group_task(group, task)->state == MEMBER_CONNECTED)
            return true;
    return false;
}

/* Stock tasks send heartbeats for as long as they live, whatever becomes of their contexts. */
static void return_to_usual(JobFront *job) {
    Front *front = &job->tf.front;
    STATUS(has_no_usual_tasks);
    char **names = anyone_is_connected(front->group) ? NULL : roster(front, &has_no_usual_tasks);
    if (!names)
        return;
    job->setup = USUAL;
    front->policy = job->usual_policy;
    group_reconfigure(front->group, names, &front->policy);
    group_drop_contents(front->group);
}

static int serve(LeaderCall *call, const void *message, Status *status) {
    JobFront *job = (JobFront *)call->front;
    bool registers = rpc_method(call->rpc)->request_type == &tf_register_request__descriptor;
    if (registers && job->setup == RELEASED)
        return_to_usual(job);
    /* A chief makes its contexts all at once, so the leader may be about to hear of this task. */
    call->may_try_again = registers;
    TRY(front_need_group(call->front, status));
    if (registers)
        TRY(tf_find_task(call, ((const TfRegisterRequest *)message)->task, status));
    call->may_try_again = false;
    return leader_method(call)->start(call, call->front->group, message, status);
}

static void clear(Front *front) {
    g_strfreev(((JobFront *)front)->usual_jobs);
    tf_front_clear(front);
}

void tf_coordination_add(Leader *leader, RpcServer *server, const CoordinationSettings *settings, Task *task) {
    GroupPolicy policy = {(int64_t)(settings->heartbeat_timeout * G_USEC_PER_SEC), .recoverable = settings->recoverable,
                          group_default_limits};
    JobFront *job = g_new(JobFront, 1);
    *job = (JobFront){{{TF_GROUP, policy, roster, push_error, clear, serve}, task},
                      g_strdupv(settings->jobs ?: (char *[]){"chief", "worker", NULL}),
                      policy};
    leader_add(leader, &job->tf.front);
    rpc_server_add_rare_service(server, tf_job_methods, job);
}

int tf_coordination_configure(Leader *leader, Cluster *cluster, char *const *jobs, const GroupPolicy *policy,
                              Status *status) {
    LEADER_LOCKED(leader);
    Front *front = leader_find(leader, TF_GROUP);
    JobFront *job = (JobFront *)front;
    TRY(leader_check(leader, status));
    char **names = tf_front_set_roster(&job->tf, cluster, jobs, status);
    if (!names)
        return -1;
    job->setup = CONFIGURED;
    front->policy = *policy;
    if (front->group)
        group_reconfigure(front->group, names, policy);
    else
        front_make_group(front, names);
    group_drop_contents(front->group);
    return 0;
}

void tf_coordination_release(Leader *leader) {
    LEADER_LOCKED(leader);
    ((JobFront *)leader_find(leader, TF_GROUP))->setup = RELEASED;
}
