/* Growing bytes that count against the memory limit. After a failure further appends do nothing, so a caller checks
 * once, at the end. */
#pragma once

#include "kernels/tensor.h"

#define BUFFER_MAX_BYTES ((size_t)INT32_MAX)

typedef struct Buffer {
    Status *status;
    char *data;
    size_t size, capacity;
    bool failed;
} Buffer;

#define BUFFER(name, status) _cleanup_(buffer_clear) Buffer name = {status}

void buffer_clear(Buffer *buffer);
/* Adds `size` bytes for the caller to fill in. NULL on failure. */
char *buffer_extend(Buffer *buffer, size_t size);
void buffer_append(Buffer *buffer, const void *data, size_t size);
void buffer_append_varint(Buffer *buffer, uint64_t value);
void buffer_printf(Buffer *buffer, const char *format, ...) _printf_(2, 3);
/* Moves the contents into an element of a string tensor, and leaves the buffer empty. */
int buffer_move_to(Buffer *buffer, Tensor *tensor, int64_t index);

static inline void buffer_append_string(Buffer *buffer, const String *string) {
    buffer_append(buffer, string_data(string), string_size(string));
}
