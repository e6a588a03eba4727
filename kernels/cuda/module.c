/* flowd-cuda.so: the cards of this host, and the table that flowd calls. It links the CUDA runtime and not the driver,
 * so that it loads, and can say what is missing, on a host without one. */
#include <string.h>

#include "kernels/cuda/clique.h"
#include "kernels/cuda/compile.h"
#include "kernels/cuda/library.h"
#include "kernels/cuda/replay.h"
#include "kernels/cuda/transfer.h"

static int count_cards(Status *status) {
    int count = 0, driver = 0;
    cudaError_t error = cudaGetDeviceCount(&count);
    if (error == cudaSuccess && count > 0)
        return count;

    cudaDriverGetVersion(&driver);
    if (driver == 0)
        return status_set(status, STATUS_UNAVAILABLE, "No NVIDIA driver is installed: libcuda.so.1 cannot be loaded");
    if (error == cudaErrorInsufficientDriver)
        return status_set(status, STATUS_UNAVAILABLE, "The NVIDIA driver is for CUDA %d.%d, and flowd was built for %d",
                          driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
    if (error == cudaSuccess || error == cudaErrorNoDevice)
        return status_set(status, STATUS_UNAVAILABLE,
                          "The NVIDIA driver finds no card; see CUDA_VISIBLE_DEVICES and access to /dev/nvidia*");
    return status_set(status, STATUS_UNAVAILABLE, "The NVIDIA driver cannot be used: %s (%s)",
                      cudaGetErrorString(error), cudaGetErrorName(error));
}

static int describe_card(int card, GpuCard *ret, Status *status) {
    struct cudaDeviceProp properties;
    GpuCard described = {0};
    if (CUDA(cudaGetDeviceProperties, &properties, card) < 0 ||
        CUDA(cudaDeviceGetPCIBusId, described.bus_id, sizeof described.bus_id, card) < 0) {
        status->code = STATUS_UNAVAILABLE;
        return -1;
    }
    g_strlcpy(described.model, properties.name, sizeof described.model);
    memcpy(described.uuid, properties.uuid.bytes, sizeof described.uuid);
    described.major = properties.major;
    described.minor = properties.minor;
    described.memory = properties.totalGlobalMem;
    *ret = described;
    return 0;
}

__attribute__((visibility("default"))) const GpuBackend flowd_gpu_backend = {
    .version = PACKAGE_VERSION,
    .count = count_cards,
    .describe = describe_card,
    .open = context_open,
    .close = context_close,
    .allocate = context_allocate,
    .release = context_release,
    .upload = transfer_upload,
    .download = transfer_download,
    .wait = context_wait,
    .compile = compile_kernel,
    .prepare = library_prepare,
    .free_routine = context_free_routine,
    .run = context_run,
    .record = replay_record,
    .replay = replay_launch,
    .free_replay = replay_free,
    .name_clique = clique_name,
    .open_clique = clique_open,
    .start_collective = clique_start,
    .poll_clique = clique_poll,
    .close_clique = clique_close,
};
