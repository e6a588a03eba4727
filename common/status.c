#include "common/status.h"

#include <stdarg.h>
#include <stdio.h>

/* Messages quote names from requests, which can be of any length. */
#define MESSAGE_MAX 16384

void status_clear(Status *status) {
    g_free(status->message);
    *status = (Status){0};
}

static char *format_bounded(const char *format, va_list arguments) {
    char text[MESSAGE_MAX];
    vsnprintf(text, sizeof text, format, arguments);
    return g_utf8_make_valid(text, -1); /* Protobuf parsers reject a string field that is not UTF-8. */
}

void status_format(Status *status, StatusCode code, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *message = format_bounded(format, arguments);
    va_end(arguments);
    g_free(status->message);
    *status = (Status){code, message};
}

void status_format_prefix(Status *status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *prefix = format_bounded(format, arguments);
    va_end(arguments);
    status_format(status, status->code, "%s: %s", prefix, status->message);
}

const char *status_code_name(StatusCode code) {
#define NAME(code) [STATUS_##code] = #code
    static const char *const names[] = {
        NAME(OK),
        NAME(CANCELLED),
        NAME(UNKNOWN),
        NAME(INVALID_ARGUMENT),
        NAME(DEADLINE_EXCEEDED),
        NAME(NOT_FOUND),
        NAME(ALREADY_EXISTS),
        NAME(PERMISSION_DENIED),
        NAME(RESOURCE_EXHAUSTED),
        NAME(FAILED_PRECONDITION),
        NAME(ABORTED),
        NAME(OUT_OF_RANGE),
        NAME(UNIMPLEMENTED),
        NAME(INTERNAL),
        NAME(UNAVAILABLE),
        NAME(DATA_LOSS),
        NAME(UNAUTHENTICATED),
    };
#undef NAME
    return (size_t)code < G_N_ELEMENTS(names) ? names[code] : names[STATUS_UNKNOWN];
}
