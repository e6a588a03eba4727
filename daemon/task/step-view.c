#include "daemon/task/step-view.h"

#include "daemon/counters.h"

#define REMEMBERED 16
#define TEXT_BYTES_MAX 600
#define WORK_NAMES_MAX 3

/* One for slow steps and one for failed ones, so that neither kind pushes out the other. */
typedef struct History {
    EndedStep steps[REMEMBERED];
    unsigned next;
} History;

_Atomic StepWatch step_watch;
static GMutex history_lock, watchers_lock;
static History histories[2];
static LIST_HEAD(, StepWatcher) watchers;

static char *trimmed(const char *text) {
    if (strnlen(text, TEXT_BYTES_MAX + 1) <= TEXT_BYTES_MAX)
        return g_strdup(text);
    return g_strdup_printf("%.*s...", TEXT_BYTES_MAX, text);
}

char *step_view_work(const StepView *view) {
    g_autoptr(GString) text = g_string_new(NULL);
    const StepSpec *spec = view->spec;
    size_t count = spec ? spec->fetches.count + spec->targets.count : 0;
    for (size_t i = 0; i < MIN(count, WORK_NAMES_MAX); i++)
        g_string_append_printf(text, "%s%s", i > 0 ? ", " : "",
                               i < spec->fetches.count ? spec->fetches.items[i]
                                                       : spec->targets.items[i - spec->fetches.count]);
    if (count > WORK_NAMES_MAX)
        g_string_append_printf(text, " and %zu more", count - WORK_NAMES_MAX);
    return trimmed(text->str);
}

static void ended_step_clear(EndedStep *step) {
    g_free(step->session);
    g_free(step->task);
    g_free(step->master_task);
    g_free(step->work);
    g_free(step->error);
    object_unref(step->kernel);
    g_free(step->waited_for);
    *step = (EndedStep){0};
}

static void keep_longer_wait(EndedStep *step, const Kernel *kernel, const char *waited_for, int64_t microseconds) {
    if (!kernel || microseconds <= MAX(step->waited_microseconds, NOTABLE_WAIT_US))
        return;
    object_unref(step->kernel);
    g_free(step->waited_for);
    step->kernel = object_ref((Kernel *)kernel);
    step->waited_for = trimmed(waited_for);
    step->waited_microseconds = microseconds;
}

static void see_blocked(void *step, const Kernel *kernel, const char *waits_for, int64_t since) {
    keep_longer_wait(step, kernel, waits_for, ((EndedStep *)step)->ended_at - since);
}

static void remember(const StepView *view, int64_t microseconds, const Status *outcome) {
    EndedStep ended = {view->id,
                       view->started_at + microseconds,
                       microseconds,
                       view->spec != NULL,
                       trimmed(view->session),
                       trimmed(view->task),
                       trimmed(view->master_task),
                       step_view_work(view),
                       outcome->code ? trimmed(outcome->message) : NULL};
    if (view->step) {
        step_visit_blocked(view->step, see_blocked, &ended);
        LOCKED(&view->step->lock);
        const PastWait *wait = &view->step->longest_wait;
        keep_longer_wait(&ended, wait->kernel, wait->waited_for, wait->microseconds);
    }
    LOCKED(&history_lock);
    History *history = &histories[outcome->code != STATUS_OK];
    EndedStep *slot = &history->steps[history->next++ % REMEMBERED];
    ended_step_clear(slot);
    *slot = ended;
}

void step_view_ended(const StepView *view, int64_t microseconds, const Status *outcome) {
    counters_add_step(view->spec ? &counters.steps : &counters.parts, microseconds, outcome->code);
    if (outcome->code || microseconds >= SLOW_STEP_US)
        remember(view, microseconds, outcome);
    if (G_LIKELY(step_watch == WATCH_NOTHING) || outcome->code)
        return;
    LOCKED(&watchers_lock);
    StepWatcher *watcher;
    LIST_FOREACH (watcher, &watchers, link)
        watcher->see(watcher, view, microseconds);
}

void ended_steps_visit(void (*visit)(void *context, const EndedStep *step), void *context) {
    LOCKED(&history_lock);
    for (size_t kind = 0; kind < G_N_ELEMENTS(histories); kind++)
        for (size_t i = 0; i < REMEMBERED && histories[kind].steps[i].task; i++)
            visit(context, &histories[kind].steps[i]);
}

void ended_steps_clear(void) {
    LOCKED(&history_lock);
    for (size_t kind = 0; kind < G_N_ELEMENTS(histories); kind++) {
        histories[kind].next = 0;
        for (size_t i = 0; i < REMEMBERED; i++)
            ended_step_clear(&histories[kind].steps[i]);
    }
}

static void update_watch(void) {
    StepWatch widest = WATCH_NOTHING;
    StepWatcher *watcher;
    LIST_FOREACH (watcher, &watchers, link)
        widest = MAX(widest, watcher->scope);
    step_watch = widest;
}

void step_watcher_add(StepWatcher *watcher) {
    LOCKED(&watchers_lock);
    LIST_INSERT_HEAD(&watchers, watcher, link);
    update_watch();
}

void step_watcher_remove(StepWatcher *watcher) {
    LOCKED(&watchers_lock);
    LIST_REMOVE(watcher, link);
    update_watch();
}
