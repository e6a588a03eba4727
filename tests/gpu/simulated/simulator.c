/* Cards, their contexts, and the register of handles. */
#include "tests/gpu/simulated/simulator.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/gpu/simulated/memory.h"

#define NO_CARD (-1)

typedef struct Registration {
    const char *kind;
    int card;
} Registration;

GRecMutex simulator_lock;
static _Thread_local int current = NO_CARD;
static bool has_context[CARDS_MAX];
static GHashTable *handles;

void violation(const char *where, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "simulated GPU: %s: %s\n", where, g_strdup_vprintf(format, arguments));
    va_end(arguments);
    abort();
}

State *simulated_state(void) {
    static State private, *state;
    ENTER();
    if (state)
        return state;
    state = &private;
    const char *path = g_getenv("SIMULATED_GPU_STATE");
    if (path) {
        int fd = open(path, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
        REQUIRE(fd >= 0 && ftruncate(fd, sizeof(State)) == 0, "cannot create %s", path);
        state = mmap(NULL, sizeof(State), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        REQUIRE(state != MAP_FAILED, "cannot map %s", path);
        close(fd);
    }
#define LABEL(name) g_strlcpy(state->name##_label, #name, sizeof state->name##_label);
    STATE_FIELDS(LABEL)
    return state;
}

static int64_t setting(const char *name, int64_t otherwise) {
    const char *text = g_getenv(name);
    return text ? g_ascii_strtoll(text, NULL, 10) : otherwise;
}

static int card_count(void) {
    return MIN(setting("SIMULATED_GPU_CARDS", 1), CARDS_MAX);
}

size_t card_memory(void) {
    return setting("SIMULATED_GPU_MEMORY", 1024) << 20;
}

int current_card(void) {
    REQUIRE(current != NO_CARD && has_context[current], "this thread has not called cudaSetDevice");
    return current;
}

cudaError_t card_error(void) {
    return simulated_state()->fatal >> current_card() & 1 ? cudaErrorIllegalAddress : cudaSuccess;
}

void *handle_new(const char *kind, size_t size, bool bound) {
    if (!handles)
        handles = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    Registration registration = {kind, bound ? current_card() : NO_CARD};
    void *handle = g_rc_box_alloc0(size);
    g_hash_table_insert(handles, handle, g_memdup2(&registration, sizeof registration));
    return handle;
}

bool handle_is_live(const void *handle) {
    return handles && g_hash_table_contains(handles, handle);
}

void *handle_check(const void *handle, const char *kind) {
    const Registration *registration = handles ? g_hash_table_lookup(handles, handle) : NULL;
    REQUIRE(registration && g_str_equal(registration->kind, kind), "%p is no live %s", handle, kind);
    REQUIRE(registration->card == NO_CARD || registration->card == current_card(),
            "a %s of card %d is used while card %d is current", kind, registration->card, current);
    return (void *)handle;
}

void handle_free(void *handle, const char *kind) {
    g_hash_table_remove(handles, handle_check(handle, kind));
    g_rc_box_release(handle);
}

cudaError_t cudaDriverGetVersion(int *driverVersion) {
    *driverVersion = card_count() < 0 ? 0 : CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count) {
    simulated_state();
    *count = MAX(card_count(), 0);
    return card_count() < 0 ? cudaErrorInsufficientDriver : *count == 0 ? cudaErrorNoDevice : cudaSuccess;
}

static bool card_exists(int card) {
    return card >= 0 && card < card_count();
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device) {
    if (!card_exists(device))
        return cudaErrorInvalidDevice;
    *prop = (struct cudaDeviceProp){.name = "Simulated GPU", .major = 9, .totalGlobalMem = card_memory()};
    snprintf(prop->uuid.bytes, sizeof prop->uuid.bytes, "simulated-%u-%c", (uint8_t)setting("SIMULATED_GPU_HOST", 0),
             '0' + device);
    return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attr, int device) {
    struct cudaDeviceProp properties;
    if (cudaGetDeviceProperties(&properties, device) != cudaSuccess)
        return cudaErrorInvalidDevice;
    REQUIRE(attr == cudaDevAttrComputeCapabilityMajor || attr == cudaDevAttrComputeCapabilityMinor, "not simulated");
    *value = attr == cudaDevAttrComputeCapabilityMajor ? properties.major : properties.minor;
    return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char *pciBusId, int len, int device) {
    if (!card_exists(device))
        return cudaErrorInvalidDevice;
    snprintf(pciBusId, len, "0000:%02X:00.0", device + 1);
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
    ENTER();
    if (!card_exists(device))
        return cudaErrorInvalidDevice;
    current = device;
    simulated_state()->contexts += !has_context[device];
    has_context[device] = true;
    return cudaSuccess;
}

cudaError_t cudaGetDevice(int *device) {
    *device = MAX(current, 0);
    return cudaSuccess;
}

cudaError_t cudaDeviceReset(void) {
    ENTER();
    REQUIRE(memory_held(current_card()) == 0, "%zu bytes of card %d have leaked", memory_held(current), current);
    bool last = --simulated_state()->contexts == 0;
    has_context[current] = false;
    if (!handles)
        return cudaSuccess;
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, handles);
    for (Registration *registration; g_hash_table_iter_next(&iterator, NULL, (void **)&registration);)
        REQUIRE(registration->card != current && !last, "a %s has leaked", registration->kind);
    if (last)
        g_clear_pointer(&handles, g_hash_table_unref);
    return cudaSuccess;
}

const char *cudaGetErrorName(cudaError_t error) {
    switch (error) {
    case cudaErrorMemoryAllocation: return "cudaErrorMemoryAllocation";
    case cudaErrorIllegalAddress: return "cudaErrorIllegalAddress";
    case cudaErrorInvalidDevice: return "cudaErrorInvalidDevice";
    default: return "cudaErrorUnknown";
    }
}

const char *cudaGetErrorString(cudaError_t error) {
    return error == cudaErrorMemoryAllocation ? "out of memory" : "a simulated error";
}
