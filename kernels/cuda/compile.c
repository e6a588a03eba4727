#include "kernels/cuda/compile.h"

#include <nvrtc.h>

typedef struct Kernel {
    GpuRoutine routine;
    cudaLibrary_t library;
    cudaKernel_t function;
} Kernel;

static int nvrtc_check(nvrtcResult result, const char *call, Status *status) {
    if (result == NVRTC_SUCCESS)
        return 0;
    return status_set(status, result == NVRTC_ERROR_OUT_OF_MEMORY ? STATUS_RESOURCE_EXHAUSTED : STATUS_UNIMPLEMENTED,
                      "%s: %s", call, nvrtcGetErrorString(result));
}
#define NVRTC(function, ...) nvrtc_check(function(__VA_ARGS__), #function, status)

static int create_program(const char *source, const GpuHeader *headers, nvrtcProgram *ret, Status *status) {
    int count = 0;
    while (headers[count].name)
        count++;
    g_autofree const char **names = g_new(const char *, count);
    g_autofree const char **texts = g_new(const char *, count);
    for (int i = 0; i < count; i++) {
        names[i] = headers[i].name;
        texts[i] = headers[i].text;
    }
    return NVRTC(nvrtcCreateProgram, ret, source, "kernel.cu", count, texts, names);
}

static int build(nvrtcProgram program, int major, int minor, GBytes **ret, Status *status) {
    g_autofree char *architecture = g_strdup_printf("--gpu-architecture=sm_%d%d", major, minor);
    /* By default division and square roots are exact, and subnormal numbers are kept. */
    const char *options[] = {architecture, "--std=c++17", "--device-as-default-execution-space", "--minimal"};
    size_t size;
    if (NVRTC(nvrtcCompileProgram, program, G_N_ELEMENTS(options), options) < 0) {
        TRY(NVRTC(nvrtcGetProgramLogSize, program, &size));
        g_autofree char *log = g_malloc0(size + 1);
        TRY(NVRTC(nvrtcGetProgramLog, program, log));
        return status_set(status, status->code, "%s: %s", status->message, g_strchomp(log));
    }

    TRY(NVRTC(nvrtcGetCUBINSize, program, &size));
    g_autofree char *cubin = g_malloc(size);
    TRY(NVRTC(nvrtcGetCUBIN, program, cubin));
    *ret = g_bytes_new_take(g_steal_pointer(&cubin), size);
    return 0;
}

GBytes *compile_to_cubin(const char *source, const GpuHeader *headers, int major, int minor, Status *status) {
    nvrtcProgram program;
    if (create_program(source, headers, &program, status) < 0)
        return NULL;
    GBytes *cubin = NULL;
    build(program, major, minor, &cubin, status);
    nvrtcDestroyProgram(&program);
    return cubin;
}

static int kernel_launch(GpuContext *context, const GpuCommand *command, Status *status) {
    Kernel *kernel = container_of(command->routine, Kernel, routine);
    void *parameters[] = {(void *)command->words};
    dim3 grid = {command->blocks, 1, 1}, block = {GPU_BLOCK_THREADS, 1, 1};
    return CUDA(cudaLaunchKernel, kernel->function, grid, block, parameters, 0, context->stream);
}

static void kernel_free(GpuRoutine *routine) {
    Kernel *kernel = container_of(routine, Kernel, routine);
    if (kernel->library)
        cudaLibraryUnload(kernel->library);
    g_free(kernel);
}

static int kernel_load(Kernel *kernel, GBytes *cubin, Status *status) {
    TRY(CUDA(cudaLibraryLoadData, &kernel->library, g_bytes_get_data(cubin, NULL), NULL, NULL, 0, NULL, NULL, 0));
    TRY(CUDA(cudaLibraryGetKernel, &kernel->function, kernel->library, "kernel"));
    /* CUDA loads code lazily. This brings it onto the card now, while a full card is still an ordinary failure. */
    struct cudaFuncAttributes attributes;
    TRY(CUDA(cudaFuncGetAttributes, &attributes, kernel->function));
    if (attributes.maxThreadsPerBlock < GPU_BLOCK_THREADS)
        return status_set(status, STATUS_UNIMPLEMENTED, "The kernel can have only %d threads in a block",
                          attributes.maxThreadsPerBlock);
    return 0;
}

GpuRoutine *compile_kernel(GpuContext *context, const char *source, const GpuHeader *headers, Status *status) {
    if (context_enter(context, status) < 0)
        return NULL;
    g_autoptr(GBytes) cubin = compile_to_cubin(source, headers, context->major, context->minor, status);
    if (!cubin)
        return NULL;

    Kernel *kernel = g_new0(Kernel, 1);
    kernel->routine = (GpuRoutine){kernel_launch, kernel_free};
    if (kernel_load(kernel, cubin, status) < 0) {
        context_judge(context, status);
        kernel_free(&kernel->routine);
        return NULL;
    }
    return &kernel->routine;
}
