/* The verbs that look at tasks and sessions. */
#include "ctl/verb.h"
#include "proto/control.pb-c.h"
#include "proto/master.pb-c.h"

static const Empty no_request = EMPTY__INIT;

/* Zero would be a claim. */
static void mark_unknown(json_t *member) {
    static const char *const keys[] = {"uptime_seconds", "memory_bytes", "sessions"};
    if (g_strcmp0(json_string_value(json_object_get(member, "server")), "flowd") != 0)
        for (size_t i = 0; i < G_N_ELEMENTS(keys); i++)
            json_object_set(member, keys[i], json_null());
}

int verb_status(Invocation *invocation, Status *status) {
    static const Method own = {SERVICE_CONTROL, "GetStatus", &task_status__descriptor};
    static const Method all = {SERVICE_CONTROL, "ListTasks", &task_list__descriptor};
    TRY(invocation_report(invocation, &own, &no_request.base, status));
    TRY(invocation_report(invocation, &all, &no_request.base, status));
    const json_t *members = json_object_get(invocation->result, "cluster");
    for (size_t i = 0; i < json_array_size(members); i++)
        mark_unknown(json_array_get(members, i));
    return 0;
}

int verb_device_list(Invocation *invocation, Status *status) {
    static const Method method = {SERVICE_CONTROL, "ListDevices", &device_list__descriptor};
    return invocation_report(invocation, &method, &no_request.base, status);
}

int verb_ops(Invocation *invocation, Status *status) {
    static const Method method = {SERVICE_CONTROL, "ListOps", &op_table__descriptor};
    return invocation_report(invocation, &method, &no_request.base, status);
}

int verb_session_list(Invocation *invocation, Status *status) {
    static const Method method = {SERVICE_CONTROL, "ListSessions", &session_list__descriptor};
    return invocation_report(invocation, &method, &no_request.base, status);
}

int verb_session_show(Invocation *invocation, Status *status) {
    static const Method method = {SERVICE_CONTROL, "GetSession", &session_detail__descriptor};
    SessionRequest request = SESSION_REQUEST__INIT;
    request.session_handle = invocation->arguments[0];
    return invocation_report(invocation, &method, &request.base, status);
}
