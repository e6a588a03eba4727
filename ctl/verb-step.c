/* The verbs for steps, wherever in the cluster they run. */
#include "ctl/verb.h"
#include "proto/control.pb-c.h"
#include "proto/master.pb-c.h"

int verb_step_list(Invocation *invocation, Status *status) {
    static const Empty no_request = EMPTY__INIT;
    static const Method method = {SERVICE_CONTROL, "ListSteps", &step_list__descriptor};
    TRY(invocation_report(invocation, &method, &no_request.base, status));
    const json_t *running = json_object_get(invocation->result, "running");
    for (size_t i = 0; i < json_array_size(running); i++)
        json_object_del(json_array_get(running, i), "ended_seconds");
    return 0;
}

int verb_step_show(Invocation *invocation, Status *status) {
    static const Method method = {SERVICE_CONTROL, "GetStep", &step_detail__descriptor};
    StepRequest request = STEP_REQUEST__INIT;
    request.id = invocation->arguments[0];
    TRY(invocation_report(invocation, &method, &request.base, status));
    json_t *step = json_object_get(invocation->result, "step");
    if (json_number_value(json_object_get(step, "ended_seconds")) == 0)
        json_object_del(step, "ended_seconds");
    return 0;
}

int verb_step_cancel(Invocation *invocation, Status *status) {
    static const Method method = {SERVICE_CONTROL, "CancelStep", &empty__descriptor};
    StepRequest request = STEP_REQUEST__INIT;
    request.id = invocation->arguments[0];
    g_autofree char *question = g_strdup_printf("Cancel step %s on all its tasks?", request.id);
    TRY(invocation_confirm(invocation, question, status));
    return invocation_report(invocation, &method, &request.base, status);
}
