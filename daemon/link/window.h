/* Memory through which one flowd hands large blocks to another on its host. The owner writes a block into a free
 * stretch, and the reader marks the stretch free when it has done with it. The pages count against the memory limit,
 * and are given back when the window is idle. Thread-safe. */
#pragma once

#include <grpc/slice_buffer.h>

#include "daemon/link/window-file.h"
#include "kernels/object.h"

/* An Object. */
typedef struct Window Window;

/* NULL if it cannot be done, which only means that blocks go by the connection. */
Window *window_create(void);

/* What the reader needs. It holds until window_withdraw_address(). */
const char *window_address(const Window *window);
void window_withdraw_address(Window *window);

/* Copies the slices that have at least `least` bytes. Returns an offset for each slice, which is 0 if it is smaller or
 * there is no room. The caller frees them. */
uint32_t *window_write(Window *window, const grpc_slice_buffer *slices, size_t least);
