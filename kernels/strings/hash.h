/* The hashes that decide where a string lands in an embedding or a dense table. They must equal TensorFlow's, or
 * checkpoints would change their meaning. */
#pragma once

#include <sodium/crypto_shorthash_siphash24.h>
#include <string.h>

#include "common/macros.h"

/* FarmHash's util::Fingerprint64. The library has no C names. */
uint64_t hash_fingerprint(const char *data, size_t size) __asm__("_ZN4util13Fingerprint64EPKcm");

static inline uint64_t hash_keyed(const uint64_t key[2], const char *data, size_t size) {
    uint64_t hash;
    crypto_shorthash_siphash24((uint8_t *)&hash, (const uint8_t *)data, size, (const uint8_t *)key);
    return hash;
}

#define MURMUR_MULTIPLIER 0xc6a4a7935bd1e995

static inline uint64_t murmur_fold(uint64_t bits) {
    return bits ^ bits >> 47;
}

static inline uint64_t murmur_absorb(uint64_t hash, uint64_t word) {
    return (hash ^ murmur_fold(word * MURMUR_MULTIPLIER) * MURMUR_MULTIPLIER) * MURMUR_MULTIPLIER;
}

static inline uint64_t murmur_finish(uint64_t hash) {
    return murmur_fold(murmur_fold(hash) * MURMUR_MULTIPLIER);
}

/* MurmurHash64A with TensorFlow's seed. */
static inline uint64_t hash_murmur(const char *data, size_t size) {
    uint64_t hash = 0xdecafcaffe ^ size * MURMUR_MULTIPLIER, word;
    for (; size >= sizeof word; data += sizeof word, size -= sizeof word) {
        memcpy(&word, data, sizeof word);
        hash = murmur_absorb(hash, word);
    }
    if (size == 0)
        return murmur_finish(hash);
    for (word = 0; size > 0;)
        word = word << 8 | (uint8_t)data[--size];
    return murmur_finish((hash ^ word) * MURMUR_MULTIPLIER);
}

/* The fingerprint of a sequence, from that of its start and that of its next item. */
static inline uint64_t hash_concatenate(uint64_t start, uint64_t next) {
    return murmur_finish(murmur_absorb(start ^ MURMUR_MULTIPLIER, next));
}
