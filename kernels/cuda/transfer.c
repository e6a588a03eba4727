#include "kernels/cuda/transfer.h"

#include <string.h>

#define SLOTS 32
#define PIECE ((size_t)1 << 20)
/* Up to this size, overlapping earlier commands saves less than the second hop costs. */
#define SMALL_UPLOAD ((size_t)64 << 10)

typedef struct Slot {
    char *pinned, *landing;
    cudaEvent_t landed, done; /* After `done`, both buffers may be used again. */
} Slot;

struct Ring {
    cudaStream_t stream; /* Fills the landing buffers. */
    void *pinned, *landing;
    Slot slots[SLOTS];
    size_t next;
};

static int ring_set_up(Ring *ring, Status *status) {
    TRY(CUDA(cudaStreamCreateWithFlags, &ring->stream, cudaStreamNonBlocking));
    TRY(CUDA(cudaHostAlloc, &ring->pinned, SLOTS * PIECE, cudaHostAllocDefault));
    TRY(CUDA(cudaMalloc, &ring->landing, SLOTS * PIECE));
    for (size_t i = 0; i < SLOTS; i++) {
        Slot *slot = &ring->slots[i];
        slot->pinned = (char *)ring->pinned + i * PIECE;
        slot->landing = (char *)ring->landing + i * PIECE;
        TRY(CUDA(cudaEventCreateWithFlags, &slot->landed, cudaEventDisableTiming));
        TRY(CUDA(cudaEventCreateWithFlags, &slot->done, cudaEventDisableTiming));
    }
    return 0;
}

Ring *ring_new(Status *status) {
    Ring *ring = g_new0(Ring, 1);
    if (ring_set_up(ring, status) < 0)
        g_clear_pointer(&ring, ring_free);
    return ring;
}

void ring_free(Ring *ring) {
    if (!ring)
        return;
    for (Slot *slot = ring->slots; slot < ring->slots + SLOTS; slot++) {
        if (slot->landed)
            cudaEventDestroy(slot->landed);
        if (slot->done)
            cudaEventDestroy(slot->done);
    }
    if (ring->landing)
        cudaFree(ring->landing);
    if (ring->pinned)
        cudaFreeHost(ring->pinned);
    if (ring->stream)
        cudaStreamDestroy(ring->stream);
    g_free(ring);
}

/* Earlier commands may still use the destination. So while the card is busy a piece travels to a landing buffer, and
 * takes its turn among the commands only for the last hop, which is within the card. */
static int upload_piece(GpuContext *context, char *to, const char *from, size_t size, bool busy, Status *status) {
    Ring *ring = context->ring;
    Slot *slot = &ring->slots[ring->next++ % SLOTS];
    TRY(CUDA(cudaEventSynchronize, slot->done));
    memcpy(slot->pinned, from, size);
    if (busy) {
        TRY(CUDA(cudaMemcpyAsync, slot->landing, slot->pinned, size, cudaMemcpyHostToDevice, ring->stream));
        TRY(CUDA(cudaEventRecord, slot->landed, ring->stream));
        TRY(CUDA(cudaStreamWaitEvent, context->stream, slot->landed, cudaEventWaitDefault));
        TRY(CUDA(cudaMemcpyAsync, to, slot->landing, size, cudaMemcpyDeviceToDevice, context->stream));
    } else {
        TRY(CUDA(cudaMemcpyAsync, to, slot->pinned, size, cudaMemcpyHostToDevice, context->stream));
    }
    return CUDA(cudaEventRecord, slot->done, context->stream);
}

/* Even a few bytes go through a slot. From ordinary memory, CUDA may wait for the card, and does not promise to have
 * read them when it returns. */
static int upload(GpuContext *context, char *to, const char *from, size_t size, Status *status) {
    bool busy = size > SMALL_UPLOAD && cudaStreamQuery(context->stream) == cudaErrorNotReady;
    for (size_t at = 0; at < size; at += PIECE)
        TRY(upload_piece(context, to + at, from + at, MIN(PIECE, size - at), busy, status));
    return 0;
}

int transfer_upload(GpuContext *context, void *to, const void *from, size_t size, Status *status) {
    TRY(context_enter(context, status));
    return upload(context, to, from, size, status) < 0 ? context_lose(status) : 0;
}

/* The command stream has waited for every upload before these copies begin, so all slots are theirs. */
static int download(GpuContext *context, char *to, const char *from, size_t size, Status *status) {
    Slot *slots = context->ring->slots;
    if (size <= PIECE) {
        TRY(CUDA(cudaMemcpyAsync, slots->pinned, from, size, cudaMemcpyDeviceToHost, context->stream));
        TRY(CUDA(cudaStreamSynchronize, context->stream));
        memcpy(to, slots->pinned, size);
        return 0;
    }

    for (size_t asked = 0, at = 0; at < size; at += PIECE) {
        for (; asked < size && asked < at + SLOTS * PIECE; asked += PIECE) {
            Slot *slot = &slots[asked / PIECE % SLOTS];
            TRY(CUDA(cudaMemcpyAsync, slot->pinned, from + asked, MIN(PIECE, size - asked), cudaMemcpyDeviceToHost,
                     context->stream));
            TRY(CUDA(cudaEventRecord, slot->done, context->stream));
        }
        Slot *slot = &slots[at / PIECE % SLOTS];
        TRY(CUDA(cudaEventSynchronize, slot->done));
        memcpy(to + at, slot->pinned, MIN(PIECE, size - at));
    }
    return 0;
}

int transfer_download(GpuContext *context, void *to, const void *from, size_t size, Status *status) {
    TRY(context_enter(context, status));
    return download(context, to, from, size, status) < 0 ? context_lose(status) : 0;
}
