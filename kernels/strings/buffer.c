#include "kernels/strings/buffer.h"

#include <stdio.h>
#include <string.h>

#include "common/memory.h"
#include "common/varint.h"

void buffer_clear(Buffer *buffer) {
    if (buffer->data)
        memory_free(buffer->data, buffer->capacity);
}

static int grow(Buffer *buffer, size_t extra) {
    if (extra > BUFFER_MAX_BYTES - buffer->size)
        return status_set(buffer->status, STATUS_RESOURCE_EXHAUSTED, "The result would be larger than 2 GiB");
    size_t capacity = CLAMP(2 * buffer->size + extra, 256, BUFFER_MAX_BYTES);
    char *data = memory_alloc(capacity, buffer->status);
    if (!data)
        return -1;
    if (buffer->data)
        memcpy(data, buffer->data, buffer->size);
    buffer_clear(buffer);
    buffer->data = data;
    buffer->capacity = capacity;
    return 0;
}

bool buffer_grow(Buffer *buffer, size_t extra) {
    buffer->failed = buffer->failed || grow(buffer, extra) < 0;
    return !buffer->failed;
}

void buffer_append_varint(Buffer *buffer, uint64_t value) {
    uint8_t bytes[VARINT_MAX_BYTES];
    buffer_append(buffer, bytes, varint_write(bytes, value) - bytes);
}

void buffer_append_integer(Buffer *buffer, int64_t value) {
    char digits[20], *end = digits + sizeof digits, *at = end;
    for (uint64_t left = value < 0 ? -(uint64_t)value : (uint64_t)value; left > 0 || at == end; left /= 10)
        *--at = (char)('0' + left % 10);
    if (value < 0)
        *--at = '-';
    buffer_append(buffer, at, end - at);
}

void buffer_printf(Buffer *buffer, const char *format, ...) {
    for (size_t capacity = 64;;) {
        char *room = buffer_extend(buffer, capacity);
        if (!room)
            return;
        va_list arguments;
        va_start(arguments, format);
        size_t length = vsnprintf(room, capacity, format, arguments);
        va_end(arguments);
        buffer->size -= capacity;
        if (length < capacity) {
            buffer->size += length;
            return;
        }
        capacity = MIN(length, BUFFER_MAX_BYTES) + 1;
    }
}

int buffer_move_to(Buffer *buffer, Tensor *tensor, int64_t index) {
    if (buffer->failed)
        return -1;
    size_t size = buffer->size;
    buffer->size = 0;
    return tensor_set_string(tensor, index, buffer->data ?: "", size, buffer->status);
}
