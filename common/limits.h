/* How much one request may ask for. Each limit is a setting, which docs/reliability.md explains. Memory has its own, in
 * memory.h. */
#pragma once

#include "common/status.h"

typedef enum Limit {
    LIMIT_MESSAGE_SIZE,
    LIMIT_MESSAGE_DEPTH,
    LIMIT_CALL_DEPTH,
    LIMIT_LOOP_DEPTH,
    LIMIT_GRAPH_NODES,
    LIMIT_TENSOR_RANK,
    LIMIT_TENSOR_SIZE,
    LIMIT_SESSIONS,
    LIMIT_PENDING_CALLS,
    LIMIT_DECOMPRESSED_SIZE,
    LIMIT_IMAGE_PIXELS,
    N_LIMITS,
} Limit;

typedef struct Limits {
    int64_t most[N_LIMITS];
} Limits;

extern const Limits default_limits;
/* Set before any thread starts. */
extern Limits limits;

void limit_explain(Limit limit, Status *status);

/* Fails, with a message that names the setting, if `amount` is over the limit. */
static inline int limit_check(Limit limit, uint64_t amount, Status *status) {
    if (G_LIKELY(amount <= (uint64_t)limits.most[limit]))
        return 0;
    limit_explain(limit, status);
    return -1;
}
