/* flowd.Coordination, for the group of the cluster's flowds: TensorFlow's methods, with receipts, and three more. */
#include "daemon/coordination/agent.h"
#include "daemon/coordination/messages.h"
#include "daemon/coordination/services.h"
#include "daemon/coordination/tf-front.h"

typedef struct ClusterFront {
    TfFront tf;
    char *leader_name; /* As this task sees it. */
} ClusterFront;

static int check_leading(const ClusterFront *own, Status *status) {
    if (g_strcmp0(own->leader_name, own->tf.task->name) != 0)
        return status_set(status, STATUS_FAILED_PRECONDITION, "%s is not the leader, but takes %s for it (--leader)",
                          own->tf.task->name, own->leader_name);
    return 0;
}

static char **roster(Front *front, Status *status) {
    ClusterFront *own = (ClusterFront *)front;
    _unref_ Cluster *cluster = task_cluster(own->tf.task);
    return check_leading(own, status) < 0 ? NULL : tf_front_set_roster(&own->tf, cluster, NULL, status);
}

static const Stamp *stamp_of(const ProtobufCMessage *request) {
    const ProtobufCFieldDescriptor *field =
        protobuf_c_message_descriptor_get_field_by_name(request->descriptor, "stamp");
    return field ? *(Stamp *const *)((const char *)request + field->offset) : NULL;
}

static int start_once(LeaderCall *call, const ProtobufCMessage *message, const Stamp *stamp, Status *status) {
    Group *group = call->front->group;
    Request request = {tf_find_task(call, stamp->task, status), stamp->incarnation, stamp->request, stamp->open,
                       stamp->n_open};
    TRY(request.task);
    int recalled = group_recall(group, &request, &call->waiter, status);
    if (recalled)
        return MIN(recalled, 0);
    if (message->descriptor == &tf_barrier_request__descriptor) { /* Its receipt comes with the end of the round. */
        TRY(group_check_connected(group, request.task, request.incarnation, status));
        return leader_method(call)->start(call, group, message, status);
    }
    TRY(leader_method(call)->start(call, group, message, status));
    group_add_receipt(group, request.task, request.number, &(Reply){.value = call->value});
    return 0;
}

static int serve(LeaderCall *call, const void *request, Status *status) {
    const Stamp *stamp = stamp_of(request);
    call->lists_root = true;
    if (stamp && *stamp->group) {
        if (!leader_method(call)->for_any_group)
            return status_invalid(status, "Only a job's own processes may do that in its group");
        Front *job = leader_find(call->front->leader, stamp->group);
        if (!job || !job->group)
            return status_set(status, STATUS_NOT_FOUND, "%s coordinates no '%s' job; 'task list' shows who leads what",
                              ((TfFront *)call->front)->task->name, stamp->group);
        call->front = job;
        return leader_method(call)->start(call, job->group, request, status);
    }
    TRY(check_leading((ClusterFront *)call->front, status));
    TRY(front_need_group(call->front, status));
    return stamp && stamp->request ? start_once(call, request, stamp, status)
                                   : leader_method(call)->start(call, call->front->group, request, status);
}

static int watch_failures(LeaderCall *call, Group *group, const void *message, Status *status) {
    const FailuresRequest *request = message;
    if (!request->stamp)
        return status_invalid(status, "The request names no task");
    int task = tf_find_task(call, request->stamp->task, status);
    TRY(task);
    TRY(group_check_incarnation(group, task, request->stamp->incarnation, status));
    return group_watch_failures(group, task, request->version, &call->waiter, status);
}

static const void *list_failures(LeaderCall *call, const Reply *answer, Status *status) {
    const Group *group = call->front->group;
    Failures *response = proto_new(rpc_arena(call->rpc), failures, status);
    if (!response || !(response->tasks = arena_new(rpc_arena(call->rpc), const char *, group_size(group), status)))
        return NULL;
    response->version = group_failures_version(group);
    for (int task = 0; task < group_size(group); task++)
        if (group_task(group, task)->state == MEMBER_ERROR)
            response->tasks[response->n_tasks++] = group_task_name(group, task);
    return response;
}

static const void *respond_with_failures(LeaderCall *call, const Reply *answer, Status *status) {
    return respond_shared(call, "failures", list_failures, answer, status);
}

static int abort_barrier(LeaderCall *call, Group *group, const void *message, Status *status) {
    const OperatorRequest *request = message;
    return group_abort_barrier(group, request->subject, request->who, status);
}

static int reset_member(LeaderCall *call, Group *group, const void *message, Status *status) {
    const OperatorRequest *request = message;
    int task = group_find_task(group, request->subject);
    if (task < 0)
        return status_set(status, STATUS_NOT_FOUND, "There is no task '%s'; 'task list' shows them", request->subject);
    return group_reset(group, task, status);
}

#define METHOD(name, ...) LEADER_METHOD(FLOWD_COORDINATION_SERVICE name, __VA_ARGS__)

static const RpcMethod methods[] = {
    METHOD("WatchFailures", failures_request, watch_failures, respond_with_failures),
    METHOD("AbortBarrier", operator_request, abort_barrier, .for_any_group = true),
    METHOD("ResetMember", operator_request, reset_member, .for_any_group = true),
    {0},
};

static void clear(Front *front) {
    g_free(((ClusterFront *)front)->leader_name);
    tf_front_clear(front);
}

void cluster_coordination_add(Leader *leader, RpcServer *server, int64_t heartbeat_timeout, Task *task) {
    GroupPolicy policy = {heartbeat_timeout, .limits = group_default_limits, .standing = true, .own_name = task->name};
    ClusterFront *own = g_new(ClusterFront, 1);
    *own = (ClusterFront){{{CLUSTER_GROUP, policy, roster, .clear = clear, .serve = serve}, task}};
    leader_add(leader, &own->tf.front);
    rpc_server_add_rare_service(server, tf_cluster_methods, own);
    rpc_server_add_rare_service(server, methods, own);
}

void cluster_coordination_update(Leader *leader, const char *leader_name) {
    LEADER_LOCKED(leader);
    Front *front = leader_find(leader, CLUSTER_GROUP);
    ClusterFront *own = (ClusterFront *)front;
    g_free(own->leader_name);
    own->leader_name = g_strdup(leader_name);
    if (!front->group)
        return;
    STATUS(not_leading);
    char **names = roster(front, &not_leading);
    if (names)
        group_reconfigure(front->group, names, &front->policy);
    else
        group_stop(front->group, &not_leading);
}
