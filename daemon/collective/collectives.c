/* The task's collective state, and the methods through which other tasks reach it. */
#include "daemon/collective/clique.h"
#include "daemon/exec/timer.h"

static void on_dissolved(void *context, const DeviceGroup *group, const Status *reason) {
    Collectives *collectives = context;
    _unref_ Cluster *cluster = task_cluster(collectives->task);
    group_abort(collectives, cluster, group, reason);
}

Collectives *collectives_new(Task *task, const char *leader, bool may_use_nccl) {
    Collectives *collectives = g_new(Collectives, 1);
    *collectives = (Collectives){task,
                                 g_strdup(leader),
                                 manager_new(),
                                 may_use_nccl,
                                 .cliques = g_ptr_array_new_with_free_func(object_unref),
                                 .registrar = registrar_new(on_dissolved, collectives),
                                 .memberships = g_hash_table_new_full(g_int_hash, g_int_equal, g_free, membership_free),
                                 .probed = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL)};
    g_rec_mutex_init(&collectives->lock);
    return collectives;
}

void collectives_stop(Collectives *collectives, const Status *reason) {
    REC_LOCKED(&collectives->lock);
    status_copy(&collectives->stopped, reason);
    g_autoptr(GPtrArray) instances = instances_list(collectives);
    for (size_t i = 0; i < instances->len; i++)
        instance_fail(instances->pdata[i], reason);
    registrar_refuse_all(collectives->registrar, reason);
    slots_refuse(collectives, NULL, reason);
    turns_wake(collectives);
}

void collectives_free(Collectives *collectives) {
    if (collectives->turn_taker)
        g_thread_pool_free(collectives->turn_taker, FALSE, TRUE);
    g_assert(LIST_EMPTY(&collectives->instances) && LIST_EMPTY(&collectives->slots) && collectives->cliques->len == 0);
    g_ptr_array_unref(collectives->cliques);
    timer_cancel(collectives->watch);
    registrar_free(collectives->registrar);
    manager_free(collectives->manager);
    g_hash_table_destroy(collectives->memberships);
    g_hash_table_destroy(collectives->probed);
    status_clear(&collectives->stopped);
    g_rec_mutex_clear(&collectives->lock);
    g_free(collectives->leader_setting);
    g_free(collectives);
}

Manager *collectives_manager(Collectives *collectives) {
    return collectives->manager;
}

static const ClusterTask *named_leader(const Cluster *cluster, const char *setting, Status *status) {
    const ClusterTask *task = cluster_find_task(cluster, setting);
    if (!task)
        status_invalid(status, "--collective-leader: the cluster has no task '%s'. Give JOB-INDEX, as in worker-0.",
                       setting);
    return task;
}

const ClusterTask *collective_leader(const Cluster *cluster, const char *setting, Status *status) {
    if (setting)
        return named_leader(cluster, setting, status);
    const ClusterTask *task = g_hash_table_lookup(cluster->tasks_by_name, "/job:chief/replica:0/task:0")
                                  ?: g_hash_table_lookup(cluster->tasks_by_name, "/job:worker/replica:0/task:0");
    if (task)
        return task;
    g_autoptr(GPtrArray) tasks = cluster_tasks(cluster);
    return tasks->pdata[0];
}

const ClusterTask *collective_scope_leader(const CollectiveScope *scope, Status *status) {
    return collective_leader(scope->cluster, scope->collectives->leader_setting, status);
}

typedef struct RemotePetition {
    Object object;
    Petition petition;
    Collectives *collectives;
    RpcCall *call;
} RemotePetition;

static void remote_petition_destroy(Object *object) {
    object_unref(((RemotePetition *)object)->call);
    g_free(object);
}

static void answer_remote(Petition *petition, DeviceGroup *group, const CompleteInstanceResponse *confirmation,
                          const Status *error) {
    _unref_ RemotePetition *remote = container_of(petition, RemotePetition, petition);
    STATUS(status);
    const void *response = confirmation;
    if (group)
        response = device_group_to_proto(group, rpc_arena(remote->call), &status);
    if (response)
        rpc_reply_copy(remote->call, response);
    else
        rpc_fail(remote->call, error ?: &status);
}

