/* What flowd asks of a module that drives graphics cards. No type of CUDA's crosses this line, and the module knows
 * nothing of tensors or ops.
 *
 * A context does its work in the order of the calls, and may still be at it when a call has returned. One thread at a
 * time uses a context, but not always the same one. A failure with the code INTERNAL means that the context is lost:
 * from then on it gets only the calls that free things. After any other failure it is as it was. */
#pragma once

#include "common/dtype.h"
#include "common/status.h"

/* The module exports a GpuBackend of this name. */
#define GPU_BACKEND_SYMBOL "flowd_gpu_backend"

/* Every kernel runs in one-dimensional blocks of this many threads. */
#define GPU_BLOCK_THREADS 256
/* Of the pointers that a library routine gets. */
#define GPU_LIBRARY_ALIGNMENT 16
#define GPU_SPATIAL_AXES 3

typedef struct GpuContext GpuContext;
typedef struct GpuRoutine GpuRoutine;
typedef struct GpuReplay GpuReplay;
typedef struct GpuClique GpuClique;

typedef struct GpuCard {
    char model[256];
    char bus_id[32];
    uint8_t uuid[16];
    int major, minor; /* The compute capability. */
    size_t memory;
} GpuCard;

typedef struct GpuHeader {
    const char *name, *text;
} GpuHeader;

/* The descriptions below are zeroed before they are filled in, and are compared as bytes. Their type is float, double,
 * half or bfloat16, and sums are at least float. Arrays are dense and row-major, images have their channels last, no
 * size is 0, and every size and each array of a convolution, pooling or normalisation has fewer than 2^31 elements. */

/* c[m, n] = a[m, k] b[k, n], for each of a batch. Words: a, b, c, bias. */
typedef struct GpuProduct {
    int64_t m, n, k, batch;
    bool transpose_a, transpose_b; /* The operand is stored as its transpose. */
    bool shared_a, shared_b;       /* One matrix serves the whole batch. */
    bool accumulate;               /* Add to c. */
    bool bias;                     /* Add a vector of n to each row. Never with a batch or with double. */
    bool relu;                     /* Only with a bias. */
} GpuProduct;

/* A two-dimensional window starts with an axis whose sizes are 1. */
typedef struct GpuWindowAxis {
    int64_t in, out, size, stride, dilation, padding;
} GpuWindowAxis;

typedef enum GpuConvResult { GPU_CONV_INPUT, GPU_CONV_FILTER, GPU_CONV_OUTPUT } GpuConvResult;

/* Cross-correlation, or one of its gradients, with the same padding on both sides. The filter is stored as
 * [out_channels][taps][channels / groups]. Words: input, filter, output, of which `result` is overwritten. */
typedef struct GpuConvolution {
    int64_t batch, channels, out_channels, groups;
    GpuWindowAxis axes[GPU_SPATIAL_AXES];
    GpuConvResult result;
} GpuConvolution;

/* The padding is that in front; `out` may need one more behind. Padding counts in no average, and a maximum passes over
 * NaN, as in TensorFlow. Words: images, pooled; or for the gradient images, pooled, pooled's gradient, images'
 * gradient. The gradient of an average gets arrays of the right sizes as its first two, whose values mean nothing. */
typedef struct GpuPooling {
    int64_t batch, channels;
    GpuWindowAxis axes[GPU_SPATIAL_AXES];
    bool average, gradient;
} GpuPooling;

/* Batch normalisation by the batch's own statistics, of [samples][channels] with at least two samples. The vectors are
 * float, and the data is not double. `inverse` is 1 / sqrt(biased variance + epsilon).
 * Words: x, scale, offset, and the results y, mean, inverse;
 * or for the gradient x, scale, mean, inverse, dy, and the results dx, dscale, doffset. */
typedef struct GpuNormalisation {
    int64_t samples, channels;
    float epsilon;
    bool gradient;
} GpuNormalisation;

typedef enum GpuLibraryKind { GPU_PRODUCT, GPU_CONVOLUTION, GPU_POOLING, GPU_NORMALISATION } GpuLibraryKind;

typedef struct GpuLibraryCall {
    GpuLibraryKind kind;
    DType dtype;
    bool tf32; /* Products of floats may round their operands to 10 bits of mantissa. */
    union {
        GpuProduct product;
        GpuConvolution convolution;
        GpuPooling pooling;
        GpuNormalisation normalisation;
    };
} GpuLibraryCall;

typedef union GpuWord {
    void *pointer;
    int64_t integer;
    double real;
} GpuWord;

/* A kernel's only parameter is a struct of the words, passed by value. A library routine gets its arrays, and then one
 * more word for its workspace, which like a missing bias may be NULL. No result overlaps another of its arrays. */
