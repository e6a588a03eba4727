#include "daemon/control/reports.h"

#include "proto/master.pb-c.h"

static int serve(void *control, RpcCall *call, const void *request, Status *status) {
    const ControlMethod *method = rpc_method(call)->detail;
    Query query = {control, call, rpc_arena(call), status};
    void *response = proto_alloc(query.arena, method->response_type, status);
    if (!response || method->report(&query, request, response) < 0 || status->code)
        return -1;
    return rpc_reply(call, response);
}

// clang-format off
#define METHOD(name, request, response, ...) \
    {CONTROL_METHOD(name), &request##__descriptor, serve, .aside = true, \
     .detail = &(const ControlMethod){&response##__descriptor, __VA_ARGS__}}
// clang-format on

const RpcMethod control_methods[] = {
    /* These look. */
    METHOD("GetStatus", empty, task_status, report_status, FOR_ALL),
    METHOD("ListTasks", empty, task_list, report_tasks, FOR_ALL),
    METHOD("ListDevices", empty, device_list, report_devices),
    METHOD("ListOps", empty, op_table, report_ops),
    METHOD("ListSessions", empty, session_list, report_sessions),
    METHOD("GetSession", session_request, session_detail, report_session),
    METHOD("ListContexts", empty, context_list, report_contexts),
    METHOD("GetContext", session_request, context_detail, report_context),
    METHOD("ListContainers", empty, container_list, report_containers),
    METHOD("GetContainer", container_request, container_detail, report_container),
    METHOD("GetVariable", variable_request, variable_value, report_variable),
    METHOD("ListSteps", empty, step_list, report_steps),
    METHOD("GetStep", step_request, step_detail, report_step),
    METHOD("ListStepParts", step_request, step_parts, report_step_parts, FOR_PEERS),
    METHOD("ListCollectives", empty, collective_list, report_collectives),
    METHOD("GetCollective", collective_request, collective_detail, report_collective),
    METHOD("ListCollectiveParts", empty, collective_parts, report_collective_parts, FOR_PEERS),
    METHOD("Profile", profile_request, profile, report_profile),
    METHOD("Trace", trace_request, timeline, report_trace),
    /* These change something, and log who asked. */
    METHOD("ResetContainer", container_request, empty, reset_container),
    METHOD("CloseContext", session_request, empty, close_context),
    METHOD("CancelStep", step_request, empty, cancel_step),
    METHOD("CancelStepPart", step_request, empty, cancel_step_part, FOR_PEERS),
    {0},
};
