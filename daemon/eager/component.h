/* Another task's share of a function, in the form in which the eager service takes it: as a function of its own. */
#pragma once

#include "daemon/graph/graph.h"
#include "daemon/rpc/peer.h"
#include "proto/eager.pb-c.h"

#define EAGER_METHOD(name) "/tensorflow.eager.EagerService/" name

typedef struct Component {
    Peer *peer; /* The view's. */
    const char *device;
    MessageMemory *memory;
    RegisterFunctionOp *registration;
    /* The positions, among the whole function's, of its inputs and outputs. */
    int32_t *inputs, *outputs;
    size_t n_inputs, n_outputs;
} Component;

/* `part` comes from graph_partition(). The caller releases `memory`, even after a failure. */
int component_export(Component *component, Graph *part, const char *name, Status *status);

static inline const char *component_name(const Component *component) {
    return component->registration->function_def->signature->name;
}
