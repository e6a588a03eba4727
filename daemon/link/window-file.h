/* The shared memory behind a window: its layout, and how each end comes by it.
 *
 * The reader opens it through /proc, which the kernel allows only to the owner's user, and only by a random name that
 * it was told over their connection. */
#pragma once

#include <stdatomic.h>

#include "common/macros.h"

/* Only the pages that are in use take memory. */
#define WINDOW_BYTES ((uint32_t)512 << 20)
/* Each stretch begins with a flag on a cache line of its own, which is set while its block is in use. */
#define WINDOW_FLAG_BYTES 64

typedef struct Stretch {
    uint32_t start, end;
} Stretch;

/* On by default. While it is off, no window is made or opened. */
void windows_allow(bool allowed);

/* These give a mapping, or NULL if it cannot be done. The address holds until `ret_fd` is closed. */
char *window_file_create(int *ret_fd, char **ret_address);
char *window_file_open(const char *address);
void window_file_unmap(char *memory);

/* Frees the pages that lie between stretches, which must be in order. */
void window_file_keep_only(char *memory, const Stretch *stretches, size_t count);

static inline atomic_int *window_flag(char *memory, Stretch stretch) {
    return (atomic_int *)(memory + stretch.start);
}

/* Whether a block can lie there. */
static inline bool window_holds(uint32_t offset, uint32_t size) {
    return offset >= WINDOW_FLAG_BYTES && offset % WINDOW_FLAG_BYTES == 0 && offset <= WINDOW_BYTES &&
           size <= WINDOW_BYTES - offset;
}
