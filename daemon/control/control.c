#include "daemon/control/reports.h"

#include "proto/master.pb-c.h"

void *report_add(void *field, size_t *count, const ProtobufCMessageDescriptor *type, Arena *arena, Status *status) {
    void ***list = field;
    if ((*count & (*count - 1)) == 0) { /* Full, at a power of two. */
        void **larger = arena_new(arena, void *, MAX(2 * *count, 1), status);
        if (!larger)
            return NULL;
        for (size_t i = 0; i < *count; i++)
            larger[i] = (*list)[i];
        *list = larger;
    }
    void *message = proto_alloc(arena, type, status);
    if (message)
        (*list)[(*count)++] = message;
    return message;
}

const char *report_text(const char *text, Arena *arena, Status *status) {
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    return arena_printf(arena, status, "%s", valid) ?: "";
}

double seconds_since(int64_t monotonic_time) {
    return (double)(g_get_monotonic_time() - monotonic_time) / 1e6;
}

typedef struct ControlMethod {
    const ProtobufCMessageDescriptor *response_type;
    Report *report;
} ControlMethod;

static int serve(void *control, RpcCall *call, const void *request, Status *status) {
    const ControlMethod *method = rpc_method(call)->detail;
    void *response = proto_alloc(rpc_arena(call), method->response_type, status);
    if (!response || method->report(control, request, response, rpc_arena(call), status) < 0 || status->code)
        return -1;
    return rpc_reply(call, response);
}

#define METHOD(name, request, response, report) \
    { \
        "/flowd.Control/" name, &request##__descriptor, serve, .detail = &(const ControlMethod) { \
            &response##__descriptor, report \
        } \
    }

const RpcMethod control_methods[] = {
    METHOD("GetStatus", empty, task_status, report_status),
    METHOD("ListSessions", empty, session_list, report_sessions),
    METHOD("GetSession", session_request, session_detail, report_session),
    METHOD("ListContainers", empty, container_list, report_containers),
    METHOD("GetContainer", container_request, container_detail, report_container),
    METHOD("ListOps", empty, op_table, report_ops),
    {0},
};
