#include "daemon/rpc/quota.h"

#include <stdatomic.h>

#include "common/memory.h"
#include "daemon/exec/timer.h"

/* Beyond the limit, so that a full task keeps its connections. The default limit leaves twice as much. */
#define SLACK_PERCENT 5
#define LEAST_SLACK_BYTES (16 << 20)
#define POLL_MS 20

static grpc_resource_quota *quota;
static atomic_bool is_due;

/* How much of the rest is gRPC's own cannot be told, so it is not taken off the quota. Instead, if there is so much
 * that the two together could be fatal, this keeps looking at their sum. */
static gboolean resize(void *unused) {
    is_due = false;
    Footprint now = memory_footprint();
    size_t limit = memory_limit(), slack = MAX(limit / 100 * SLACK_PERCENT, LEAST_SLACK_BYTES);
    bool is_overrun = now.held + now.rest > limit + slack;
    grpc_resource_quota_resize(quota, (is_overrun ? 0 : limit - MIN(now.held, limit)) + slack);
    if (now.rest > slack && !atomic_exchange(&is_due, true))
        g_source_unref(timer_new(POLL_MS, resize, NULL, NULL));
    return G_SOURCE_REMOVE;
}

/* Resizing may cancel calls, and so free memory. */
static void resize_outside_the_allocator(void) {
    if (!atomic_exchange(&is_due, true))
        g_source_unref(timer_new(0, resize, NULL, NULL));
}

void rpc_quota_start(void) {
    quota = grpc_resource_quota_create("flowd");
    resize(NULL);
    memory_on_change(resize_outside_the_allocator);
}

grpc_arg rpc_quota_arg(void) {
    return (grpc_arg){
        GRPC_ARG_POINTER, GRPC_ARG_RESOURCE_QUOTA, {.pointer = {quota, grpc_resource_quota_arg_vtable()}}};
}
