#include "daemon/link/window.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/exec/timer.h"

/* Only the pages that are in use take memory. */
#define WINDOW_BYTES ((uint32_t)512 << 20)
/* Each stretch begins with a flag on a cache line of its own, which is set while the message is in use. */
#define FLAG_BYTES 64
#define IDLE_TRIM_MS 5000
#define NAME_PREFIX "flowd-window-"

typedef struct Stretch {
    uint32_t start, end;
} Stretch;

struct Window {
    Object object;
    char *memory;
    int fd;
    char *address;

    GMutex lock;       /* For the owner's side. */
    GArray *stretches; /* Those last seen in use, in order. */
    bool was_written, trim_is_due;
};

typedef struct Loan {
    Window *window;
    uint32_t start;
} Loan;

static atomic_bool forbidden;

void windows_allow(bool allowed) {
    forbidden = !allowed;
}

static atomic_int *flag_at(const Window *window, uint32_t start) {
    return (atomic_int *)(window->memory + start);
}

static void window_destroy(Object *object) {
    Window *window = (Window *)object;
    window_withdraw_address(window);
    munmap(window->memory, WINDOW_BYTES);
    g_array_unref(window->stretches);
    g_free(window->address);
    g_free(window);
}

/* Takes `fd`. */
static Window *map(int fd) {
    char *memory = mmap(NULL, WINDOW_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED) {
        close(fd);
        return NULL;
    }
    Window window = {{1, window_destroy}, memory, fd, .stretches = g_array_new(FALSE, FALSE, sizeof(Stretch))};
    return g_memdup2(&window, sizeof window);
}

Window *window_create(void) {
    g_autofree char *name =
        g_strdup_printf(NAME_PREFIX "%08x%08x%08x%08x", arc4random(), arc4random(), arc4random(), arc4random());
    int fd = forbidden ? -1 : memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    Window *window = fd < 0 ? NULL : map(fd);
    if (!window || ftruncate(fd, WINDOW_BYTES) < 0 || fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL) < 0) {
        object_unref(window);
        return NULL;
    }
    window->address = g_strdup_printf("%d %d %s", getpid(), fd, name);
    return window;
}

/* The address comes from the network, so the file is not really opened until it has proved to be a window. */
static int open_by_name(const char *address) {
    g_auto(GStrv) parts = g_strsplit(address, " ", 3);
    if (g_strv_length(parts) != 3 || !g_ascii_string_to_unsigned(parts[0], 10, 1, INT_MAX, NULL, NULL) ||
        !g_ascii_string_to_unsigned(parts[1], 10, 0, INT_MAX, NULL, NULL) || !g_str_has_prefix(parts[2], NAME_PREFIX))
        return -1;
    g_autofree char *theirs = g_strdup_printf("/proc/%s/fd/%s", parts[0], parts[1]);
    int pinned = open(theirs, O_PATH | O_CLOEXEC);
    if (pinned < 0)
        return -1;
    g_autofree char *ours = g_strdup_printf("/proc/self/fd/%d", pinned), *target = g_file_read_link(ours, NULL);
    g_autofree char *expected = g_strdup_printf("/memfd:%s (deleted)", parts[2]);
    int fd = g_strcmp0(target, expected) == 0 ? open(ours, O_RDWR | O_CLOEXEC) : -1;
    close(pinned);
    return fd;
}

Window *window_open(const char *address) {
    int fd = forbidden ? -1 : open_by_name(address);
    _unref_ Window *window = fd < 0 ? NULL : map(fd);
    /* Reading a page that its owner has cut off would be fatal. */
    struct stat file;
    int seals = window ? fcntl(fd, F_GET_SEALS) : -1;
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &file) < 0 || file.st_size < WINDOW_BYTES)
        return NULL;
    window_withdraw_address(window);
    return g_steal_pointer(&window);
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
    for (guint i = window->stretches->len; i-- > 0;)
        if (!*flag_at(window, g_array_index(window->stretches, Stretch, i).start))
            g_array_remove_index(window->stretches, i);
}

static gboolean trim_if_idle(void *pointer) {
    Window *window = pointer;
    LOCKED(&window->lock);
    bool is_idle = !window->was_written, is_orphan = window->object.refs == 1;
    window->was_written = false;
    forget_freed(window);
    if (is_idle && window->stretches->len == 0) {
        madvise(window->memory, WINDOW_BYTES, MADV_REMOVE);
        window->trim_is_due = false;
    }
    return window->trim_is_due && !is_orphan;
}

/* Takes the lowest gap that fits, so that the same pages serve again and again. */
static bool reserve(Window *window, size_t size, Stretch *ret) {
    size_t needed = FLAG_BYTES + (size + FLAG_BYTES - 1) / FLAG_BYTES * FLAG_BYTES;
    LOCKED(&window->lock);
    forget_freed(window);
    const Stretch *used = (Stretch *)window->stretches->data;
    uint32_t start = 0, position = 0;
    for (; position < window->stretches->len && used[position].start - start < needed; position++)
        start = used[position].end;
    if (needed > WINDOW_BYTES - start)
        return false;
    *ret = (Stretch){start, start + needed};
    *flag_at(window, start) = true;
    g_array_insert_vals(window->stretches, position, ret, 1);
    if (!window->trim_is_due)
        g_source_unref(timer_new(IDLE_TRIM_MS, trim_if_idle, object_ref(window), object_unref));
    return window->was_written = window->trim_is_due = true;
}

uint32_t window_write(Window *window, const grpc_slice_buffer *message) {
    Stretch stretch;
    if (!reserve(window, message->length, &stretch))
        return 0;
    char *out = window->memory + stretch.start + FLAG_BYTES;
    for (size_t i = 0; i < message->count; i++)
        out = mempcpy(out, GRPC_SLICE_START_PTR(message->slices[i]), GRPC_SLICE_LENGTH(message->slices[i]));
    return stretch.start + FLAG_BYTES;
}

static void give_back(void *pointer) {
    g_autofree Loan *loan = pointer;
    *flag_at(loan->window, loan->start) = false;
    object_unref(loan->window);
}

bool window_read(Window *window, uint32_t offset, uint32_t size, grpc_slice *ret) {
    if (offset < FLAG_BYTES || offset % FLAG_BYTES != 0 || offset > WINDOW_BYTES || size > WINDOW_BYTES - offset)
        return false;
    Loan loan = {object_ref(window), offset - FLAG_BYTES};
    *ret = grpc_slice_new_with_user_data(window->memory + offset, size, give_back, g_memdup2(&loan, sizeof loan));
    return true;
}
