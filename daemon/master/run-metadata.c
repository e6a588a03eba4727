/* Gathers the timings and graphs of a step's parts for its client. */
#include "daemon/exec/trace.h"
#include "daemon/master/run.h"
#include "proto/master.pb-c.h"
#include "proto/worker.pb-c.h"

/* Appends to a repeated message field. */
static int extend_list(void *field, size_t *count, const void *items, size_t n_items, Arena *arena, Status *status) {
    void **list = arena_new(arena, void *, *count + n_items, status), **old = *(void ***)field;
    if (!list)
        return -1;
    for (size_t i = 0; i < *count + n_items; i++)
        list[i] = i < *count ? old[i] : ((void *const *)items)[i - *count];
    *(void ***)field = list;
    *count += n_items;
    return 0;
}

static int add_part_metadata(RunMetadata *metadata, const StepStats *stats, GraphDef **graphs, size_t n_graphs,
                             Arena *arena, Status *status) {
    StepStats *all = metadata->step_stats;
    if (stats && all)
        TRY(extend_list(&all->dev_stats, &all->n_dev_stats, stats->dev_stats, stats->n_dev_stats, arena, status));
    return extend_list(&metadata->partition_graphs, &metadata->n_partition_graphs, graphs, n_graphs, arena, status);
}

int run_metadata(Run *run, Arena *arena, RunMetadata **ret, Status *status) {
    if (!run->trace && !run->wants_graphs)
        return 0;
    RunMetadata *metadata = proto_new(arena, run_metadata, status);
    if (!metadata || (run->trace && !(metadata->step_stats = proto_new(arena, step_stats, status))))
        return -1;
    StepStats *stats = NULL;
    GraphDef *graph = NULL;
    if (run->step && run->trace && !(stats = trace_export(run->step, arena, status)))
        return -1;
    if (run->step && run->wants_graphs) {
        LOCKED(&run->session->graph_lock); /* The function library grows with the session's graph. */
        if (!(graph = graph_export(run->step->plan->graph, arena, status)))
            return -1;
    }
    TRY(add_part_metadata(metadata, stats, &graph, graph != NULL, arena, status));
    TRY(arena_adopt(arena, object_ref(run->parts.remote), object_unref, status));
    for (int i = 0; i < run->program->n_remote; i++) {
        const RunGraphResponse *part = fanout_response(run->parts.remote, i);
        TRY(add_part_metadata(metadata, part->step_stats, part->partition_graph, part->n_partition_graph, arena,
                              status));
    }
    *ret = metadata;
    return 0;
}
