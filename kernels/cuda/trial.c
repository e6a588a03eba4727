#include "kernels/cuda/trial.h"

#include <math.h>

#include "kernels/cuda/replay.h"
#include "kernels/cuda/transfer.h"

/* A call on less data than this is repeated within its graph, so that the launch does not hide its time. */
#define SMALL_CALL ((size_t)16 << 20)
#define REPEATS 8
/* No candidate is begun once the timed runs have taken this long. */
#define BUDGET_MS 100
/* The library's order stands unless a later candidate beats it by more than noise. */
#define CLEARLY_FASTER 0.98F
/* Where shapes keep changing, timing them all would cost more than it saves. So past a burst it gets this share of the
 * time, and the other calls take the first candidate that works. */
#define SHARE_DIVISOR 50
#define BURST_US (10 * (int64_t)G_USEC_PER_SEC)

typedef struct Trial {
    GpuContext *context;
    LibraryRoutine *routine;
    GpuCommand *command;
    void *scratch;
    size_t data_size;
    cudaEvent_t start, end;
} Trial;

static void trial_clear(Trial *trial) {
    cudaStreamSynchronize(trial->context->stream);
    if (trial->start)
        cudaEventDestroy(trial->start);
    if (trial->end)
        cudaEventDestroy(trial->end);
    if (trial->scratch)
        cudaFree(trial->scratch);
    g_free(trial->command);
}

static bool has_relu(const LibraryRoutine *routine) {
    return routine->call.kind == GPU_PRODUCT && routine->call.product.relu;
}

static size_t padded(size_t size) {
    return size + -size % WORKSPACE_ALIGNMENT;
}

static int trial_set_up(Trial *trial, Status *status) {
    LibraryRoutine *routine = trial->routine;
    trial->command = g_malloc0(sizeof(GpuCommand) + (routine->n_arrays + 1) * sizeof(GpuWord));
    trial->command->routine = &routine->routine;
    trial->command->n_words = routine->n_arrays + 1;
    char *next = trial->scratch;
    for (size_t i = 0; i < routine->n_arrays; i++) {
        trial->command->words[i].pointer = routine->array_sizes[i] > 0 ? next : NULL;
        next += padded(routine->array_sizes[i]);
    }
    trial->command->words[routine->n_arrays].pointer = next;

    /* All ones are NaN in every type. */
    TRY(CUDA(cudaMemsetAsync, trial->scratch, has_relu(routine) ? 0xff : 0, trial->data_size, trial->context->stream));
    TRY(CUDA(cudaEventCreateWithFlags, &trial->start, cudaEventDefault));
    return CUDA(cudaEventCreateWithFlags, &trial->end, cudaEventDefault);
}

/* cuBLASLt defines its ReLU as max(x, 0) and does not say what becomes of NaN. TensorFlow's keeps it. */
static int check_nan_is_kept(Trial *trial, Status *status) {
    uint16_t bits[2] = {0};
    TRY(transfer_download(trial->context, bits, trial->command->words[2].pointer,
                          dtype_size(trial->routine->call.dtype), status));
    if (bits[0] == 0 && bits[1] == 0)
        return status_set(status, STATUS_UNIMPLEMENTED, "cuBLASLt's ReLU turns NaN into 0");
    return 0;
}

static int run_once(Trial *trial, Status *status) {
    if (trial->routine->routine.launch(trial->context, trial->command, status) < 0)
        return context_judge(trial->context, status);
    return has_relu(trial->routine) ? check_nan_is_kept(trial, status) : context_wait(trial->context, status);
}

static int time_replay(Trial *trial, GpuReplay *replay, float *ret_ms, Status *status) {
    /* The first launch keeps the card busy while the second is on its way. */
    TRY(replay_launch(trial->context, replay, status));
    TRY(CUDA(cudaEventRecord, trial->start, trial->context->stream));
    TRY(replay_launch(trial->context, replay, status));
    TRY(CUDA(cudaEventRecord, trial->end, trial->context->stream));
    TRY(context_wait(trial->context, status));
    return CUDA(cudaEventElapsedTime, ret_ms, trial->start, trial->end);
}

/* As a graph, which is how a steady step runs. */
static int time_candidate(Trial *trial, float *ret_ms, Status *status) {
    const GpuCommand *commands[REPEATS];
    for (size_t i = 0; i < REPEATS; i++)
        commands[i] = trial->command;
    GpuReplay *replay = replay_record(trial->context, commands, trial->data_size < SMALL_CALL ? REPEATS : 1, status);
    if (!replay)
        return -1;
    int result = time_replay(trial, replay, ret_ms, status);
    replay_free(trial->context, replay);
    return result;
}

static int compare_candidates(Trial *trial, bool timed, Status *status) {
    LibraryRoutine *routine = trial->routine;
    STATUS(failure);
    size_t best = SIZE_MAX;
    float best_ms = INFINITY, spent_ms = 0;
    for (size_t i = 0; i < routine->n_candidates && (timed ? spent_ms < BUDGET_MS : best == SIZE_MAX); i++) {
        routine->chosen = i;
        float ms = INFINITY;
        bool works = run_once(trial, &failure) == 0;
        if (works && timed && time_candidate(trial, &ms, &failure) == 0)
            spent_ms += ms;
        if (failure.code == STATUS_INTERNAL)
            return status_copy(status, &failure);
        if (works && (best == SIZE_MAX || ms < best_ms * CLEARLY_FASTER)) {
            best = i;
            best_ms = ms;
        }
    }
    if (best == SIZE_MAX)
        return status_copy(status, &failure);
    routine->chosen = best;
    return 0;
}

static int choose_untried(LibraryRoutine *routine, Status *status) {
    if (has_relu(routine))
        return status_set(status, STATUS_UNIMPLEMENTED, "There is no room to see whether cuBLASLt's ReLU keeps NaN");
    for (size_t i = 1; i < routine->n_candidates; i++)
        if (routine->workspaces[i] < routine->workspaces[routine->chosen])
            routine->chosen = i;
    return 0;
}

int trial_choose(GpuContext *context, LibraryRoutine *routine, size_t room, Status *status) {
    _cleanup_(trial_clear) Trial trial = {context, routine};
    size_t workspace = 0;
    for (size_t i = 0; i < routine->n_arrays; i++)
        trial.data_size += padded(routine->array_sizes[i]);
    for (size_t i = 0; i < routine->n_candidates; i++)
        workspace = MAX(workspace, routine->workspaces[i]);

    size_t size = trial.data_size + workspace;
    cudaError_t error = size > room ? cudaErrorMemoryAllocation : cudaMalloc(&trial.scratch, size);
    if (error == cudaErrorMemoryAllocation)
        return choose_untried(routine, status);
    TRY(cuda_check(error, "cudaMalloc", status));
    TRY(trial_set_up(&trial, status));

    int64_t start = g_get_monotonic_time();
    bool timed = routine->n_candidates > 1 && context->trials_paid_at < start + BURST_US * SHARE_DIVISOR;
    TRY(compare_candidates(&trial, timed, status));
    if (timed)
        context->trials_paid_at =
            MAX(context->trials_paid_at, start) + (g_get_monotonic_time() - start) * SHARE_DIVISOR;
    return 0;
}