typedef struct GpuCommand {
    GpuRoutine *routine;
    uint32_t blocks; /* Of a kernel; in [1, 2^31). */
    uint32_t n_words;
    GpuWord words[];
} GpuCommand;

typedef struct GpuCliqueId {
    uint8_t bytes[128];
} GpuCliqueId;

typedef enum GpuCliqueState { GPU_CLIQUE_STARTING, GPU_CLIQUE_RUNNING, GPU_CLIQUE_IDLE } GpuCliqueState;

typedef enum GpuCollectiveKind { GPU_ALL_REDUCE, GPU_REDUCE_SCATTER, GPU_ALL_GATHER, GPU_BROADCAST } GpuCollectiveKind;
typedef enum GpuMerge { GPU_SUM, GPU_MULTIPLY, GPU_MEAN } GpuMerge;

typedef struct GpuCollective {
    GpuCollectiveKind kind;
    DType dtype; /* A floating-point type, or bool if nothing is merged. */
    GpuMerge merge;
    int source;   /* The rank that broadcasts. The others have no input. */
    size_t count; /* The elements of one rank's input or output, whichever has fewer; not 0. */
} GpuCollective;

/* They may be the same if their sizes are. */
typedef struct GpuBuffers {
    const void *input;
    void *output;
} GpuBuffers;

typedef struct GpuBackend {
    const char *version; /* PACKAGE_VERSION, which must be the daemon's. */

    /* These two take no memory on any card. Without a driver or a card the first fails, and says which. */
    int (*count)(Status *status);
    int (*describe)(int card, GpuCard *ret, Status *status);

    GpuContext *(*open)(int card, Status *status);
    /* All that the context made has been freed. */
    void (*close)(GpuContext *context);

    /* Aligned to 256 bytes. A full card is RESOURCE_EXHAUSTED. */
    void *(*allocate)(GpuContext *context, size_t size, Status *status);
    /* This and the two other functions that free are called only after wait(). */
    void (*release)(GpuContext *context, void *block);

    /* The host's side is ordinary memory, which is the caller's again on return. An upload need not have arrived by
     * then, and may travel while earlier commands run. */
    int (*upload)(GpuContext *context, void *to, const void *from, size_t size, Status *status);
    int (*download)(GpuContext *context, void *to, const void *from, size_t size, Status *status);
    int (*wait)(GpuContext *context, Status *status);

    /* The source is CUDA C++17 that defines `extern "C" __global__ void kernel(Arguments)`. Functions without a
     * qualifier are __device__. All that it includes is in `headers`, which end with a NULL name and never change. */
    GpuRoutine *(*compile)(GpuContext *context, const char *source, const GpuHeader *headers, Status *status);
    /* What the library cannot do is UNIMPLEMENTED, and is found here and not by run(). */
    GpuRoutine *(*prepare)(GpuContext *context, const GpuLibraryCall *call, size_t *ret_workspace, Status *status);
    void (*free_routine)(GpuContext *context, GpuRoutine *routine);
    /* Any failure loses the context. */
    int (*run)(GpuContext *context, const GpuCommand *command, Status *status);

    /* Records the commands, each of which has been run before, without running them. UNIMPLEMENTED if it cannot. */
    GpuReplay *(*record)(GpuContext *context, const GpuCommand *const *commands, size_t count, Status *status);
    int (*replay)(GpuContext *context, GpuReplay *replay, Status *status);
    void (*free_replay)(GpuContext *context, GpuReplay *replay);

    /* A clique is `size` ranks on different cards, of which this process has `count` in a row. One thread at a time
     * uses any of the process's cliques, and gives work to one only while all are idle. All ranks must start the same
     * collectives, in one order over all cliques. Only start_collective() counts as a use of the contexts, and nothing
     * waits for another process. No failure is INTERNAL, and after one the clique can only be closed. */
    int (*name_clique)(GpuCliqueId *ret, Status *status);
    GpuClique *(*open_clique)(const GpuCliqueId *id, int size, int first_rank, GpuContext *const *contexts, int count,
                              Status *status);
    /* It comes after the contexts' commands so far, and later ones do not wait for it. */
    int (*start_collective)(GpuClique *clique, const GpuCollective *collective, const GpuBuffers *buffers,
                            Status *status);
    /* Returns a GpuCliqueState. */
    int (*poll_clique)(GpuClique *clique, Status *status);
    /* At any time. If a collective is under way, other ranks may see it end without a failure, but with wrong values.
     */
    void (*close_clique)(GpuClique *clique);
} GpuBackend;
