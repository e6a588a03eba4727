#include "kernels/strings/fill.h"

#include <pthread.h>

#include "common/memory.h"
#include "kernels/parallel.h"

typedef struct Filling {
    Call *call;
    FillRange range;
    const void *context;
    pthread_t owner;

    GMutex lock;
    _Atomic int64_t failed_at;
} Filling;

static void fill_piece(void *context, int64_t begin, int64_t end) {
    Filling *filling = context;
    STATUS(status);
    Call call = *filling->call;
    call.status = &status;
    if (begin < filling->failed_at && filling->range(&call, filling->context, begin, end) < 0) {
        LOCKED(&filling->lock);
        if (begin < filling->failed_at) {
            filling->failed_at = begin;
            status_copy(filling->call->status, &status);
        }
    }
    /* Nobody else tells a team's members to give back what they keep. */
    if (!pthread_equal(pthread_self(), filling->owner))
        memory_trim_thread();
}

int strings_fill(Call *call, Tensor *strings, int64_t count, double nanoseconds_each, FillRange range,
                 const void *context) {
    strings->borrows_elements = false; /* It has none yet. */
    Filling filling = {call, range, context, pthread_self(), .failed_at = count};
    parallel_for(count, nanoseconds_each, fill_piece, &filling);
    return filling.failed_at < count ? -1 : 0;
}
