#include "daemon/worker/worker.h"

#include "daemon/task/outbox.h"
#include "daemon/worker/graph-run.h"
#include "proto/master.pb-c.h"

static int get_status(void *service, RpcCall *call, const void *message, Status *status) {
    const Task *task = ((WorkerService *)service)->task;
    g_autoptr(GPtrArray) devices = task_devices(task, task->name);
    GetStatusResponse response = GET_STATUS_RESPONSE__INIT;
    response.n_device_attributes = devices->len;
    response.device_attributes = devices_to_proto(devices, rpc_arena(call), status);
    return response.device_attributes ? rpc_reply_copy(call, &response) : -1;
}

static int create_session(void *service, RpcCall *call, const void *message, Status *status) {
    TRY(worker_sessions_create(((WorkerService *)service)->sessions, message, status));
    return rpc_reply_empty(call);
}

static int delete_session(void *service, RpcCall *call, const void *message, Status *status) {
    worker_sessions_delete(((WorkerService *)service)->sessions, ((const SessionRequest *)message)->session_handle);
    return rpc_reply_empty(call);
}

#define FIND_SESSION(service, request, status) \
    worker_sessions_find(((WorkerService *)(service))->sessions, (request)->session_handle, \
                         (request)->create_worker_session_called, status)

static int register_graph(void *service, RpcCall *call, const void *message, Status *status) {
    const RegisterGraphRequest *request = message;
    _unref_ WorkerSession *session = FIND_SESSION(service, request, status);
    if (!session)
        return -1;
    g_autofree char *handle = worker_session_register(session, request->graph_def, rpc_memory(call),
                                                      options_allow_optimizing(request->graph_options), status);
    RegisterGraphResponse response = REGISTER_GRAPH_RESPONSE__INIT;
    response.graph_handle = handle;
    response.takes_collective_step_id = true;
    return handle ? rpc_reply_copy(call, &response) : -1;
}

static int deregister_graph(void *service, RpcCall *call, const void *message, Status *status) {
    const DeregisterGraphRequest *request = message;
    _unref_ WorkerSession *session = FIND_SESSION(service, request, status);
    if (!session || worker_session_deregister(session, request->graph_handle, status) < 0)
        return -1;
    return rpc_reply_empty(call);
}

static int run_graph(void *service, RpcCall *call, const void *message, Status *status) {
    const RunGraphRequest *request = message;
    _unref_ WorkerSession *session = FIND_SESSION(service, request, status);
    if (!session || request_ids_add(session->task->request_ids, request->request_id, "RunGraph", status) < 0 ||
        graph_run_start(session, call, request, status) < 0)
        graph_run_fail_call(call, request, status);
    return 0;
}

static int cleanup_graph(void *service, RpcCall *call, const void *message, Status *status) {
    const WorkerService *worker = service;
    const Status reason = {STATUS_ABORTED, "The master has ended the step"};
    int64_t step_id = ((const CleanupGraphRequest *)message)->step_id;
    worker_sessions_abort_step(worker->sessions, step_id, &reason);
    step_table_close(worker->task->steps, step_id, &reason);
    return rpc_reply_empty(call);
}

static int cleanup_all(void *service, RpcCall *call, const void *message, Status *status) {
    const CleanupAllRequest *request = message;
    task_reset_containers(((WorkerService *)service)->task, request->container, request->n_container);
    return rpc_reply_empty(call);
}

static int recv_tensor(void *service, RpcCall *call, const void *message, Status *status) {
    return outbox_recv_tensor(((WorkerService *)service)->task, call, message, status);
}

static int collect_tensors(void *service, RpcCall *call, const void *message, Status *status) {
    return outbox_collect(((WorkerService *)service)->task, call, message, status);
}

/* flowd keeps no log of its RPCs, and no cache of responses that would need acknowledging. */
static int acknowledge(void *service, RpcCall *call, const void *message, Status *status) {
    return rpc_reply_empty(call);
}

const RpcMethod worker_methods[] = {
    {WORKER_METHOD("GetStatus"), &empty__descriptor, get_status},
    {WORKER_METHOD("CreateWorkerSession"), &create_worker_session_request__descriptor, create_session,
     .adds_load = true},
    {WORKER_METHOD("DeleteWorkerSession"), &session_request__descriptor, delete_session},
    {WORKER_METHOD("RegisterGraph"), &register_graph_request__descriptor, register_graph, .slow = true,
     .adds_load = true},
    {WORKER_METHOD("DeregisterGraph"), &deregister_graph_request__descriptor, deregister_graph},
    {WORKER_METHOD("RunGraph"), &run_graph_request__descriptor, run_graph, .adds_load = true},
    {WORKER_METHOD("CleanupGraph"), &cleanup_graph_request__descriptor, cleanup_graph},
    {WORKER_METHOD("CleanupAll"), &cleanup_all_request__descriptor, cleanup_all},
    {WORKER_METHOD("RecvTensor"), &recv_tensor_request__descriptor, recv_tensor},
    {COLLECT_TENSORS_PATH, &collect_request__descriptor, collect_tensors},
    {WORKER_METHOD("MarkRecvFinished"), &empty__descriptor, acknowledge},
    {WORKER_METHOD("Logging"), &empty__descriptor, acknowledge},
    {0},
};
