/* A tree of iterators that steps take elements from. Its strands read ahead, so a step usually finds its element ready,
 * and one that gives up waiting leaves its element for the next. */
#pragma once

#include "kernels/data/pump.h"

typedef struct Pipeline {
    Object object; /* The last reference starts a strand that closes the iterators. */
    Dataset *dataset;
    IteratorScope scope;
    Iterator *root;
    Pump *pump;
    char *waits_for;
} Pipeline;

/* These need a strand. `name` is for operators. */
Pipeline *pipeline_new(Dataset *dataset, const char *name, Call *call);
Tensor *pipeline_save(Pipeline *pipeline, Status *status);
/* The pipeline must be new. */
int pipeline_restore(Pipeline *pipeline, const Tensor *state, Call *call);
/* As iterator_next(). */
int pipeline_next(Pipeline *pipeline, Tensor **out, Status *status);
