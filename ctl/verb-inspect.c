/* The verbs that only look. */
#include "ctl/verb.h"
#include "proto/control.pb-c.h"
#include "proto/master.pb-c.h"

static const Empty no_request = EMPTY__INIT;

int verb_status(Invocation *invocation, Status *status) {
    static const Method method = {SERVICE_CONTROL, "GetStatus", &task_status__descriptor};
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

int verb_container_list(Invocation *invocation, Status *status) {
    static const Method method = {SERVICE_CONTROL, "ListContainers", &container_list__descriptor};
    return invocation_report(invocation, &method, &no_request.base, status);
}

int verb_container_show(Invocation *invocation, Status *status) {
    static const Method method = {SERVICE_CONTROL, "GetContainer", &container_detail__descriptor};
    ContainerRequest request = CONTAINER_REQUEST__INIT;
    if (invocation->n_arguments > 0)
        request.name = invocation->arguments[0];
    return invocation_report(invocation, &method, &request.base, status);
}
