#include "daemon/eager/eager.h"

#include "daemon/coordination/job-membership.h"
#include "daemon/eager/batch.h"
#include "daemon/rpc/stream.h"

static DeviceAttributes **own_devices(Context *context, RpcCall *call, size_t *count, Status *status) {
    _unref_ View *view = context_view(context);
    GPtrArray *devices = task_devices(context->task, view->task);
    *count = devices->len;
    if (arena_adopt(rpc_arena(call), devices, (GDestroyNotify)g_ptr_array_unref, status) < 0)
        return NULL;
    return devices_to_proto(devices, rpc_arena(call), status);
}

/* A call that is answered once the task has registered with the job's coordination service, if that has one. */
typedef struct Joining {
    RpcCall *call;
    const void *response;
    Contexts *contexts;
    Context *created; /* It is closed on failure. */
} Joining;

static Joining *joining_new(RpcCall *call, const void *response, Contexts *contexts, Context *created) {
    return g_memdup2(&(Joining){object_ref(call), response, contexts, object_ref(created)}, sizeof(Joining));
}

static void on_joined(void *context, const Status *status) {
    g_autofree Joining *joining = context;
    if (status->code && joining->created)
        contexts_close(joining->contexts, joining->created, status);
    if (status->code)
        rpc_fail(joining->call, status);
    else
        rpc_reply(joining->call, joining->response);
    object_unref(joining->created);
    object_unref(joining->call);
}

static int create_context(void *contexts, RpcCall *call, const void *message, Status *status) {
    const CreateContextRequest *request = message;
    g_autofree char *client = rpc_client(call);
    _unref_ Context *context = contexts_create(contexts, request, client, status);
    CreateContextResponse *response = context ? proto_new(rpc_arena(call), create_context_response, status) : NULL;
    if (!response ||
        !(response->device_attributes = own_devices(context, call, &response->n_device_attributes, status)))
        return -1;
    context->job = job_membership_start(context->task->job_memberships, request->server_def, on_joined,
                                        joining_new(call, response, contexts, context));
    return 0;
}

static int update_context(void *contexts, RpcCall *call, const void *message, Status *status) {
    const UpdateContextRequest *request = message;
    _unref_ Context *context = contexts_use(contexts, request->context_id, status);
    if (!context || context_update(context, request, status) < 0)
        return -1;
    GetStatusResponse *response = proto_new(rpc_arena(call), get_status_response, status);
    if (!response ||
        (request->n_cluster_device_attributes > 0 &&
         !(response->device_attributes = own_devices(context, call, &response->n_device_attributes, status))))
        return -1;
    job_membership_renew(context->job, on_joined, joining_new(call, response, contexts, NULL));
    return 0;
}

static int keep_alive(void *contexts, RpcCall *call, const void *request, Status *status) {
    _unref_ Context *context = contexts_use(contexts, ((const KeepAliveRequest *)request)->context_id, status);
    if (!context)
        return -1;
    KeepAliveResponse response = KEEP_ALIVE_RESPONSE__INIT;
    response.context_view_id = context_view_id(context);
    return rpc_reply(call, &response);
}

/* Right after it has made a restarted task's context, a client closes that context at the previous view. */
static int close_context(void *contexts, RpcCall *call, const void *message, Status *status) {
    const CloseContextRequest *request = message;
    STATUS(already_gone);
    _unref_ Context *context = contexts_use(contexts, request->context_id, &already_gone);
    if (context && request->context_view_id >= context_view_id(context))
        contexts_close(contexts, context, &(Status){STATUS_CANCELLED, "The context was closed"});
    return rpc_reply_empty(call);
}

static int enqueue(void *contexts, RpcCall *call, const void *message, Status *status) {
    const EnqueueRequest *request = message;
    _unref_ Context *context = contexts_use(contexts, request->context_id, status);
    return context ? batch_enqueue(context, call, request, status) : -1;
}

static int run_component(void *contexts, RpcCall *call, const void *message, Status *status) {
    const RunComponentRequest *request = message;
    _unref_ Context *context = contexts_use(contexts, request->context_id, status);
    return context ? batch_run_component(context, call, request, status) : -1;
}

/* Nothing that has been answered is still queued. */
static int wait_queue_done(void *contexts, RpcCall *call, const void *message, Status *status) {
    const WaitQueueDoneRequest *request = message;
    _unref_ Context *context = contexts_use(contexts, request->context_id, status);
    if (context && request->n_op_id > 0)
        return status_set(status, STATUS_UNIMPLEMENTED, "WaitQueueDone cannot wait for particular operations");
    return context ? rpc_reply_empty(call) : -1;
}

const RpcMethod eager_methods[] = {
    {EAGER_METHOD("CreateContext"), &create_context_request__descriptor, create_context, .slow = true,
     .adds_load = true},
    {EAGER_METHOD("UpdateContext"), &update_context_request__descriptor, update_context, .slow = true},
    {EAGER_METHOD("KeepAlive"), &keep_alive_request__descriptor, keep_alive},
    {EAGER_METHOD("CloseContext"), &close_context_request__descriptor, close_context, .slow = true},
    {EAGER_METHOD("Enqueue"), &enqueue_request__descriptor, enqueue, .adds_load = true},
    {EAGER_METHOD("StreamingEnqueue"), &enqueue_request__descriptor, enqueue, .adds_load = true,
     .serve_stream = rpc_stream_serve},
    {EAGER_METHOD("RunComponentFunction"), &run_component_request__descriptor, run_component, .adds_load = true},
    {EAGER_METHOD("WaitQueueDone"), &wait_queue_done_request__descriptor, wait_queue_done},
    {0},
};
