#include "kernels/gpu/queue.h"

#include "kernels/gpu/internal.h"
#include "kernels/gpu/pool.h"
#include "kernels/gpu/sources.h"
#include "kernels/io/checksum.h"

#define BATCH_BYTES ((size_t)256 << 10)
#define STAGING_BYTES ((size_t)2 << 20)
/* Each new shape of a product or convolution adds one. */
#define ROUTINES_KEPT 4096

G_STATIC_ASSERT(STAGED_MAX_COUNT *STAGED_MAX_BYTES <= STAGING_BYTES);

/* The key is a kernel's source or the bytes of a library call. */
typedef struct Routine {
    const void *key;
    size_t key_size;
    Gpu *gpu;
    GpuRoutine *made;
    char *refusal; /* Instead of that. */
    size_t workspace;
} Routine;

static guint routine_hash(const void *routine) {
    return checksum_extend(0, ((const Routine *)routine)->key, ((const Routine *)routine)->key_size);
}

static gboolean routine_equal(const void *a, const void *b) {
    const Routine *left = a, *right = b;
    return left->key_size == right->key_size && memcmp(left->key, right->key, left->key_size) == 0;
}

static void routine_free(void *pointer) {
    Routine *routine = pointer;
    if (routine->made)
        routine->gpu->backend->free_routine(routine->gpu->context, routine->made);
    g_free(routine->refusal);
    g_free((void *)routine->key);
    g_free(routine);
}

int gpu_queue_open(Gpu *gpu, Status *status) {
    if (!(gpu->batch.staged_on_card = gpu->backend->allocate(gpu->context, STAGING_BYTES, status)))
        return gpu_failed(gpu, status);
    gpu->batch.commands = g_malloc(BATCH_BYTES);
    gpu->batch.staged = g_malloc0(STAGING_BYTES);
    gpu->routines = g_hash_table_new_full(routine_hash, routine_equal, routine_free, NULL);
    return 0;
}

void gpu_queue_close(Gpu *gpu) {
    replays_clear(gpu);
    g_hash_table_destroy(gpu->routines);
    gpu->backend->release(gpu->context, gpu->batch.staged_on_card);
    g_free(gpu->batch.commands);
    g_free(gpu->batch.staged);
}

static int run_batch(Gpu *gpu, Status *status) {
    Batch *batch = &gpu->batch;
    if (batch->count == 0)
        return 0;
    if ((batch->staged_size > 0 &&
         gpu->backend->upload(gpu->context, batch->staged_on_card, batch->staged, batch->staged_size, status) < 0) ||
        replays_run(gpu, status) < 0) {
        status->code = STATUS_INTERNAL; /* Steps that have ended count on these commands. */
        return gpu_failed(gpu, status);
    }
    batch->size = batch->count = batch->staged_size = 0;
    return 0;
}

int gpu_submit(Gpu *gpu, bool wait, Status *status) {
    REC_LOCKED(&gpu->lock);
    if (!gpu->routines && !gpu->loss)
        return 0;
    TRY(gpu_open(gpu, status));
    TRY(run_batch(gpu, status));
    return wait && gpu->backend->wait(gpu->context, status) < 0 ? gpu_failed(gpu, status) : 0;
}

int gpu_queue_upload(Gpu *gpu, void *to, const void *from, size_t size, Status *status) {
    REC_LOCKED(&gpu->lock);
    TRY(gpu_submit(gpu, false, status));
    return gpu->backend->upload(gpu->context, to, from, size, status) < 0 ? gpu_failed(gpu, status) : 0;
}

int gpu_queue_download(Gpu *gpu, void *to, const void *from, size_t size, Status *status) {
    REC_LOCKED(&gpu->lock);
    TRY(gpu_submit(gpu, false, status));
    return gpu->backend->download(gpu->context, to, from, size, status) < 0 ? gpu_failed(gpu, status) : 0;
}

static const Routine *find_routine(Gpu *gpu, const Order *order, Status *status) {
    Routine wanted = {order->source ?: (const void *)order->library,
                      order->source ? strlen(order->source) : sizeof *order->library, gpu};
    Routine *routine = g_hash_table_lookup(gpu->routines, &wanted);
    if (routine)
        return routine;
    if (g_hash_table_size(gpu->routines) == ROUTINES_KEPT) {
        if (gpu_submit(gpu, true, status) < 0)
            return NULL;
        replays_clear(gpu);
        g_hash_table_remove_all(gpu->routines);
    }
    wanted.made = order->source ? gpu->backend->compile(gpu->context, order->source, gpu_headers, status)
                                : gpu->backend->prepare(gpu->context, order->library, &wanted.workspace, status);
    if (!wanted.made && status->code != STATUS_UNIMPLEMENTED) {
        gpu_failed(gpu, status);
        return NULL;
    }
    if (!wanted.made)
        gpu->on_refused(gpu->index, wanted.refusal = g_strdup(status->message));
    wanted.key = g_memdup2(wanted.key, wanted.key_size);
    g_hash_table_add(gpu->routines, routine = g_memdup2(&wanted, sizeof wanted));
    return routine;
}

static size_t staged_room(const HostInput *staged) {
    return (staged->size + GPU_LIBRARY_ALIGNMENT - 1) & -(size_t)GPU_LIBRARY_ALIGNMENT;
}

static int append(Gpu *gpu, const Order *order, GpuRoutine *routine, void *workspace, Status *status) {
    Batch *batch = &gpu->batch;
    size_t n_words = order->n_words + (order->library != NULL), to_stage = 0;
    for (int i = 0; i < order->n_staged; i++)
        to_stage += staged_room(&order->staged[i]);
    if (batch->count == BATCH_MAX_COMMANDS || batch->size + command_size(n_words) > BATCH_BYTES ||
        batch->staged_size + to_stage > STAGING_BYTES)
        TRY(run_batch(gpu, status));

    GpuCommand *command = (GpuCommand *)(batch->commands + batch->size);
    *command = (GpuCommand){routine, order->blocks, (uint32_t)n_words};
    memcpy(command->words, order->words, order->n_words * sizeof(GpuWord));
    if (order->library)
        command->words[order->n_words].pointer = workspace;
    for (const HostInput *staged = order->staged; staged < order->staged + order->n_staged; staged++) {
        memcpy(batch->staged + batch->staged_size, staged->data, staged->size);
        command->words[staged->word].pointer = batch->staged_on_card + batch->staged_size;
        batch->staged_size += staged_room(staged);
    }
    batch->size += command_size(n_words);
    batch->count++;
    return 0;
}

int gpu_queue_add(Gpu *gpu, const Order *order, Status *status) {
    REC_LOCKED(&gpu->lock);
    TRY(gpu_open(gpu, status));
    const Routine *routine = find_routine(gpu, order, status);
    if (routine && routine->refusal)
        return status_set(status, STATUS_UNIMPLEMENTED, "%s", routine->refusal);
    void *workspace = NULL;
    if (!routine || (routine->workspace > 0 && !(workspace = gpu_alloc(gpu, routine->workspace, status))))
        return -1;
    int result = append(gpu, order, routine->made, workspace, status);
    if (workspace)
        gpu_free(gpu, workspace, routine->workspace);
    return result;
}
