/* The work behind `flowctl graph check`. It is in flowd because the op table is, and needs no running task. */
#pragma once

#include "common/status.h"

/* Prints, as JSON, which nodes of the graphs at `path` flowd cannot run. */
int graph_check_print(const char *path, Status *status);
