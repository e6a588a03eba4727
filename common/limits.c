#include "common/limits.h"

#include <inttypes.h>

/* Limit, default, code, setting, and the words before and after the number. The code is TensorFlow's where that has
 * such a limit too. */
#define EACH_LIMIT(ROW) \
    ROW(MESSAGE_SIZE, INT32_MAX, RESOURCE_EXHAUSTED, "message-size", "A message can have", "bytes") \
    ROW(MESSAGE_DEPTH, 64, INVALID_ARGUMENT, "message-depth", "A message can be nested", "deep") \
    ROW(CALL_DEPTH, 1024, RESOURCE_EXHAUSTED, "call-depth", "Functions and datasets can be nested", "deep") \
    ROW(LOOP_DEPTH, 256, RESOURCE_EXHAUSTED, "loop-depth", "Loops can be nested", "deep") \
    ROW(GRAPH_NODES, 10000000, RESOURCE_EXHAUSTED, "graph-nodes", "A graph can have", "nodes") \
    ROW(TENSOR_RANK, 16, INVALID_ARGUMENT, "tensor-rank", "A tensor can have", "dimensions") \
    ROW(TENSOR_SIZE, (int64_t)1 << 48, RESOURCE_EXHAUSTED, "tensor-size", "A tensor can have", "bytes") \
    ROW(SESSIONS, 100000, RESOURCE_EXHAUSTED, "sessions", "A task can have", "sessions of each kind") \
    ROW(PENDING_CALLS, 500000, RESOURCE_EXHAUSTED, "pending-calls", "A task can have", "unanswered calls") \
    ROW(DECOMPRESSED_SIZE, INT32_MAX, RESOURCE_EXHAUSTED, "decompressed-size", "A string or record can expand to", \
        "bytes") \
    ROW(IMAGE_PIXELS, 1 << 29, INVALID_ARGUMENT, "image-pixels", "An image can have", "pixels")

#define DEFAULT(name, most, ...) [LIMIT_##name] = (most),
#define WORDING(name, most, code, ...) [LIMIT_##name] = {STATUS_##code, __VA_ARGS__},

const Limits default_limits = {{EACH_LIMIT(DEFAULT)}};
Limits limits = {{EACH_LIMIT(DEFAULT)}};

static const struct {
    StatusCode code;
    const char *setting, *before, *after;
} wordings[] = {EACH_LIMIT(WORDING)};

void limit_explain(Limit limit, Status *status) {
    status_format(status, wordings[limit].code, "%s at most %" PRId64 " %s (--max-%s)", wordings[limit].before,
                  limits.most[limit], wordings[limit].after, wordings[limit].setting);
}
