/* One use of an op: a signature with values for its attributes. */
#pragma once

#include "common/arena.h"
#include "kernels/op.h"
#include "kernels/shape.h"

/* The most inputs or outputs of one node. */
#define OP_NODE_MAX_ARITY (1 << 20)

typedef struct Fusion Fusion;
typedef struct Library Library;

/* A card, and the most of its memory that flowd may hold for a session's sake. Zero for any other device. */
typedef struct GpuShare {
    struct Gpu *gpu;
    size_t limit;
} GpuShare;

struct OpNode {
    const char *name;
    const char *op_name;
    const char *device;
    size_t n_attrs;
    Attr **attrs;

    /* Set by op_node_bind(). */
    const Op *op; /* NULL for a call of a function. */
    const OpDef *signature;
    int n_inputs, n_outputs;
    DType *input_types, *output_types; /* With DT_REF_OFFSET added for refs. */

    /* For an OP_CALLS kernel: an Object with the graph's functions. Whoever holds it may keep the attributes.
     */
    Library *library;
    const Fusion *fusion;  /* For a node that stands for several; see kernels/fused/fusion.h. */
    const GpuShare *share; /* NULL unless the device is a GPU of this process. */
};

/* Checks the attributes against the signature and works out the input and output types. */
int op_node_bind(OpNode *node, const OpDef *signature, Arena *arena, Status *status);
/* Checks that there is a kernel for the node's op and types. */
int op_node_check_kernel(const OpNode *node, Status *status);
/* How many tensors one argument of a bound node's signature stands for. */
int64_t op_node_argument_size(const OpNode *node, const ArgDef *argument);

/* The node's own value, or the default, or NULL. */
const AttrValue *attr_find(const OpNode *node, const char *name);

/* For an init function that serves several rows. A node may carry any attribute, so attr_find() cannot tell. */
bool attr_declared(const OpNode *node, const char *name);

/* These read attributes that the signature declares, which binding has shown to be there and of the right kind. */
bool attr_bool(const OpNode *node, const char *name);
int64_t attr_int(const OpNode *node, const char *name);
float attr_float(const OpNode *node, const char *name);
DType attr_type(const OpNode *node, const char *name);
const AttrList *attr_list(const OpNode *node, const char *name);
/* A copy, to release with g_free(). */
char *attr_string(const OpNode *node, const char *name);
/* The position of the value among `choices`, which are separated by '|'. */
int attr_choice(const OpNode *node, const char *name, const char *choices, Status *status);
/* The result may be partly known. */
int attr_shape(const OpNode *node, const char *name, Shape *ret, Status *status);