static void on_petition_cancelled(void *owner) {
    RemotePetition *remote = owner;
    REC_LOCKED(&remote->collectives->lock);
    if (petition_withdraw(&remote->petition))
        answer_remote(&remote->petition, NULL, NULL, &(Status){STATUS_CANCELLED, "The call was cancelled"});
}

static int submit(Collectives *collectives, RpcCall *call, Petition petition, Status *status) {
    REC_LOCKED(&collectives->lock);
    if (collectives->stopped.code)
        return status_copy(status, &collectives->stopped);
    /* The second reference is the answer's. */
    _unref_ RemotePetition *remote = g_memdup2(
        &(RemotePetition){{2, remote_petition_destroy}, petition, collectives, object_ref(call)}, sizeof *remote);
    registrar_submit(collectives->registrar, &remote->petition);
    rpc_on_cancel(call, on_petition_cancelled, remote);
    return 0;
}

static int complete_group(void *service, RpcCall *call, const void *request, Status *status) {
    return submit(service, call, (Petition){request, NULL, answer_remote}, status);
}

static int complete_instance(void *service, RpcCall *call, const void *request, Status *status) {
    return submit(service, call, (Petition){NULL, request, answer_remote}, status);
}

static int get_step_sequence(void *service, RpcCall *call, const void *message, Status *status) {
    const GetStepSequenceRequest *request = message;
    GetStepSequenceResponse response = GET_STEP_SEQUENCE_RESPONSE__INIT;
    response.n_step_sequence = request->n_graph_key;
    if (!(response.step_sequence = proto_new_list(rpc_arena(call), step_sequence, request->n_graph_key, status)))
        return -1;
    for (size_t i = 0; i < request->n_graph_key; i++) {
        response.step_sequence[i]->graph_key = request->graph_key[i];
        response.step_sequence[i]->next_step_id =
            manager_step_sequence(collectives_manager(service), request->graph_key[i]);
    }
    return rpc_reply(call, &response);
}

static int recv_buf(void *service, RpcCall *call, const void *message, Status *status) {
    Collectives *collectives = service;
    const RecvBufRequest *request = message;
    TRY(request_ids_add(collectives->task->request_ids, request->request_id, "RecvBuf", status));
    REC_LOCKED(&collectives->lock);
    if (collectives->stopped.code)
        return status_copy(status, &collectives->stopped);
    return slot_serve(collectives, call, request, status);
}

static int abort_group(void *service, RpcCall *call, const void *message, Status *status) {
    Collectives *collectives = service;
    const AbortGroupRequest *request = message;
    if (request->code <= STATUS_OK || request->code > STATUS_UNAUTHENTICATED)
        return status_invalid(status, "%d is not the code of an error", request->code);
    REC_LOCKED(&collectives->lock);
    group_abort_here(collectives, request);
    return rpc_reply_empty(call);
}

static int report_clique(void *service, RpcCall *call, const void *request, Status *status) {
    Collectives *collectives = service;
    CliqueNews news = CLIQUE_NEWS__INIT;
    REC_LOCKED(&collectives->lock);
    TRY(registrar_hear(collectives->registrar, request, &news, status));
    return rpc_reply_copy(call, &news);
}

const RpcMethod collective_methods[] = {
    {WORKER_METHOD("CompleteGroup"), &complete_group_request__descriptor, complete_group},
    {WORKER_METHOD("CompleteInstance"), &complete_instance_request__descriptor, complete_instance},
    {WORKER_METHOD("GetStepSequence"), &get_step_sequence_request__descriptor, get_step_sequence},
    {WORKER_METHOD("RecvBuf"), &recv_buf_request__descriptor, recv_buf},
    {ABORT_GROUP_PATH, &abort_group_request__descriptor, abort_group},
    {REPORT_CLIQUE_PATH, &clique_report__descriptor, report_clique},
    {0},
};
