/* What the handle of an iterator, or of a multi-device iterator, names. */
#pragma once

#include "kernels/data/pipeline.h"
#include "kernels/resource.h"

typedef struct IteratorResource {
    Resource resource;
    Structure structure;
    int n_shards;       /* Of a multi-device iterator. */
    Pipeline *pipeline; /* NULL until it is initialised. */
    void *dealer;       /* An Object that goes with the pipeline of a multi-device iterator. */
    char *token;        /* Set once an anonymous one has a string handle. */
    Turn first_use;     /* Of a one-shot iterator. */
} IteratorResource;

/* The `variant` of a row that takes either. */
extern const ResourceKind iterator_kind, multi_device_iterator_kind;

/* Starts a new pass over the dataset in `input`, without making it the resource's. It needs a strand. */
Pipeline *iterator_resource_start(IteratorResource *iterator, const Tensor *input, Call *call);
/* Takes new references. */
void iterator_resource_set(IteratorResource *iterator, Pipeline *pipeline, void *dealer);
/* New references. `ret_dealer` may be NULL. */
Pipeline *iterator_resource_get(IteratorResource *iterator, void **ret_dealer, Status *status);

/* For an op whose state is the Structure of its attributes. */
int structure_state_init(const OpNode *node, void *state, Status *status);
void structure_state_destroy(void *state);
#define STRUCTURE_STATE OP_STATE(Structure, structure_state_init), .destroy = structure_state_destroy
