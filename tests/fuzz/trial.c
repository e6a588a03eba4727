#include "tests/fuzz/trial.h"

#include <ftw.h>
#include <stdio.h>
#include <unistd.h>

#include "common/memory.h"
#include "daemon/exec/step.h"
#include "kernels/io/data-dirs.h"
#include "kernels/resource.h"
#include "kernels/strings/print.h"
#include "kernels/tensor-proto.h"

#define MOST_FETCHES 64
#define TICK_US 10000
#define STOP_WITHIN_US 20000000

/* An Object on the stack, which waits for others to let go of it. */
typedef struct Loan {
    Object object;
    bool returned;
} Loan;

/* The owner of a step. */
typedef struct Attempt {
    Loan loan;
    const Node *node;
    void (*observe)(const Outcome *outcome);
    Step *step;
    int64_t deadline;
    bool observed;
} Attempt;

static struct {
    char *directory;
    GPtrArray *devices;
    int patience_ms;
    GThread *canceller;
    GMutex lock; /* For what follows. */
    GCond returned;
    Attempt *attempt;
    bool stopping;
} trials;

static void *cancel_late_steps(void *unused) {
    for (bool stopping = false; !stopping; g_usleep(TICK_US)) {
        g_mutex_lock(&trials.lock);
        stopping = trials.stopping;
        bool late = trials.attempt && g_get_monotonic_time() > trials.attempt->deadline;
        _unref_ Step *step = late ? object_ref(trials.attempt->step) : NULL;
        g_mutex_unlock(&trials.lock);
        if (step)
            step_cancel(step);
    }
    return NULL;
}

static void ignore_printed(const char *node, const char *line) {
}

void trials_start(int patience_ms) {
    STATUS(status);
    trials.patience_ms = patience_ms;
    trials.devices = device_list_new();
    if (!(trials.directory = g_dir_make_tmp("flowd-fuzz-XXXXXX", NULL)) || chdir(trials.directory) < 0 ||
        data_dirs_set((char *[]){trials.directory, NULL}, &status) < 0 ||
        device_list_add(trials.devices, "/job:local/replica:0/task:0/device:CPU:0", 1, 0, 0, &status) < 0)
        g_error("Cannot make a scratch directory");
    print_set_receiver(ignore_printed);
    workers_start(1);
    trials.canceller = g_thread_new("canceller", cancel_late_steps, NULL);
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *place) {
    return place->level > 0 ? remove(path) : 0;
}

