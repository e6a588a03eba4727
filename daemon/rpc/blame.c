#include "daemon/rpc/blame.h"

#include <string.h>

#define REMOTE_ERROR_PREFIX "From /job:"
#define UNREACHABLE_PREFIX "Cannot reach /job:"

int status_blame_task(Status *status, const char *name) {
    if (strstr(status->message, REMOTE_ERROR_PREFIX))
        return -1;
    return status_set(status, status->code, "From %s:\n%s", name, status->message);
}

void status_from_call(Status *status, const char *name, const char *address, StatusCode code, const char *details) {
    if ((code == STATUS_UNAVAILABLE || code == STATUS_DEADLINE_EXCEEDED) && !strstr(details, REMOTE_ERROR_PREFIX)) {
        status_set(status, STATUS_UNAVAILABLE, "Cannot reach %s at %s: %s", name, address, details);
    } else {
        status_set(status, code, "%s", details);
        status_blame_task(status, name);
    }
}

char *status_blamed_task(const Status *status) {
    const char *failed = strstr(status->message, REMOTE_ERROR_PREFIX),
               *lost = strstr(status->message, UNREACHABLE_PREFIX);
    const char *first = failed && (!lost || failed < lost) ? failed : lost;
    const char *name = first ? strchr(first, '/') : NULL, *index = name ? strstr(name, "/task:") : NULL;
    return index ? g_strndup(name, index - name + strspn(index + strlen("/task:"), "0123456789") + strlen("/task:"))
                 : NULL;
}
