/* Memory through which one flowd hands large messages to another on its host. The owner writes a message into a free
 * stretch, and the reader marks the stretch free when it has done with it.
 *
 * The reader opens it through /proc, which the kernel allows only to the owner's user, and only by a random name that
 * it was told over their connection. Thread-safe. */
#pragma once

#include <grpc/slice_buffer.h>

#include "kernels/object.h"

/* An Object. */
typedef struct Window Window;

/* On by default. While it is off, no window is made or opened. */
void windows_allow(bool allowed);

/* These give NULL if it cannot be done, which only means that messages go by the connection. */
Window *window_create(void);
Window *window_open(const char *address);

/* What the reader needs. It holds until window_withdraw_address(). */
const char *window_address(const Window *window);
void window_withdraw_address(Window *window);

/* Returns the offset of the copy, or 0 if there is no room. */
uint32_t window_write(Window *window, const grpc_slice_buffer *message);
/* False if that is no stretch of the window. Releasing the slice frees the stretch. */
bool window_read(Window *window, uint32_t offset, uint32_t size, grpc_slice *ret);
