/* The functions of a graph as they were when it was planned. A session goes on adding to its own table, while datasets
 * look functions up from other threads and outlive the plan. */
#pragma once

#include "daemon/graph/graph.h"

struct Library {
    Object object;
    Graph *graph; /* Has no nodes. It keeps alive the planned graph, and so its nodes' attributes. */
};

Library *library_new(Graph *graph);
