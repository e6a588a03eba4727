/* The signatures of a session that was made from a SavedModel. */
#pragma once

#include "ctl/array.h"
#include "ctl/session.h"

/* One tensor of a signature. A sparse or composite argument has several, named as in `ids.values` and `words.0`. */
typedef struct Port {
    const char *name, *tensor;
    DType dtype;
    const TensorShapeProto *shape; /* NULL if unknown. */
    TensorProto *fallback;         /* The default of an input, or NULL. */
} Port;

/* Sorted by name. */
typedef struct Ports {
    Port *items;
    size_t count;
} Ports;

typedef struct Signature {
    const char *name;
    Ports inputs, outputs;
    NamedTensorProto **assets;
    size_t n_assets;
} Signature;

int signature_get(const Invocation *invocation, const char *handle, const char *name, Signature *ret, Status *status);
const Port *signature_find(const Signature *signature, bool is_input, const char *name, Status *status);
/* Checks the type and the shape. */
int port_accepts(const Port *port, const Array *array, Status *status);
/* Feeds the defaults and the assets' paths that the request lacks; it must have room for them. Adds the names of the
 * inputs that are still not fed to `missing`. */
int signature_complete_feeds(const Signature *signature, RunStepRequest *request, GString *missing, Arena *arena,
                             Status *status);
