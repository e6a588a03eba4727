/* Bytes that are borrowed from something else. */
#pragma once

#include <string.h>

#include "kernels/tensor.h"

typedef struct Span {
    const char *data;
    size_t size;
} Span;

#define SPAN(literal) ((Span){literal, sizeof(literal) - 1})
/* For "%.*s" in a message, which should stay short whatever the input. */
#define SPAN_SHOWN(span) (int)MIN((span).size, 200), (span).data

static inline Span span_between(const char *begin, const char *end) {
    return (Span){begin, end - begin};
}

static inline const char *span_end(Span span) {
    return span.data + span.size;
}

static inline Span span_of_string(const String *string) {
    return (Span){string_data(string), string_size(string)};
}

static inline Span span_of_bytes(ProtobufCBinaryData bytes) {
    return (Span){bytes.len ? (const char *)bytes.data : "", bytes.len};
}

static inline Span tensor_span(const Tensor *strings, int64_t index) {
    return span_of_string(tensor_object_in_turn(strings, index));
}

static inline int tensor_set_span(Tensor *strings, int64_t index, Span span, Status *status) {
    return tensor_set_string(strings, index, span.data, span.size, status);
}

static inline bool span_equal(Span a, Span b) {
    return a.size == b.size && memcmp(a.data, b.data, a.size) == 0;
}

/* Removes the prefix if it is there. */
static inline bool span_skip(Span *span, const char *prefix) {
    size_t size = strlen(prefix);
    if (span->size < size || memcmp(span->data, prefix, size) != 0)
        return false;
    *span = (Span){span->data + size, span->size - size};
    return true;
}

/* Unlike g_ascii_isspace(), this counts the vertical tab. */
static inline bool byte_is_space(char byte) {
    return byte == ' ' || (byte >= '\t' && byte <= '\r');
}

static inline Span span_strip(Span span) {
    while (span.size > 0 && byte_is_space(span.data[span.size - 1]))
        span.size--;
    while (span.size > 0 && byte_is_space(*span.data))
        span = (Span){span.data + 1, span.size - 1};
    return span;
}

#define UTF8_BYTE_ORDER_MARK "\xef\xbb\xbf"
