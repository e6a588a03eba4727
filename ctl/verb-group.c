/* The verbs for the barriers and tasks of coordinated groups. */
#include "ctl/verb.h"
#include "proto/control.pb-c.h"
#include "proto/master.pb-c.h"

/* A time that has no end or no beginning is not known. */
static void forget_infinities(json_t *value) {
    const char *key;
    json_t *member;
    for (size_t i = 0; i < json_array_size(value); i++)
        forget_infinities(json_array_get(value, i));
    json_object_foreach (value, key, member) {
        if (g_str_has_suffix(key, "_seconds") && json_is_string(member))
            json_object_set_new(value, key, json_null());
        else
            forget_infinities(member);
    }
}

static int look(Invocation *invocation, const Method *method, const ProtobufCMessage *request, Status *status) {
    TRY(invocation_report(invocation, method, request, status));
    forget_infinities(invocation->result);
    return 0;
}

static int list(Invocation *invocation, const Method *method, Status *status) {
    GroupRequest request = GROUP_REQUEST__INIT;
    request.group = invocation->options->group ?: "";
    return look(invocation, method, &request.base, status);
}

int verb_barrier_list(Invocation *invocation, Status *status) {
    return list(invocation, &(Method){SERVICE_CONTROL, "ListBarriers", &barrier_list__descriptor}, status);
}

int verb_task_list(Invocation *invocation, Status *status) {
    return list(invocation, &(Method){SERVICE_CONTROL, "ListMembers", &member_list__descriptor}, status);
}

int verb_barrier_show(Invocation *invocation, Status *status) {
    static const Method method = {SERVICE_CONTROL, "GetBarrier", &barrier_detail__descriptor};
    BarrierRequest request = BARRIER_REQUEST__INIT;
    request.id = invocation->arguments[0];
    request.group = invocation->options->group ?: "";
    return look(invocation, &method, &request.base, status);
}

int verb_barrier_wait(Invocation *invocation, Status *status) {
    static const Method method = {SERVICE_CONTROL, "WaitAtBarrier", &empty__descriptor};
    g_auto(GStrv) words = g_strsplit_set(invocation->options->tasks ?: "", ", ", 0);
    g_autoptr(GPtrArray) tasks = g_ptr_array_new();
    for (char **word = words; *word; word++)
        if (**word)
            g_ptr_array_add(tasks, *word);
    if (invocation->options->tasks && !tasks->len)
        return status_invalid(status, "--tasks names no task");
    WaitAtBarrierRequest request = WAIT_AT_BARRIER_REQUEST__INIT;
    request.id = invocation->arguments[0];
    request.tasks = (const char **)tasks->pdata;
    request.n_tasks = tasks->len;
    request.seconds = invocation->timeout_seconds;
    return invocation_report(invocation, &method, &request.base, status);
}

static int order(Invocation *invocation, const char *method, const char *question, Status *status) {
    GroupOrder request = GROUP_ORDER__INIT;
    request.name = invocation->arguments[0];
    request.group = invocation->options->group ?: "";
    request.seconds = invocation->timeout_seconds;
    g_autofree char *whole = g_strdup_printf("%s %s?", question, request.name);
    TRY(invocation_confirm(invocation, whole, status));
    return invocation_report(invocation, &(Method){SERVICE_CONTROL, method, &empty__descriptor}, &request.base, status);
}

int verb_barrier_cancel(Invocation *invocation, Status *status) {
    return order(invocation, "CancelBarrier", "Fail all who wait at the barrier", status);
}

int verb_task_reset(Invocation *invocation, Status *status) {
    return order(invocation, "ResetMember", "Disconnect, and forget any failure of,", status);
}
