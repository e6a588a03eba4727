/* The order in which instructions run when several are ready. */
#pragma once

#include "daemon/graph/passes.h"

/* Leaves each node's instruction number in its mark, and returns how many there are. */
int number_instructions(Graph *graph, Status *status);
