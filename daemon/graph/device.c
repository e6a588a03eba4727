#include "daemon/graph/device.h"

#include <string.h>

static bool parse_number(const char *text, int *ret) {
    guint64 number = 0;
    if (g_str_equal(text, "*"))
        *ret = DEVICE_ANY;
    else if (g_ascii_string_to_unsigned(text, 10, 0, INT32_MAX, &number, NULL))
        *ret = (int)number;
    else
        return false;
    return true;
}

static bool parse_word(const char *text, char *ret, size_t size) {
    return *text && g_strlcpy(ret, g_str_equal(text, "*") ? "" : text, size) < size;
}

static bool parse_type(const char *type, const char *index, DeviceName *name) {
    if (g_str_equal(type, "cpu") || g_str_equal(type, "gpu"))
        type = *type == 'c' ? "CPU" : "GPU";
    return parse_word(type, name->type, sizeof name->type) && (!index || parse_number(index, &name->index));
}

static bool parse_part(const char *part, DeviceName *name) {
    g_auto(GStrv) words = g_strsplit(part, ":", 3);
    if (!words[0] || !words[1])
        return !words[0];
    if (g_str_equal(words[0], "device"))
        return parse_type(words[1], words[2], name);
    if (words[2])
        return false;
    if (g_str_equal(words[0], "job"))
        return parse_word(words[1], name->job, sizeof name->job);
    if (g_str_equal(words[0], "replica"))
        return parse_number(words[1], &name->replica);
    if (g_str_equal(words[0], "task"))
        return parse_number(words[1], &name->task);
    bool is_short_form = g_ascii_strcasecmp(words[0], "cpu") == 0 || g_ascii_strcasecmp(words[0], "gpu") == 0;
    return is_short_form && parse_type(words[0], words[1], name);
}

int device_name_parse(const char *text, DeviceName *ret, Status *status) {
    DeviceName name = DEVICE_NAME_OPEN;
    g_auto(GStrv) parts = strlen(text) < 2 * sizeof name ? g_strsplit(text, "/", -1) : NULL;
    bool valid = parts != NULL;
    for (int i = 0; valid && parts[i]; i++)
        valid = parse_part(parts[i], &name);
    if (!valid)
        return status_invalid(status, "Malformed device specification '%s'", text);
    *ret = name;
    return 0;
}

char *device_name_format(const DeviceName *name) {
    GString *text = g_string_new(NULL);
    if (*name->job)
        g_string_append_printf(text, "/job:%s", name->job);
    if (name->replica != DEVICE_ANY)
        g_string_append_printf(text, "/replica:%d", name->replica);
    if (name->task != DEVICE_ANY)
        g_string_append_printf(text, "/task:%d", name->task);
    if (*name->type || name->index != DEVICE_ANY)
        g_string_append_printf(text, "/device:%s", *name->type ? name->type : "*");
    if (name->index != DEVICE_ANY)
        g_string_append_printf(text, ":%d", name->index);
    return g_string_free(text, FALSE);
}

static bool words_agree(const char *a, const char *b) {
    return !*a || !*b || g_str_equal(a, b);
}

static bool numbers_agree(int a, int b) {
    return a == DEVICE_ANY || b == DEVICE_ANY || a == b;
}

bool device_name_compatible(const DeviceName *a, const DeviceName *b) {
    return numbers_agree(a->task, b->task) && words_agree(a->job, b->job) && numbers_agree(a->replica, b->replica) &&
           words_agree(a->type, b->type) && numbers_agree(a->index, b->index);
}

void device_name_complete(DeviceName *name, const DeviceName *defaults) {
    if (!*name->job)
        memcpy(name->job, defaults->job, sizeof name->job);
    if (!*name->type)
        memcpy(name->type, defaults->type, sizeof name->type);
    if (name->replica == DEVICE_ANY)
        name->replica = defaults->replica;
    if (name->task == DEVICE_ANY)
        name->task = defaults->task;
    if (name->index == DEVICE_ANY)
        name->index = defaults->index;
}

char *task_name_format(const char *job, int index) {
    return g_strdup_printf("/job:%s/replica:0/task:%d", job, index);
}

size_t device_task_length(const char *device) {
    const char *last = strrchr(device, '/');
    return last ? (size_t)(last - device) : 0;
}

static void device_free(void *device) {
    g_free(((Device *)device)->name);
    g_free(device);
}

GPtrArray *device_list_new(void) {
    return g_ptr_array_new_with_free_func(device_free);
}

int device_list_add(GPtrArray *devices, const char *name, uint64_t incarnation, int64_t memory_limit, int task,
                    Status *status) {
    Device device = {.incarnation = incarnation, .memory_limit = memory_limit, .task = task};
    TRY(device_name_parse(name, &device.parts, status));
    if (!*device.parts.job || !*device.parts.type || device.parts.task < 0 || device.parts.index < 0)
        return status_invalid(status, "'%s' is not a full device name", name);
    device.name = device_name_format(&device.parts);
    g_ptr_array_add(devices, g_memdup2(&device, sizeof device));
    return 0;
}