void trials_empty_directory(void) {
    nftw(trials.directory, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

bool trials_released_all(void) {
    for (int64_t start = g_get_monotonic_time(); memory_used() > 0 || !strands_idle(); g_usleep(200))
        if (g_get_monotonic_time() > start + STOP_WITHIN_US)
            return false;
    return true;
}

void trials_stop(void) {
    g_mutex_lock(&trials.lock);
    trials.stopping = true;
    g_mutex_unlock(&trials.lock);
    g_thread_join(trials.canceller);
    if (!workers_stop(g_get_monotonic_time() + STOP_WITHIN_US))
        g_error("Some work does not end");
    trials_empty_directory();
    rmdir(trials.directory);
}

Graph *trial_import(const GraphDef *def, void *owner, const GPtrArray *devices, Status *status) {
    _unref_ Graph *graph = graph_new(NULL);
    if (graph_import(graph, def, owner, status) < 0 || graph_place(graph, devices, true, status) < 0)
        return NULL;
    return g_steal_pointer(&graph);
}

GPtrArray *trial_steps(const Graph *graph) {
    g_autofree bool *is_read = g_new0(bool, graph->nodes->len);
    GRAPH_FOREACH (node, graph)
        for (int i = 0; i < node->n_edges; i++)
            is_read[node->edges[i].node->id] = true;
    GPtrArray *steps = g_ptr_array_new();
    GRAPH_FOREACH (node, graph)
        if (!is_read[node->id])
            g_ptr_array_add(steps, node);
    return steps;
}

static int n_fetches(const Node *node) {
    return MIN(node->def.n_outputs, MOST_FETCHES);
}

Graph *trial_prune(Graph *graph, const Node *node, Names feeds, const GPtrArray *devices, Status *status) {
    g_autoptr(GPtrArray) fetches = g_ptr_array_new_with_free_func(g_free);
    for (int i = 0; i < n_fetches(node); i++)
        g_ptr_array_add(fetches, g_strdup_printf("%s:%d", node->def.name, i));
    StepSpec spec = {feeds, {(const char **)fetches->pdata, fetches->len}, {(const char *[]){node->def.name}, 1}};
    _unref_ Graph *part = graph_prune(graph, &spec, devices->pdata[0], status);
    return part && graph_lower(part, devices, true, status) == 0 ? g_steal_pointer(&part) : NULL;
}

static void note_returned(Object *loan) {
    LOCKED(&trials.lock);
    ((Loan *)loan)->returned = true;
    g_cond_signal(&trials.returned);
}

static void loan_end(Loan *loan) {
    object_unref(loan);
    LOCKED(&trials.lock);
    while (!loan->returned)
        g_cond_wait(&trials.returned, &trials.lock);
}

static void report(void *owner, Step *step) {
    Attempt *attempt = owner;
    attempt->observed = true;
    attempt->observe(&(Outcome){&attempt->node->def, &step->status, step->results,
                                step->status.code ? 0 : n_fetches(attempt->node)});
}

static int64_t option(const Node *node, const char *name, int64_t otherwise) {
    const AttrValue *value = attr_find(&node->def, name);
    return value && value->value_case == ATTR_VALUE__VALUE_I ? CLAMP(value->i, 0, INT32_MAX) : otherwise;
}

static void set_attempt(Attempt *attempt) {
    LOCKED(&trials.lock);
    trials.attempt = attempt;
}

/* Only a strand could wake a step that has stopped. */
static bool is_stuck(Step *step) {
    LOCKED(&step->lock);
    return !step->running && strands_idle();
}

static void run_to_end(Attempt *attempt) {
    size_t limit = memory_limit();
    memory_set_limit(memory_used() + option(attempt->node, "_spare_bytes", TRIAL_MEMORY_LIMIT));
    attempt->deadline = g_get_monotonic_time() + 1000 * option(attempt->node, "_patience_ms", trials.patience_ms);
    set_attempt(attempt);
    step_start(attempt->step);
    if (is_stuck(attempt->step))
        step_cancel(attempt->step);
    loan_end(&attempt->loan);
    set_attempt(NULL);
    memory_set_limit(limit);
}

static int run_step(Attempt *attempt, Graph *graph, KernelCache *kernels, Containers *containers, Status *status) {
    g_autoptr(GPtrArray) feeds = g_ptr_array_new();
    GRAPH_FOREACH (node, graph)
        if (node_is_immediate(node))
            g_ptr_array_add(feeds, (char *)node->def.name);
    _unref_ Graph *part =
        trial_prune(graph, attempt->node, (Names){(const char **)feeds->pdata, feeds->len}, trials.devices, status);
    _unref_ Plan *plan = part ? plan_new(part, kernels, true, status) : NULL;
    StepOptions options = {containers, .owner = attempt, .done = report};
    _unref_ Step *step = attempt->step = plan ? step_new(plan, &options, feeds->len, status) : NULL;
    if (!step)
        return -1;
    int fed = 0;
    GRAPH_FOREACH (node, graph)
        if (node_is_immediate(node) &&
            !(step->arguments[fed++] = tensor_from_proto(attr_find(&node->def, "value")->tensor, status)))
            return -1;
    run_to_end(attempt);
    return attempt->observed ? 0 : status_set(status, STATUS_CANCELLED, "The step was cancelled");
}

int trial_run(const GraphDef *def, void (*observe)(const Outcome *outcome), Status *status) {
    _cleanup_(loan_end) Loan of_def = {{1, note_returned}};
    _unref_ Graph *graph = trial_import(def, &of_def, trials.devices, status);
    if (!graph)
        return -1;
    _unref_ Containers *containers = containers_new("local");
    _unref_ KernelCache *kernels = kernel_cache_new();
    g_autoptr(GPtrArray) steps = trial_steps(graph);
    for (size_t i = 0; i < steps->len; i++) {
        STATUS(failure);
        Attempt attempt = {{{1, note_returned}}, steps->pdata[i], observe};
        if (run_step(&attempt, graph, kernels, containers, &failure) < 0)
            observe(&(Outcome){&attempt.node->def, &failure});
    }
    return 0;
}
