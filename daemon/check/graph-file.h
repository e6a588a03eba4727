/* Reads the graphs in a file that TensorFlow wrote. */
#pragma once

#include "common/arena.h"
#include "proto/saved_model.pb-c.h"

/* `path` is a binary GraphDef, MetaGraphDef or SavedModel, or the directory of a SavedModel. The result is shaped as a
 * SavedModel whichever it was, and each of its members has a graph. `arena` must be empty. `ret_format` is static. */
SavedModel *graph_file_read(const char *path, const char **ret_format, Arena *arena, Status *status);
