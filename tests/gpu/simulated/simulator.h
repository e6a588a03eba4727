/* Stand-ins for the CUDA libraries, under the real module, for tests on a host without a card.
 *
 * A call that NVIDIA's documentation forbids aborts the process. Work on a stream is done only when something waits
 * for it. The host cannot touch a card's memory, except while such work is being done. One lock covers everything.
 *
 *   SIMULATED_GPU_CARDS   how many: 1 by default, and -1 for a host without a driver
 *   SIMULATED_GPU_HOST    a number; processes with the same one see the same UUIDs
 *   SIMULATED_GPU_MEMORY  of each, in MiB: 1024 by default
 *   SIMULATED_GPU_CACHE   a directory for compiled kernels; required
 *   SIMULATED_GPU_NVRTC   if set, the real NVRTC must accept each kernel too
 *   SIMULATED_GPU_STATE   a file that maps the State below; see state.py */
#pragma once

#include <cuda_runtime_api.h>

#include "common/macros.h"

#define CARDS_MAX 8

#define STATE_FIELDS(X) \
    /* A test sets these. */ \
    X(fatal)          /* A bit for each card whose context is ruined. */ \
    X(candidates)     /* The libraries offer several algorithms, of which one fails and one is slow. */ \
    X(relu_drops_nan) /* In cuBLASLt's epilogue. */ \
    X(nccl_refuses)   /* To set a communicator up. */ \
    X(nccl_stalls)    /* Collectives are launched, and get no further. */ \
    X(nccl_breaks)    /* They report an error. */ \
    /* And reads these, which are sums over the cards. Trials of algorithms count too. */ \
    X(contexts) \
    X(bytes_held) \
    X(allocations) \
    X(kernels_loaded) \
    X(kernels_launched) /* This and the next leave out what a graph launches. */ \
    X(library_calls) \
    X(slow_calls) \
    X(graphs_recorded) \
    X(graphs_launched) \
    X(bytes_uploaded) \
    X(bytes_overlapped) /* Uploaded while commands were pending on another stream. */ \
    X(bytes_downloaded) \
    X(nccl_communicators) \
    X(nccl_launches) \
    X(nccl_operations) /* That have ended. */ \
    X(nccl_exposed)    /* It would have had a status port, or sockets beyond loopback. */ \
    X(waits)

#define STATE_FIELD(name) \
    char name##_label[24]; \
    int64_t name;
typedef struct State {
    STATE_FIELDS(STATE_FIELD)
} State;

State *simulated_state(void);

G_GNUC_NORETURN void violation(const char *where, const char *format, ...) _printf_(2, 3);
#define REQUIRE(condition, ...) ((condition) ? (void)0 : violation(__func__, __VA_ARGS__))

extern GRecMutex simulator_lock;
/* Opens each stand-in. */
#define ENTER() REC_LOCKED(&simulator_lock)

/* The thread must have chosen one. */
int current_card(void);
size_t card_memory(void);
/* Of the current card. */
cudaError_t card_error(void);
#define FAIL_IF_RUINED(error) \
    do { \
        if (card_error() != cudaSuccess) \
            return error; \
    } while (0)

/* Every handle is registered with its kind, a string. One that is bound may be used only with its card current. */
void *handle_new(const char *kind, size_t size, bool bound);
void *handle_check(const void *handle, const char *kind);
/* The memory lasts while others hold it by g_rc_box_acquire(). */
void handle_free(void *handle, const char *kind);
bool handle_is_live(const void *handle);
