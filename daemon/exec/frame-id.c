#include "daemon/exec/frame-id.h"

#include <string.h>

/* MurmurHash64A. */
uint64_t frame_name_hash(const char *name) {
    const uint64_t seed = 0xdecafcaffe, multiplier = 0xc6a4a7935bd1e995;
    size_t left = strlen(name);
    uint64_t hash = seed ^ left * multiplier, word = 0;
    for (; left >= sizeof word; left -= sizeof word, name += sizeof word) {
        memcpy(&word, name, sizeof word);
        word *= multiplier;
        hash = (hash ^ (word ^ word >> 47) * multiplier) * multiplier;
    }
    if (left > 0) {
        word = 0;
        memcpy(&word, name, left);
        hash = (hash ^ word) * multiplier;
    }
    hash = (hash ^ hash >> 47) * multiplier;
    return hash ^ hash >> 47;
}

uint64_t hash_combine(uint64_t a, uint64_t b) {
    return a ^ (b + 0x9e3779b97f4a7800 + (a << 10) + (a >> 4));
}

uint64_t frame_id(uint64_t parent_id, int64_t parent_iteration, uint64_t name_hash) {
    return hash_combine(parent_id, hash_combine((uint64_t)parent_iteration, name_hash));
}
