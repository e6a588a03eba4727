#include "daemon/service/status-line.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "common/memory.h"
#include "common/text.h"
#include "daemon/counters.h"

#define RENEW_AFTER_US G_TIME_SPAN_SECOND
/* systemd drops a message of more than 4096 bytes, and escaping can make four of one. */
#define MAX_LINE_BYTES 1000

struct StatusLine {
    const Control *control;
    sd_event_source *wake_up, *timer;
    int wake_fd;
    atomic_bool due; /* The timer runs, or is about to. */
    int64_t n_steps, counted_at;
    char *notice, *sent;
};

static int64_t count_steps(void) {
    return counters_total(&counters.steps) + counters_total(&counters.parts);
}

static void name_first_silent(void *first, const char *task, const char *address, const char *cause, int64_t since) {
    if (!*(char **)first)
        *(char **)first = g_strdup_printf("%s at %s", task, address);
}

static char *describe(const StatusLine *line, double steps_per_second) {
    const Control *control = line->control;
    int n_sessions = master_count_sessions(control->master) + worker_sessions_count(control->worker_sessions) +
                     contexts_count(control->contexts);
    g_autofree char *used = g_format_size_full(memory_used(), G_FORMAT_SIZE_IEC_UNITS), *silent = NULL;
    g_autofree char *limit = g_format_size_full(memory_limit(), G_FORMAT_SIZE_IEC_UNITS);
    peers_visit_silent(control->task->peers, name_first_silent, &silent);

    g_autoptr(GString) text = g_string_new(NULL);
    g_string_printf(text, "Serving on %s: %d session%s, %.0f steps/s, %s of %s", control->listening[0], n_sessions,
                    n_sessions == 1 ? "" : "s", steps_per_second, used, limit);
    g_string_replace(text, "\u00a0", " ", 0);
    if (silent)
        g_string_append_printf(text, "; waiting for %s", silent);
    if (line->notice)
        g_string_append_printf(text, "; %s", line->notice);
    return text_escape(g_string_truncate(text, MAX_LINE_BYTES)->str);
}

static void renew(StatusLine *line, double steps_per_second) {
    g_autofree char *text = describe(line, steps_per_second);
    if (g_strcmp0(text, line->sent) == 0)
        return;
    sd_notifyf(false, "STATUS=%s", text);
    g_free(line->sent);
    line->sent = g_steal_pointer(&text);
}

/* On any thread. */
static void schedule(void *context) {
    StatusLine *line = context;
    if (!atomic_exchange(&line->due, true))
        eventfd_write(line->wake_fd, 1);
}

static int on_wake_up(sd_event_source *source, int fd, uint32_t events, void *context) {
    StatusLine *line = context;
    eventfd_t count;
    eventfd_read(fd, &count);
    line->counted_at = g_get_monotonic_time();
    sd_event_source_set_time_relative(line->timer, RENEW_AFTER_US);
    return sd_event_source_set_enabled(line->timer, SD_EVENT_ONESHOT);
}

static int on_timer(sd_event_source *source, uint64_t now, void *context) {
    StatusLine *line = context;
    line->due = false;
    int64_t new_steps = count_steps() - line->n_steps;
    line->n_steps += new_steps;
    renew(line, (double)new_steps * G_TIME_SPAN_SECOND / (double)MAX(g_get_monotonic_time() - line->counted_at, 1));
    if (new_steps > 0) /* Or the rate would stay when the steps end. */
        schedule(line);
    return 0;
}

int status_line_new(sd_event *event, const Control *control, StatusLine **ret, Status *status) {
    if (!g_getenv("NOTIFY_SOCKET"))
        return 0;
    StatusLine *line = g_new(StatusLine, 1);
    *line = (StatusLine){control, .wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    int result =
        line->wake_fd < 0 ? -errno : sd_event_add_io(event, &line->wake_up, line->wake_fd, EPOLLIN, on_wake_up, line);
    if (result < 0 ||
        (result = sd_event_add_time(event, &line->timer, CLOCK_MONOTONIC, UINT64_MAX, 0, on_timer, line)) < 0) {
        status_line_free(line);
        return status_set(status, STATUS_INTERNAL, "Cannot set up the status line: %s", g_strerror(-result));
    }
    rpc_loop_on_activity(schedule, line);
    renew(line, 0);
    *ret = line;
    return 0;
}

void status_line_set_notice(StatusLine *line, const char *notice) {
    if (!line)
        return;
    g_free(line->notice);
    line->notice = g_strdup(notice);
    schedule(line);
}

void status_line_free(StatusLine *line) {
    if (!line)
        return;
    sd_event_source_disable_unref(line->wake_up);
    sd_event_source_disable_unref(line->timer);
    if (line->wake_fd >= 0)
        close(line->wake_fd);
    g_free(line->notice);
    g_free(line->sent);
    g_free(line);
}
