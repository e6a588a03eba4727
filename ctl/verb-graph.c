/* graph check. The op table is in flowd, which takes too long to load to be linked in here, so this runs it. */
#include "ctl/verb.h"

#define ERROR_MARK "error: "

int verb_graph_check(Invocation *invocation, Status *status) {
    g_autofree char *self = g_file_read_link("/proc/self/exe", NULL);
    g_autofree char *directory = g_path_get_dirname(self ?: ""), *flowd = g_build_filename(directory, "flowd", NULL);
    g_autofree char *option = g_strconcat("--check-graph=", invocation->arguments[0], NULL);
    g_autofree char *report = NULL, *complaint = NULL;
    g_autoptr(GError) error = NULL;
    int outcome;
    /* The file may be one of our descriptors, as /dev/stdin is. */
    if (!g_spawn_sync(NULL, (char *[]){flowd, option, NULL}, NULL,
                      G_SPAWN_LEAVE_DESCRIPTORS_OPEN | G_SPAWN_CHILD_INHERITS_STDIN, NULL, NULL, &report, &complaint,
                      &outcome, &error))
        return status_set(status, STATUS_UNKNOWN, "%s", error->message);
    if (!g_spawn_check_wait_status(outcome, &error)) {
        const char *mark = strstr(g_strchomp(complaint), ERROR_MARK);
        return mark ? status_invalid(status, "%s", mark + strlen(ERROR_MARK))
                    : status_set(status, STATUS_UNKNOWN, "%s: %s %s", flowd, error->message, complaint);
    }
    if (!(invocation->result = json_loads(report, 0, NULL)))
        return status_set(status, STATUS_UNKNOWN, "%s gave no report", flowd);
    json_int_t count = json_integer_value(json_object_get(invocation->result, "unsupported_nodes"));
    if (count > 0)
        return status_set(status, STATUS_UNIMPLEMENTED, "flowd cannot run %" JSON_INTEGER_FORMAT " of the nodes",
                          count);
    return 0;
}
