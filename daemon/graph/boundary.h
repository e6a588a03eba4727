/* Makes a call into a whole graph: its inputs become _Arg nodes and its outputs _Retval nodes. Both functions return an
 * array in the graph's arena, or NULL. */
#pragma once

#include "daemon/graph/passes.h"

Edge *graph_add_arguments(Graph *graph, const Node *caller, const DType *types, int count, Status *status);
/* The results are roots. With `outputs` NULL they are the caller's own. */
Node **graph_add_results(Graph *graph, Node *caller, const Edge *outputs, const DType *types, int count,
                         Status *status);
