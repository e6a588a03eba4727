#include "kernels/data/pipeline.h"

#include "kernels/data/map.h"
#include "kernels/data/shuffle.h"
#include "kernels/resource.h"

/* Up to this, a prefetch of small elements would wake a strand for each. */
#define SHORT_PREFETCH 2

static void close_pipeline(void *context) {
    Pipeline *pipeline = context;
    pump_free(pipeline->pump);
    iterator_free(pipeline->root);
    object_unref(pipeline->dataset);
    object_unref(pipeline->scope.functions.plans);
    containers_let_go(pipeline->scope.functions.containers);
    g_free(pipeline->waits_for);
    g_free(pipeline);
}

static void pipeline_destroy(Object *object) {
    object_unref(strand_start(close_pipeline, object));
}

/* The pipeline's pump does the work of a final prefetch, so that its elements are at hand. */
static int start(Pipeline *pipeline, Status *status) {
    Dataset *dataset = pipeline->dataset;
    bool is_free = pipeline->scope.options.may_read_ahead && !(dataset->traits & DATASET_OBSERVABLE);
    int64_t room = 0;
    while (!dataset->kind->next)
        dataset = dataset_source(dataset, 0);
    if (dataset->kind == &prefetch_kind) {
        room = dataset_int(dataset, "buffer_size", 0);
        dataset = dataset_source(dataset, 0);
    }
    if (!(pipeline->root = iterator_open(dataset, &pipeline->scope, status)))
        return -1;
    pipeline->pump =
        pump_new(&(PumpSpec){pipeline->root, 1, is_free && room <= SHORT_PREFETCH ? AUTOTUNE : room}, status);
    return pipeline->pump ? 0 : -1;
}

Pipeline *pipeline_new(Dataset *dataset, const char *name, Call *call) {
    Options options;
    if (options_parse(dataset->options, &options, call->status) < 0)
        return NULL;
    _unref_ Pipeline *pipeline = g_new(Pipeline, 1);
    *pipeline =
        (Pipeline){{1, pipeline_destroy},
                   object_ref(dataset),
                   {{containers_hold(call->step->containers), plan_cache_new(), call_scope(call, NULL).depth}, options},
                   .waits_for = g_strdup_printf("the next element of iterator '%s'", name)};
    return start(pipeline, call->status) < 0 ? NULL : g_steal_pointer(&pipeline);
}

static int archive_all(Pipeline *pipeline, Archive *archive) {
    TRY(pump_archive(pipeline->pump, archive));
    TRY(iterator_archive(pipeline->root, archive));
    return seeds_archive(pipeline->dataset, archive);
}

Tensor *pipeline_save(Pipeline *pipeline, Status *status) {
    ARCHIVE(archive, status);
    bool failed = pump_pause(pipeline->pump, status) < 0 || archive_begin_saving(&archive) < 0 ||
                  archive_all(pipeline, &archive) < 0;
    pump_resume(pipeline->pump);
    return failed ? NULL : archive_end_saving(&archive);
}

int pipeline_restore(Pipeline *pipeline, const Tensor *state, Call *call) {
    ARCHIVE(archive, call->status);
    archive.scope = &pipeline->scope.functions;
    archive.device = call->kernel->device;
    TRY(archive_begin_restoring(&archive, state));
    TRY(archive_all(pipeline, &archive));
    return archive_end_restoring(&archive);
}

typedef struct Sleeper {
    Taker taker;
    Strand *strand;
    atomic_bool served;
} Sleeper;

static void wake_sleeper(Taker *taker) {
    ((Sleeper *)taker)->served = true;
    strand_wake(((Sleeper *)taker)->strand);
}

int pipeline_next(Pipeline *pipeline, Tensor **out, Status *status) {
    Sleeper sleeper = {{out, status, .served = wake_sleeper}, current_strand};
    if (pump_request(pipeline->pump, &sleeper.taker))
        return sleeper.taker.result;
    while (!sleeper.served && !current_strand->cancelled)
        strand_sleep();
    return pump_withdraw(pipeline->pump, &sleeper.taker) ? strand_check(status) : sleeper.taker.result;
}
