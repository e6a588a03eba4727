/* The op table. All that flowd knows about an op is one row, in an OP_TABLE beside its kernel:
 *
 *     OP_TABLE(
 *         {"MatMul", "a: T, b: T -> product: T", "transpose_a: bool = false; transpose_b: bool = false",
 *          .types = TYPES_FLOAT, OP_STATE(MatMul, matmul_init), .cpu = matmul_cpu},
 *     );
 *
 * An argument is `name: TYPE`, where TYPE is an element type, a type attribute, `N * TYPE`, `ref TYPE`, or `Tlist[]`
 * for a list(type) attribute. Attributes that the arguments mention need declaring only to give a default or the kind
 * `index`. Kinds: bool, int, float, string, type, index (a type that must be int32 or int64), shape, tensor, func and
 * list(KIND). Defaults: true, 1, 0.5, 'NHWC', int32, [1, 1], and ? for a shape of unknown rank. A tensor's is a
 * list, and stands for a uint8 vector.
 *
 * Names and defaults must equal TensorFlow's, since clients omit defaults and refer to function outputs by name. */
#pragma once

#include "common/dtype.h"
#include "common/status.h"
#include "proto/graph.pb-c.h"

typedef struct Call Call;
typedef struct OpNode OpNode;

typedef enum OpFlags {
    /* Never folded or merged, and one kernel serves all plans of a session. */
    OP_STATEFUL = 1 << 0,
    /* Changes a variable. It runs after the reads that the graph leaves unordered, so they see the old value and the
     * update needs no copy. */
    OP_WRITES = 1 << 1,
    /* May return CALL_PARKED. */
    OP_BLOCKS = 1 << 2,
    /* Its only output is its only input. */
    OP_IDENTITY = 1 << 3,
    /* If input 0 comes from a ref variable, the kernel gets the DT_REF tensor and not the variable's value. */
    OP_READS_REF = 1 << 4,
    /* May take long however small its inputs are, as a file op does. It never runs on the thread that serves RPCs. */
    OP_SLOW = 1 << 5,
    /* Its `init` gets the node's `library`, for function_new(). */
    OP_CALLS = 1 << 12,
} OpFlags;

/* What the kernel can do with a GPU; see kernels/gpu/call.h. Integers are always on the host. */
typedef enum GpuUse {
    GPU_NEVER,       /* All its inputs are brought to the host. */
    GPU_PASSES,      /* It reads no floats or bools, so they stay where they are. */
    GPU_COMPUTES,    /* Placed on a GPU, it gets them there, and call->gpu is set. */
    GPU_ELEMENTWISE, /* Likewise, but scalars may stay on the host. With nothing else it runs there. */
    GPU_CREATES,     /* Placed on a GPU, it reads its inputs on the host and makes its outputs on the card. */
} GpuUse;

typedef struct Op {
    const char *name;
    const char *arguments;
    const char *attrs;
    DTypeSet types; /* What the attribute T, or else dtype, may be. 0 allows every type. */
    OpFlags flags;
    const void *variant; /* Tells apart the rows that share a kernel. */

    /* A kernel's state starts zeroed, and `destroy` runs even if `init` fails. Attributes can be read only in `init`.
     * Concurrent steps share the state, so whatever changes afterwards needs a lock. */
    size_t state_size;
    int (*init)(const OpNode *node, void *state, Status *status);
    void (*destroy)(void *state);

    int (*cpu)(Call *call); /* With `gpu`, also the host's side of the work on a card. */
    GpuUse gpu;
} Op;

#define OP_STATE(type, function) .state_size = sizeof(type), .init = (function)

/* At most one in a file. */
#define OP_TABLE(...) \
    static const Op op_rows[] = {__VA_ARGS__}; \
    __attribute__((constructor)) static void register_op_rows(void) { \
        op_register(op_rows, G_N_ELEMENTS(op_rows)); \
    } \
    struct RequireSemicolon

void op_register(const Op *rows, size_t count);
/* NULL if flowd has no such op. */
const Op *op_find(const char *name);
/* The row's signature, parsed at first use. It lives as long as the process. */
const OpDef *op_signature(const Op *op);
/* Every row, sorted by name. */
GPtrArray *op_list(void);
