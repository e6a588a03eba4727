/* The verbs for the eager contexts of TensorFlow 2 programs. */
#include "ctl/verb.h"
#include "proto/control.pb-c.h"
#include "proto/master.pb-c.h"

static int report_on_context(Invocation *invocation, const Method *method, Status *status) {
    SessionRequest request = SESSION_REQUEST__INIT;
    request.session_handle = invocation->arguments[0];
    return invocation_report(invocation, method, &request.base, status);
}

int verb_context_list(Invocation *invocation, Status *status) {
    static const Method method = {SERVICE_CONTROL, "ListContexts", &context_list__descriptor};
    return invocation_report(invocation, &method, &((Empty)EMPTY__INIT).base, status);
}

int verb_context_show(Invocation *invocation, Status *status) {
    static const Method method = {SERVICE_CONTROL, "GetContext", &context_detail__descriptor};
    return report_on_context(invocation, &method, status);
}

int verb_context_close(Invocation *invocation, Status *status) {
    static const Method method = {SERVICE_CONTROL, "CloseContext", &empty__descriptor};
    g_autofree char *question =
        g_strdup_printf("Close context %s and discard its variables on this task?", invocation->arguments[0]);
    TRY(invocation_confirm(invocation, question, status));
    return report_on_context(invocation, &method, status);
}
