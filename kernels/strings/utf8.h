#pragma once

#include "kernels/strings/buffer.h"

#define CHARACTER_MALFORMED (-1)
#define CHARACTER_REPLACEMENT 0xfffd
#define CHARACTER_MAX 0x10ffff

static inline bool utf8_is_continuation(char byte) {
    return (byte & 0xc0) == 0x80;
}

/* Reads one character before `end`. What is malformed counts as one for each longest start of a valid sequence, as
 * Unicode recommends; GLib does not tell how long that is. */
static inline int32_t utf8_next(const char **at, const char *end) {
    uint8_t lead = *(*at)++;
    if (lead < 0x80)
        return lead;
    if (lead < 0xc2 || lead > 0xf4)
        return CHARACTER_MALFORMED;
    int more = 1 + (lead >= 0xe0) + (lead >= 0xf0);
    uint8_t least = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
    uint8_t most = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
    int32_t character = lead & 0x3f >> more;
    for (; more > 0; more--, least = 0x80, most = 0xbf) {
        if (*at == end || (uint8_t) * *at < least || (uint8_t) * *at > most)
            return CHARACTER_MALFORMED;
        character = character << 6 | (*(*at)++ & 0x3f);
    }
    return character;
}

static inline void utf8_append(Buffer *out, gunichar character) {
    char *room = buffer_extend(out, 1 + (character >= 0x80) + (character >= 0x800) + (character >= 0x10000));
    if (room && character < 0x80)
        *room = (char)character;
    else if (room)
        g_unichar_to_utf8(character, room);
}
