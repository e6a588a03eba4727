/* Loading and launching kernels. */
#include <dlfcn.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/gpu/simulated/grid.h"
#include "tests/gpu/simulated/memory.h"
#include "tests/gpu/simulated/streams.h"

#define LIBRARY "library of kernels"
#define ARGUMENTS_MAX 32764

/* It stands for its one kernel too. */
struct CUlib_st {
    void *object;
    KernelEntry *entry;
    const char *path;
};

typedef struct Launch {
    Work work;
    KernelAxes grid_size, block_size;
    void *words[];
} Launch;

cudaError_t cudaLibraryLoadData(cudaLibrary_t *library, const void *code, enum cudaJitOption *jitOptions,
                                void **jitOptionsValues, unsigned int numJitOptions,
                                enum cudaLibraryOption *libraryOptions, void **libraryOptionValues,
                                unsigned int numLibraryOptions) {
    ENTER();
    FAIL_IF_RUINED(card_error());
    void *object = dlopen(code, RTLD_NOW | RTLD_LOCAL);
    REQUIRE(object, "%s", dlerror());
    *library = handle_new(LIBRARY, sizeof **library, true);
    **library = (struct CUlib_st){object, dlsym(object, "simulated_entry"), g_intern_string(code)};
    REQUIRE((*library)->entry->arguments_size <= ARGUMENTS_MAX, "%s has too many arguments", (*library)->path);
    simulated_state()->kernels_loaded++;
    return cudaSuccess;
}

cudaError_t cudaLibraryUnload(cudaLibrary_t library) {
    ENTER();
    handle_check(library, LIBRARY);
    dlclose(library->object);
    handle_free(library, LIBRARY);
    return card_error();
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t *pKernel, cudaLibrary_t library, const char *name) {
    ENTER();
    *pKernel = handle_check(library, LIBRARY);
    return g_str_equal(name, "kernel") ? card_error() : cudaErrorSymbolNotFound;
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attr, const void *func) {
    ENTER();
    handle_check(func, LIBRARY);
    *attr = (struct cudaFuncAttributes){.maxThreadsPerBlock = GRID_THREADS_MAX};
    return card_error();
}

static void run_launch(const Work *work) {
    const Launch *launch = container_of(work, Launch, work);
    KernelEntry *entry = ((cudaLibrary_t)work->owner)->entry;
    entry->grid_size = launch->grid_size;
    entry->block_size = launch->block_size;
    grid_run(entry, launch->words, work->name);
}

/* Sizes and offsets are smaller than any such address, and other numbers are most unlikely to be one. */
static bool is_host_address(void *word) {
    uintptr_t address = (uintptr_t)word;
    return address >> 44 != 0 && address >> 48 == 0 && msync((char *)word - address % getpagesize(), 1, MS_ASYNC) == 0;
}

cudaError_t cudaLaunchKernel(const void *func, dim3 gridDim, dim3 blockDim, void **args, size_t sharedMem,
                             cudaStream_t stream) {
    ENTER();
    FAIL_IF_RUINED(card_error());
    cudaLibrary_t library = handle_check(func, LIBRARY);
    REQUIRE(gridDim.x >= 1 && gridDim.x <= INT32_MAX && blockDim.x >= 1 && blockDim.x <= GRID_THREADS_MAX,
            "%u blocks of %u threads", gridDim.x, blockDim.x);
    REQUIRE(gridDim.y == 1 && gridDim.z == 1 && blockDim.y == 1 && blockDim.z == 1 && sharedMem == 0, "not simulated");

    size_t size = library->entry->arguments_size;
    Launch *launch = work_new(sizeof(Launch) + size, library->path, run_launch);
    work_set_owner(&launch->work, library);
    launch->grid_size = (KernelAxes){gridDim.x, 1, 1};
    launch->block_size = (KernelAxes){blockDim.x, 1, 1};
    memcpy(launch->words, args[0], size);
    for (size_t i = 0; i < size / sizeof(void *); i++) {
        if (memory_is_on_card(launch->words[i]))
            work_use(&launch->work, launch->words[i], 0, 1);
        else
            REQUIRE(!is_host_address(launch->words[i]), "word %zu of %s points to the host", i, library->path);
    }
    stream_add(stream, &launch->work, &simulated_state()->kernels_launched);
    return cudaSuccess;
}
