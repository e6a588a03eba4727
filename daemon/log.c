#include "daemon/log.h"

#include <stdarg.h>
#include <stdio.h>

#include "common/text.h"

void log_line(const char *level, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autofree char *escaped = text_escape(message);
    fprintf(stderr, "flowd: %s%s\n", level, escaped);
}
