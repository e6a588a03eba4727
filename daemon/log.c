#include "daemon/log.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#define SD_JOURNAL_SUPPRESS_LOCATION
#include <systemd/sd-journal.h>

#include "common/text.h"

#define FAILURE_BURST 10
#define FAILURE_INTERVAL_US (10 * G_TIME_SPAN_SECOND)
#define MAX_CAUSE_BYTES 2000
#define MAX_HANDLE_BYTES 100

static const char *const level_names[] = {
    [LOG_ERR] = "error", [LOG_WARNING] = "warning", [LOG_INFO] = "info", [LOG_DEBUG] = "debug"};

static atomic_int level = LOG_INFO;
static char *task_name;

void log_set_task(const char *task) {
    g_free(task_name);
    task_name = text_escape(task);
}

int log_level_parse(const char *name, Status *status) {
    for (int priority = 0; priority < (int)G_N_ELEMENTS(level_names); priority++)
        if (level_names[priority] && g_ascii_strcasecmp(name, level_names[priority]) == 0)
            return priority;
    return status_invalid(status, "'%s' is not one of error, warning, info and debug", name);
}

void log_set_level(int priority) {
    level = priority;
}

/* `fields` is NULL or ends with NULL. Each is NAME=VALUE. */
static void emit(int priority, const char *message, char *const *fields) {
    g_autofree char *escaped = text_escape(message);
    if (!g_log_writer_is_journald(STDERR_FILENO)) {
        bool plain = priority == LOG_INFO;
        fprintf(stderr, "flowd: %s%s%s\n", plain ? "" : level_names[priority], plain ? "" : ": ", escaped);
        return;
    }
    g_autoptr(GPtrArray) entry = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_add(entry, g_strconcat("MESSAGE=", escaped, NULL));
    g_ptr_array_add(entry, g_strdup_printf("PRIORITY=%d", priority));
    if (task_name)
        g_ptr_array_add(entry, g_strconcat("FLOWD_TASK=", task_name, NULL));
    for (; fields && *fields; fields++)
        g_ptr_array_add(entry, text_escape(*fields));
    g_autofree struct iovec *parts = g_new(struct iovec, entry->len);
    for (size_t i = 0; i < entry->len; i++)
        parts[i] = (struct iovec){entry->pdata[i], strlen(entry->pdata[i])};
    sd_journal_sendv(parts, (int)entry->len);
}

void log_line(int priority, const char *format, ...) {
    if (priority > level)
        return;
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    emit(priority, message, NULL);
}

void log_refusal(const char *who, const char *reason) {
    static _Atomic int64_t quiet_until;
    int64_t now = g_get_monotonic_time(), until = quiet_until;
    if (now >= until && atomic_compare_exchange_strong(&quiet_until, &until, now + G_TIME_SPAN_SECOND))
        log_warning("Refused %s: %s", who, reason);
}

/* How many failures were left out before this one, or -1 if this one is left out too. */
static int64_t admit_failure(void) {
    static GMutex lock;
    static int64_t interval_ends, n_left_out;
    static int n_logged;
    int64_t now = g_get_monotonic_time();
    LOCKED(&lock);
    if (now >= interval_ends) {
        interval_ends = now + FAILURE_INTERVAL_US;
        n_logged = 0;
    }
    if (n_logged == FAILURE_BURST) {
        n_left_out++;
        return -1;
    }
    n_logged++;
    int64_t count = n_left_out;
    n_left_out = 0;
    return count;
}

void log_failed_step(const char *session, int64_t step, const Status *cause) {
    int priority = cause->code == STATUS_OUT_OF_RANGE || cause->code == STATUS_CANCELLED ? LOG_DEBUG : LOG_WARNING;
    int64_t n_left_out = priority > level ? -1 : admit_failure();
    if (n_left_out < 0)
        return;
    if (n_left_out > 0)
        log_line(priority, "%" PRId64 " more steps failed, and were not logged", n_left_out);
    const char *code = status_code_name(cause->code);
    g_autofree char *session_field = g_strdup_printf("FLOWD_SESSION=%.*s", MAX_HANDLE_BYTES, session);
    g_autofree char *step_field = g_strdup_printf("FLOWD_STEP=%" PRId64, step);
    g_autofree char *code_field = g_strconcat("FLOWD_CODE=", code, NULL);
    g_autofree char *message = g_strdup_printf("Step %" PRId64 " of session %.*s failed: %s: %.*s", step,
                                               MAX_HANDLE_BYTES, session, code, MAX_CAUSE_BYTES, cause->message);
    emit(priority, message, (char *[]){session_field, step_field, code_field, NULL});
}
