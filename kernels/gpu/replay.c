/* A batch that comes a second time is recorded, and from then on launched as one graph. The kernels' host side runs in
 * every step, and a recording is used only if the commands are the same to the byte, addresses included. So nothing has
 * to know whether a step is steady. */
#include "kernels/gpu/internal.h"
#include "kernels/io/checksum.h"

/* Launching fewer one by one is as quick. */
#define FEWEST_COMMANDS 3

static void forget(Gpu *gpu, Replay *replay) {
    if (replay->recording)
        gpu->backend->free_replay(gpu->context, replay->recording);
    g_bytes_unref(replay->commands);
    *replay = (Replay){0};
}

void replays_clear(Gpu *gpu) {
    for (int i = 0; i < REPLAYS_KEPT; i++)
        forget(gpu, &gpu->replays.kept[i]);
    memset(gpu->replays.seen, 0, sizeof gpu->replays.seen);
}

static void list_commands(const Batch *batch, const GpuCommand **commands) {
    const char *next = batch->commands;
    for (size_t i = 0; i < batch->count; next += command_size(commands[i++]->n_words))
        commands[i] = (const GpuCommand *)next;
}

static Replay *find(Gpu *gpu, uint32_t hash) {
    const Batch *batch = &gpu->batch;
    for (Replay *replay = gpu->replays.kept; replay < gpu->replays.kept + REPLAYS_KEPT; replay++)
        if (replay->hash == hash && replay->commands && g_bytes_get_size(replay->commands) == batch->size &&
            memcmp(g_bytes_get_data(replay->commands, NULL), batch->commands, batch->size) == 0)
            return replay;
    return NULL;
}

static bool seen_before(Replays *replays, uint32_t hash) {
    for (int i = 0; i < BATCHES_REMEMBERED; i++)
        if (replays->seen[i] == hash)
            return true;
    replays->seen[replays->clock % BATCHES_REMEMBERED] = hash;
    return false;
}

/* Leaves `ret` alone if all that are kept are in use: where a step has more batches than that, each would be recorded
 * only to be thrown out before its turn. */
static int record(Gpu *gpu, uint32_t hash, Replay **ret, Status *status) {
    Replay *oldest = gpu->replays.kept;
    for (int i = 1; i < REPLAYS_KEPT; i++)
        if (gpu->replays.kept[i].last_used < oldest->last_used)
            oldest = &gpu->replays.kept[i];
    if (oldest->commands && gpu->replays.clock - oldest->last_used < BATCHES_REMEMBERED)
        return 0;
    if (oldest->commands)
        TRY(gpu->backend->wait(gpu->context, status));
    forget(gpu, oldest);

    const GpuCommand *commands[BATCH_MAX_COMMANDS];
    list_commands(&gpu->batch, commands);
    STATUS(refusal);
    GpuReplay *recording = gpu->backend->record(gpu->context, commands, gpu->batch.count, &refusal);
    if (refusal.code == STATUS_INTERNAL)
        return status_copy(status, &refusal);
    if (!recording)
        gpu->on_refused(gpu->index, refusal.message);
    *oldest = (Replay){recording, g_bytes_new(gpu->batch.commands, gpu->batch.size), hash};
    *ret = oldest;
    return 0;
}

int replays_run(Gpu *gpu, Status *status) {
    const Batch *batch = &gpu->batch;
    if (batch->count >= FEWEST_COMMANDS) {
        uint32_t hash = checksum_extend(0, batch->commands, batch->size) | 1;
        gpu->replays.clock++;
        Replay *replay = find(gpu, hash);
        if (!replay && seen_before(&gpu->replays, hash))
            TRY(record(gpu, hash, &replay, status));
        if (replay)
            replay->last_used = gpu->replays.clock;
        if (replay && replay->recording)
            return gpu->backend->replay(gpu->context, replay->recording, status);
    }
    const GpuCommand *commands[BATCH_MAX_COMMANDS];
    list_commands(batch, commands);
    for (size_t i = 0; i < batch->count; i++)
        TRY(gpu->backend->run(gpu->context, commands[i], status));
    return 0;
}
