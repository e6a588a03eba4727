/* Protobuf's base-128 integers. */
#pragma once

#include "common/macros.h"

#define VARINT_MAX_BYTES 10

/* Returns the end of what it wrote. */
static inline uint8_t *varint_write(uint8_t *out, uint64_t value) {
    for (; value >= 0x80; value >>= 7)
        *out++ = (uint8_t)(value | 0x80);
    *out++ = (uint8_t)value;
    return out;
}

static inline size_t varint_size(uint64_t value) {
    return (size_t)(63 - __builtin_clzll(value | 1)) / 7 + 1;
}

/* Advances `in`. False if the number is too long or cut off by `end`. */
static inline bool varint_read(const uint8_t **in, const uint8_t *end, uint64_t *ret) {
    uint64_t value = 0;
    for (int i = 0; i < VARINT_MAX_BYTES && *in < end; i++) {
        uint8_t byte = *(*in)++;
        value |= (uint64_t)(byte & 0x7f) << 7 * i;
        if (byte < 0x80) {
            *ret = value;
            return true;
        }
    }
    return false;
}
