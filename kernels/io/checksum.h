/* CRC32C as checkpoints use it. */
#pragma once

#include <isa-l/crc.h>

#include "common/macros.h"

/* Start with 0. */
static inline uint32_t checksum_extend(uint32_t checksum, const void *data, size_t size) {
    for (size_t done = 0, piece; done < size; done += piece) {
        piece = MIN(size - done, 1 << 30); /* ISA-L takes an int. */
        checksum = ~crc32_iscsi((unsigned char *)data + done, (int)piece, ~checksum);
    }
    return checksum;
}

/* The form that is stored. */
static inline uint32_t checksum_mask(uint32_t checksum) {
    return (checksum >> 15 | checksum << 17) + 0xa282ead8;
}
