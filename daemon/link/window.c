#include "daemon/link/window.h"

#include <string.h>
#include <unistd.h>

#include "common/memory.h"
#include "daemon/exec/timer.h"

#define IDLE_TRIM_MS 5000
/* Windows only save time, so together they leave most of the memory limit to tensors. */
#define SHARE_OF_LIMIT 4

struct Window {
    Object object;
    char *memory;
    int fd;
    char *address;

    GMutex lock;
    GArray *stretches; /* Those last seen in use, in order. */
    uint32_t extent;   /* No page beyond it takes memory. */
    bool was_written, trim_is_due;
};

static atomic_size_t total_extent;

static bool extend(Window *window, size_t extent) {
    if (extent <= window->extent)
        return true;
    size_t more = extent - window->extent;
    if (extent > WINDOW_BYTES || total_extent + more > memory_limit() / SHARE_OF_LIMIT || !memory_claim(more))
        return false;
    total_extent += more;
    window->extent = extent;
    return true;
}

static void shrink(Window *window, uint32_t extent) {
    memory_unclaim(window->extent - extent);
    total_extent -= window->extent - extent;
    window->extent = extent;
}

static void window_destroy(Object *object) {
    Window *window = (Window *)object;
    window_withdraw_address(window);
    window_file_unmap(window->memory);
    shrink(window, 0);
    g_array_unref(window->stretches);
    g_free(window->address);
    g_free(window);
}

Window *window_create(void) {
    Window window = {{1, window_destroy}};
    if (!(window.memory = window_file_create(&window.fd, &window.address)))
        return NULL;
    window.stretches = g_array_new(FALSE, FALSE, sizeof(Stretch));
    return g_memdup2(&window, sizeof window);
}

const char *window_address(const Window *window) {
    return window->address;
}

void window_withdraw_address(Window *window) {
    if (window->fd >= 0)
        close(window->fd);
    window->fd = -1;
}

/* The lock is held. */
static void forget_freed(Window *window) {
    Stretch *stretches = (Stretch *)window->stretches->data;
    guint kept = 0;
    for (guint i = 0; i < window->stretches->len; i++)
        if (*window_flag(window->memory, stretches[i]))
            stretches[kept++] = stretches[i];
    g_array_set_size(window->stretches, kept);
}

/* What the reader still uses then is a tensor that it keeps, and counts as its own. */
static gboolean trim_if_idle(void *pointer) {
    Window *window = pointer;
    LOCKED(&window->lock);
    if (!window->was_written) {
        forget_freed(window);
        window_file_keep_only(window->memory, (Stretch *)window->stretches->data, window->stretches->len);
        shrink(window, 0);
        window->trim_is_due = false;
    }
    window->was_written = false;
    return window->trim_is_due && window->object.refs > 1;
}

/* Takes the lowest gap that fits from stretch `position` on, so that the same pages serve again and again. Returns the
 * block's offset, or 0. The lock is held. */
static uint32_t reserve(Window *window, size_t size, guint *position) {
    size_t needed = WINDOW_FLAG_BYTES + ((size + WINDOW_FLAG_BYTES - 1) & -(size_t)WINDOW_FLAG_BYTES);
    const Stretch *used = (Stretch *)window->stretches->data;
    uint32_t start = *position > 0 ? used[*position - 1].end : 0;
    for (; *position < window->stretches->len && used[*position].start - start < needed; ++*position)
        start = used[*position].end;
    if (!extend(window, start + needed))
        return 0;
    Stretch stretch = {start, start + needed};
    *window_flag(window->memory, stretch) = true;
    g_array_insert_vals(window->stretches, (*position)++, &stretch, 1);
    return start + WINDOW_FLAG_BYTES;
}

uint32_t *window_write(Window *window, const grpc_slice_buffer *slices, size_t least) {
    uint32_t *offsets = g_new0(uint32_t, slices->count);
    g_mutex_lock(&window->lock);
    forget_freed(window);
    guint position = 0;
    for (size_t i = 0; i < slices->count; i++)
        if (GRPC_SLICE_LENGTH(slices->slices[i]) >= least)
            offsets[i] = reserve(window, GRPC_SLICE_LENGTH(slices->slices[i]), &position);
    if (!window->trim_is_due)
        g_source_unref(timer_new(IDLE_TRIM_MS, trim_if_idle, object_ref(window), object_unref));
    window->was_written = window->trim_is_due = true;
    g_mutex_unlock(&window->lock);

    for (size_t i = 0; i < slices->count; i++)
        if (offsets[i])
            memcpy(window->memory + offsets[i], GRPC_SLICE_START_PTR(slices->slices[i]),
                   GRPC_SLICE_LENGTH(slices->slices[i]));
    return offsets;
}
