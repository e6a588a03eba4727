/* Growing bytes that count against the memory limit. After a failure further appends do nothing, so a caller checks
 * once, at the end. */
#pragma once

#include "kernels/strings/span.h"

#define BUFFER_MAX_BYTES ((size_t)INT32_MAX)

typedef struct Buffer {
    Status *status;
    char *data;
    size_t size, capacity;
    bool failed;
} Buffer;

#define BUFFER(name, status) _cleanup_(buffer_clear) Buffer name = {status}

void buffer_clear(Buffer *buffer);
/* Moves the contents to a block with room for `extra` more bytes. False on failure. */
bool buffer_grow(Buffer *buffer, size_t extra);

/* Adds `size` bytes for the caller to fill in. NULL on failure. */
static inline char *buffer_extend(Buffer *buffer, size_t size) {
    if (G_UNLIKELY(buffer->failed || !buffer->data || size > buffer->capacity - buffer->size) &&
        !buffer_grow(buffer, size))
        return NULL;
    buffer->size += size;
    return buffer->data + buffer->size - size;
}

static inline void buffer_append(Buffer *buffer, const void *data, size_t size) {
    char *room = buffer_extend(buffer, size);
    if (room && size > 0)
        memcpy(room, data, size);
}

static inline void buffer_append_span(Buffer *buffer, Span span) {
    buffer_append(buffer, span.data, span.size);
}

void buffer_append_varint(Buffer *buffer, uint64_t value);
/* In decimal, several times faster than buffer_printf(). */
void buffer_append_integer(Buffer *buffer, int64_t value);
void buffer_printf(Buffer *buffer, const char *format, ...) _printf_(2, 3);
/* Moves the contents into an element of a string tensor, and leaves the buffer empty. */
int buffer_move_to(Buffer *buffer, Tensor *tensor, int64_t index);

static inline void buffer_append_string(Buffer *buffer, const String *string) {
    buffer_append(buffer, string_data(string), string_size(string));
}
