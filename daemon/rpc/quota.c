#include "daemon/rpc/quota.h"

#include "common/memory.h"
#include "daemon/exec/timer.h"

/* Beyond the limit, so that a full task keeps its connections. The default limit leaves twice as much. */
#define SLACK_PERCENT 5
#define LEAST_SLACK_BYTES (16 << 20)

static grpc_resource_quota *quota;

static gboolean resize(void *unused) {
    grpc_resource_quota_resize(quota, memory_room() + MAX(memory_limit() / 100 * SLACK_PERCENT, LEAST_SLACK_BYTES));
    return G_SOURCE_REMOVE;
}

/* Resizing may cancel calls, and so free memory. */
static void resize_outside_the_allocator(void) {
    g_source_unref(timer_new(0, resize, NULL, NULL));
}

void rpc_quota_start(void) {
    quota = grpc_resource_quota_create("flowd");
    resize(NULL);
    memory_on_room_change(resize_outside_the_allocator);
}

grpc_arg rpc_quota_arg(void) {
    return (grpc_arg){
        GRPC_ARG_POINTER, GRPC_ARG_RESOURCE_QUOTA, {.pointer = {quota, grpc_resource_quota_arg_vtable()}}};
}
