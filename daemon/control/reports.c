#include "daemon/control/reports.h"

int report_append(const Query *query, void *field, size_t *count, const void *item) {
    const void ***list = field;
    if ((*count & (*count - 1)) == 0) { /* Full, at a power of two. */
        const void **larger = arena_new(query->arena, const void *, MAX(2 * *count, 1), query->status);
        if (!larger)
            return -1;
        for (size_t i = 0; i < *count; i++)
            larger[i] = (*list)[i];
        *list = larger;
    }
    (*list)[(*count)++] = item;
    return 0;
}

void *report_add(const Query *query, void *field, size_t *count, const ProtobufCMessageDescriptor *type) {
    void *message = proto_alloc(query->arena, type, query->status);
    return message && report_append(query, field, count, message) == 0 ? message : NULL;
}

const char *report_printf(const Query *query, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments), *valid = g_utf8_make_valid(text, -1);
    va_end(arguments);
    return arena_printf(query->arena, query->status, "%s", valid) ?: "";
}

double seconds_since(int64_t monotonic_time) {
    return (double)(g_get_monotonic_time() - monotonic_time) / 1e6;
}
