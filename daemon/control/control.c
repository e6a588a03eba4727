#include "daemon/control/reports.h"

#include "proto/master.pb-c.h"

static int serve(void *control, RpcCall *call, const void *request, Status *status) {
    const ControlMethod *method = rpc_method(call)->detail;
    Query query = {control, call, rpc_arena(call), status};
    void *response = proto_alloc(query.arena, method->response_type, status);
    int result = response ? method->report(&query, request, response) : -1;
    if (result < 0 || status->code)
        return -1;
    return result == REPORT_LATER ? 0 : rpc_reply(call, response);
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
    METHOD("ListBarriers", group_request, barrier_list, report_barriers),
    METHOD("GetBarrier", barrier_request, barrier_detail, report_barrier),
    METHOD("ListMembers", group_request, member_list, report_members),
    METHOD("DescribeGroups", group_question, group_parts, report_group_parts, FOR_PEERS),
    METHOD("GetKey", get_key_request, key_content, get_key),
    METHOD("ListKeys", list_keys_request, key_list, list_keys),
    /* These take part in the cluster's group. */
    METHOD("WaitAtBarrier", wait_at_barrier_request, empty, wait_at_barrier),
    METHOD("PutKey", put_key_request, empty, put_key),
    METHOD("IncrementKey", increment_key_request, key_content, increment_key),
    METHOD("DeleteKey", delete_key_request, empty, delete_key),
    /* These change something, and log who asked. */
    METHOD("ResetContainer", container_request, empty, reset_container),
    METHOD("CloseContext", session_request, empty, close_context),
    METHOD("CancelStep", step_request, empty, cancel_step),
    METHOD("CancelStepPart", step_request, empty, cancel_step_part, FOR_PEERS),
    METHOD("CancelBarrier", group_order, empty, cancel_barrier),
    METHOD("ResetMember", group_order, empty, reset_member),
    {0},
};
