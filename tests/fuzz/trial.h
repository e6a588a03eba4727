/* Runs a graph in this process, on one device with no peers, and with a scratch directory as its only files.
 *
 * Each node that nothing reads is a step, and they run in order whether or not one fails. Constants are fed, so that
 * kernels may overwrite them. A step is cancelled if it blocks for good or outlasts its patience. Its node may have the
 * attributes `_patience_ms`, and `_spare_bytes` to run it that close to the memory limit. */
#pragma once

#include "daemon/graph/passes.h"

/* A little more than memory_check() keeps free, so that queues and tables accept elements. */
#define TRIAL_MEMORY_LIMIT (5 << 20)

typedef struct Outcome {
    const OpNode *node;
    const Status *status;
    Tensor *const *results;
    int n_results;
} Outcome;

/* Makes the scratch directory the working directory. `patience_ms` is for steps that name none. */
void trials_start(int patience_ms);
void trials_stop(void);
void trials_empty_directory(void);
/* Gives other threads some seconds to end their strands and free their memory. */
bool trials_released_all(void);

/* NULL if the graph is refused. */
Graph *trial_import(const GraphDef *def, void *owner, const GPtrArray *devices, Status *status);
/* An array of Node. */
GPtrArray *trial_steps(const Graph *graph);
/* The part of the graph that gives the node's outputs, lowered. */
Graph *trial_prune(Graph *graph, const Node *node, Names feeds, const GPtrArray *devices, Status *status);

/* Fails only if no step can be tried. `observe` may run on another thread. */
int trial_run(const GraphDef *def, void (*observe)(const Outcome *outcome), Status *status);
