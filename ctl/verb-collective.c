/* The verbs for collectives, wherever in the cluster they wait. */
#include "ctl/verb.h"
#include "proto/control.pb-c.h"
#include "proto/master.pb-c.h"

int verb_collective_list(Invocation *invocation, Status *status) {
    static const Empty no_request = EMPTY__INIT;
    static const Method method = {SERVICE_CONTROL, "ListCollectives", &collective_list__descriptor};
    return invocation_report(invocation, &method, &no_request.base, status);
}

static int parse_key(const char *text, int32_t *ret, Status *status) {
    gint64 key;
    if (!g_ascii_string_to_signed(text, 10, INT32_MIN, INT32_MAX, &key, NULL))
        return status_invalid(status, "'%s' is not a group or instance key; 'collective list' shows them", text);
    *ret = (int32_t)key;
    return 0;
}

int verb_collective_show(Invocation *invocation, Status *status) {
    static const Method method = {SERVICE_CONTROL, "GetCollective", &collective_detail__descriptor};
    CollectiveRequest request = COLLECTIVE_REQUEST__INIT;
    TRY(parse_key(invocation->arguments[0], &request.group, status));
    TRY(parse_key(invocation->arguments[1], &request.instance, status));
    return invocation_report(invocation, &method, &request.base, status);
}
