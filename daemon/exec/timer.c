#include "daemon/exec/timer.h"

#include <stdatomic.h>

static GMainContext *context;
static GThread *thread;
static atomic_bool stopping;

static void *fire_timers(void *unused) {
    while (!stopping)
        g_main_context_iteration(context, TRUE);
    return NULL;
}

void timers_start(void) {
    stopping = false;
    if (!context)
        context = g_main_context_new();
    thread = g_thread_new("flowd-timers", fire_timers, NULL);
}

void timers_stop(void) {
    stopping = true;
    g_main_context_wakeup(context);
    g_thread_join(thread);
}

GSource *timer_new(int64_t milliseconds, GSourceFunc fire, void *user_context, GDestroyNotify release) {
    GSource *timer = g_timeout_source_new((guint)CLAMP(milliseconds, 0, G_MAXUINT));
    g_source_set_callback(timer, fire, user_context, release);
    g_source_attach(timer, context);
    return timer;
}

void timer_cancel(GSource *timer) {
    if (!timer)
        return;
    g_source_destroy(timer);
    g_source_unref(timer);
}
