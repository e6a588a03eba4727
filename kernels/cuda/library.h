/* Routines of cuBLASLt and cuDNN. The library names candidate algorithms for a call, and a trial picks one. */
#pragma once

#include "kernels/cuda/context.h"

#define LIBRARY_ARRAYS 8
#define LIBRARY_CANDIDATES 8
/* cuBLASLt asks for this. */
#define WORKSPACE_ALIGNMENT 256

typedef struct LibraryRoutine LibraryRoutine;

typedef struct LibraryKind {
    size_t size; /* Of a struct that begins with a LibraryRoutine. */
    /* Fills in the arrays and the candidates, the most promising first. There may be none. */
    int (*set_up)(GpuContext *context, LibraryRoutine *routine, Status *status);
    /* Runs the chosen candidate. */
    int (*call)(GpuContext *context, LibraryRoutine *routine, void *const *arrays, void *workspace, Status *status);
    /* Also after a failed set_up(). */
    void (*clear)(LibraryRoutine *routine);
} LibraryKind;

struct LibraryRoutine {
    GpuRoutine routine;
    const LibraryKind *kind;
    GpuLibraryCall call;
    size_t workspace_limit;

    size_t n_arrays, array_sizes[LIBRARY_ARRAYS]; /* In bytes; 0 for an array that is absent. */
    size_t n_candidates, workspaces[LIBRARY_CANDIDATES];
    size_t chosen;
};

extern const LibraryKind product_kind, convolution_kind, pooling_kind, normalisation_kind;

GpuRoutine *library_prepare(GpuContext *context, const GpuLibraryCall *call, size_t *ret_workspace, Status *status);

/* 1 or 0, in the type that both libraries want a scaling factor in. */
const void *library_factor(DType dtype, bool one);
