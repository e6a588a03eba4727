#include "ctl/session.h"

#include "common/proto.h"
#include "ctl/array.h"

const char *session_open(const Invocation *invocation, GraphDef *graph, ConfigProto *config, Status *status) {
    static const Method method = {SERVICE_MASTER, "CreateSession", &create_session_response__descriptor};
    CreateSessionRequest request = CREATE_SESSION_REQUEST__INIT;
    request.graph_def = graph;
    request.config = config;
    const CreateSessionResponse *response =
        invocation->transport->call(invocation->transport, &method, &request.base, invocation->arena, status);
    return response ? response->session_handle : NULL;
}

void session_discard(const Invocation *invocation, const char *handle) {
    static const Method method = {SERVICE_MASTER, "CloseSession", &empty__descriptor};
    SessionRequest request = SESSION_REQUEST__INIT;
    request.session_handle = handle;
    STATUS(ignored);
    invocation->transport->call(invocation->transport, &method, &request.base, invocation->arena, &ignored);
}

RunStepResponse *session_step(Transport *transport, RunStepRequest *request, Arena *arena, Status *status) {
    static const Method method = {SERVICE_MASTER, "RunStep", &run_step_response__descriptor};
    request->store_errors_in_response_body = true;
    RunStepResponse *response = transport->call(transport, &method, &request->base, arena, status);
    if (response && response->status_code == STATUS_OK)
        return response;
    if (response)
        status_set(status, response->status_code, "%s", response->status_error_message);
    clarify_missing_session(status);
    return NULL;
}

int session_fetch_string(const Invocation *invocation, const char *handle, const char *tensor, ProtobufCBinaryData *ret,
                         Status *status) {
    RunStepRequest request = RUN_STEP_REQUEST__INIT;
    request.session_handle = handle;
    request.fetch = &tensor;
    request.n_fetch = 1;
    const RunStepResponse *response = session_step(invocation->transport, &request, invocation->arena, status);
    if (!response)
        return -1;
    Array array = {0};
    if (response->n_tensor == 1 && response->tensor[0]->tensor)
        TRY(array_from_proto(response->tensor[0]->tensor, invocation->arena, &array, status));
    if (array.dtype != DT_STRING || array.count != 1)
        return status_set(status, STATUS_DATA_LOSS, "%s is not one string", tensor);
    *ret = array.strings[0];
    return 0;
}

TensorProto *string_tensor(ProtobufCBinaryData bytes, Arena *arena, Status *status) {
    ProtobufCBinaryData *element = arena_new(arena, ProtobufCBinaryData, 1, status);
    TensorProto *tensor = NULL;
    if (element) {
        *element = bytes;
        array_to_proto(&(Array){DT_STRING, .count = 1, .strings = element}, arena, &tensor, status);
    }
    return tensor;
}

int step_add_feed(RunStepRequest *request, const char *name, TensorProto *tensor, Arena *arena, Status *status) {
    NamedTensorProto *feed = tensor ? proto_new(arena, named_tensor_proto, status) : NULL;
    if (!feed)
        return -1;
    feed->name = name;
    feed->tensor = tensor;
    request->feed[request->n_feed++] = feed;
    return 0;
}
