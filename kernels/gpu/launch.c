#include "kernels/gpu/launch.h"

#include "kernels/gpu/internal.h"
#include "kernels/gpu/transfer.h"

static _Thread_local Status failure;

Status *launch_failure(void) {
    return &failure;
}

void launch_decline(const char *why) {
    if (!failure.code)
        status_format(&failure, STATUS_UNIMPLEMENTED, "A GPU cannot %s", why);
}

void launch_begin(Launch *launch, Gpu *gpu) {
    launch->gpu = gpu;
    launch->n_words = launch->n_staged = launch->n_copies = 0;
    launch->on_host = launch->stand_in = NULL;
}

/* Takes the reference to a tensor that lasts as long as the launch, or NULL after a failure. */
static void add_copy(Launch *launch, Tensor *copy) {
    g_assert(launch->n_copies < STAGED_MAX_COUNT);
    launch->copies[launch->n_copies++] = copy;
    launch_word(launch, (GpuWord){copy ? copy->data : NULL});
}

static Tensor *new_like(const Launch *launch, const Tensor *tensor) {
    return failure.code ? NULL : tensor_new_at(launch->gpu, tensor->dtype, &tensor->shape, &failure);
}

static void read_copy(Launch *launch, const Tensor *tensor) {
    Tensor *copy = new_like(launch, tensor);
    if (copy)
        tensor_write(copy, 0, tensor, &failure);
    add_copy(launch, copy);
}

void launch_bytes(Launch *launch, const void *data, size_t size) {
    if (size > STAGED_MAX_BYTES) {
        int64_t count = (int64_t)size;
        read_copy(launch, &(Tensor){.dtype = DT_UINT8, .count = count, .data = (void *)data, .shape = *SHAPE(count)});
        return;
    }
    g_assert(launch->n_staged < STAGED_MAX_COUNT);
    launch->staged[launch->n_staged++] = (HostInput){launch->n_words, data, size};
    launch_word(launch, (GpuWord){NULL});
}

void launch_read(Launch *launch, const Tensor *tensor) {
    if (!tensor || tensor->gpu == launch->gpu)
        launch_word(launch, (GpuWord){tensor ? tensor->data : NULL});
    else if (tensor->gpu)
        read_copy(launch, tensor);
    else
        launch_bytes(launch, tensor->data, tensor_bytes(tensor));
}

void launch_read_aligned(Launch *launch, const Tensor *tensor) {
    bool misaligned = tensor && tensor->gpu && (uintptr_t)tensor->data % GPU_LIBRARY_ALIGNMENT != 0;
    (misaligned ? read_copy : launch_read)(launch, tensor);
}

void launch_write(Launch *launch, const Tensor *tensor) {
    if (tensor->gpu) {
        g_assert(tensor->gpu == launch->gpu);
        launch_word(launch, (GpuWord){tensor->data});
        return;
    }
    g_assert(!launch->on_host);
    launch->on_host = (Tensor *)tensor;
    add_copy(launch, launch->stand_in = new_like(launch, tensor));
}

static void end(Launch *launch, const char *source, const GpuLibraryCall *library, int64_t blocks) {
    if (blocks > INT32_MAX)
        launch_decline("run so many threads");
    Order order = {source, library, (uint32_t)blocks, launch->n_words, launch->n_staged, launch->words, launch->staged};
    if (!failure.code && gpu_queue_add(launch->gpu, &order, &failure) == 0 && launch->on_host)
        tensor_write(launch->on_host, 0, launch->stand_in, &failure);
    for (int i = 0; i < launch->n_copies; i++)
        tensor_unref(launch->copies[i]);
}

void launch_kernel(Launch *launch, const char *source, int64_t blocks) {
    end(launch, source, NULL, blocks);
}

void launch_library(Launch *launch, const GpuLibraryCall *call) {
    end(launch, NULL, call, 0);
}

void launch_describe(const Launch *launch, GpuLibraryKind kind, DType dtype, GpuLibraryCall *ret) {
    memset(ret, 0, sizeof *ret);
    ret->kind = kind;
    ret->dtype = dtype;
    ret->tf32 = launch->gpu->tf32 && dtype == DT_FLOAT;
}

const char *device_type_name(DType dtype) {
    static const char *const names[DT_COUNT] = {
        [DT_FLOAT] = "float",     [DT_DOUBLE] = "double", [DT_HALF] = "Half",       [DT_BFLOAT16] = "BFloat16",
        [DT_BOOL] = "uint8_t",    [DT_INT8] = "int8_t",   [DT_INT16] = "int16_t",   [DT_INT32] = "int32_t",
        [DT_INT64] = "int64_t",   [DT_UINT8] = "uint8_t", [DT_UINT16] = "uint16_t", [DT_UINT32] = "uint32_t",
        [DT_UINT64] = "uint64_t",
    };
    return names[dtype];
}
