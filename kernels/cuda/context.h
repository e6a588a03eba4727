/* One card's streams and library handles. Every entry point of the module begins with context_enter(), since CUDA's
 * current device belongs to the thread. A process has at most one context on a card. */
#pragma once

#include <cublasLt.h>
#include <cuda_runtime_api.h>
#include <cudnn.h>

#include "kernels/gpu/backend.h"

typedef struct Ring Ring;

struct GpuContext {
    int card, major, minor;
    cudaStream_t stream; /* All commands, in their order. */
    Ring *ring;
    /* These take memory on the card, so each is made when it is first needed. */
    cublasLtHandle_t blas;
    cudnnHandle_t dnn;
    int64_t trials_paid_at; /* The monotonic time by which past trials will have been within their share. */
};

/* The head of each kind of routine. */
struct GpuRoutine {
    int (*launch)(GpuContext *context, const GpuCommand *command, Status *status);
    void (*free)(GpuRoutine *routine);
};

/* The code is RESOURCE_EXHAUSTED or UNIMPLEMENTED, until one of the next two functions has judged the context. */
int cuda_check(cudaError_t error, const char *call, Status *status);
#define CUDA(function, ...) cuda_check(function(__VA_ARGS__), #function, status)

/* Makes the failure INTERNAL. */
int context_lose(Status *status);
/* Makes it INTERNAL if the card has stopped working, which any call may be the first to notice. Waits for the card. */
int context_judge(GpuContext *context, Status *status);

GpuContext *context_open(int card, Status *status);
void context_close(GpuContext *context);
int context_enter(GpuContext *context, Status *status);
int context_wait(GpuContext *context, Status *status);

void *context_allocate(GpuContext *context, size_t size, Status *status);
void context_release(GpuContext *context, void *block);

int context_run(GpuContext *context, const GpuCommand *command, Status *status);
void context_free_routine(GpuContext *context, GpuRoutine *routine);
