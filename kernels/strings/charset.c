#include "kernels/strings/charset.h"

#include <errno.h>

#define BYTE_ORDER_MARK 0xfeff
#define FIRST_TRAIL_SURROGATE 0xdc00
#define FIRST_PAIRED 0x10000

int charset_open(Charset *charset, const char *name, Status *status) {
    static const char *const unicode[] = {"utf8", "utf16be", "utf32be", "utf16le", "utf32le", "utf16", "utf32"};
    /* In TensorFlow, punctuation in a name does not matter. */
    g_auto(GStrv) words = g_strsplit_set(name, "-_ ", -1);
    g_autofree char *joined = g_strjoinv("", words), *hyphenated = g_strjoinv("-", words);
    for (charset->encoding = UTF_8; charset->encoding < ENCODING_OTHER; charset->encoding++)
        if (g_ascii_strcasecmp(joined, unicode[charset->encoding]) == 0)
            return 0;
    /* TensorFlow's Shift JIS is that of Windows, which keeps the backslash. */
    bool is_shift_jis = g_ascii_strcasecmp(joined, "shiftjis") == 0 || g_ascii_strcasecmp(joined, "sjis") == 0;
    const char *spellings[] = {is_shift_jis ? "CP932" : name, hyphenated, joined};
    /* To iconv, no name means the locale's, and a slash starts options. */
    for (size_t i = 0; *joined && !strchr(name, '/') && i < G_N_ELEMENTS(spellings); i++) {
        GIConv converter = g_iconv_open("WCHAR_T", spellings[i]);
        if ((intptr_t)converter != -1) {
            charset->converter = converter;
            return 0;
        }
    }
    return status_invalid(status, "Could not create converter for input encoding: %s", name);
}

void charset_close(Charset *charset) {
    if (charset->converter)
        g_iconv_close(charset->converter);
}

static inline void emit(Buffer *characters, Buffer *offsets, int32_t character, int64_t offset) {
    buffer_append(characters, &character, sizeof character);
    if (offsets)
        buffer_append(offsets, &offset, sizeof offset);
}

static void decode_other(GIConv converter, Span text, Buffer *characters, Buffer *offsets) {
    char *in = (char *)text.data;
    for (size_t left = text.size, flushed = false; !flushed;) {
        int32_t decoded[256];
        char *out = (char *)decoded, *start = in;
        size_t room = offsets ? sizeof *decoded : sizeof decoded;
        /* Without input it gives what it has held back, and starts afresh. */
        flushed = left == 0;
        int error = g_iconv(converter, flushed ? NULL : &in, &left, &out, &room) == (size_t)-1 ? errno : 0;
        for (const int32_t *character = decoded; character < (int32_t *)out; character++)
            emit(characters, offsets, *character, start - text.data);
        if (error && !flushed && in == start && out == (char *)decoded) {
            emit(characters, offsets, CHARACTER_MALFORMED, start - text.data);
            size_t skipped = error == EINVAL ? left : 1;
            in += skipped;
            left -= skipped;
        }
    }
}

static inline uint32_t read_unit(const char *at, int size, bool little_endian) {
    uint32_t unit = 0;
    for (int i = 0; i < size; i++)
        unit = unit << 8 | (uint8_t)at[little_endian ? size - 1 - i : i];
    return unit;
}

static inline int32_t next_wide(const char **at, const char *end, int size, bool little_endian) {
    if (end - *at < size) {
        *at = end;
        return CHARACTER_MALFORMED;
    }
    uint32_t unit = read_unit(*at, size, little_endian);
    *at += size;
    if (!character_is_surrogate(unit))
        return unit > CHARACTER_MAX ? CHARACTER_MALFORMED : (int32_t)unit;
    if (size == 4 || unit >= FIRST_TRAIL_SURROGATE)
        return CHARACTER_MALFORMED;
    if (end - *at < size) {
        *at = end;
        return CHARACTER_MALFORMED;
    }
    uint32_t trail = read_unit(*at, size, little_endian) - FIRST_TRAIL_SURROGATE;
    if (trail > 0x3ff)
        return CHARACTER_MALFORMED;
    *at += size;
    return (int32_t)(FIRST_PAIRED + ((unit & 0x3ff) << 10 | trail));
}

static void decode_wide(Encoding encoding, Span text, Buffer *characters, Buffer *offsets) {
    int size = encoding == UTF_16 || encoding == UTF_16_BE || encoding == UTF_16_LE ? 2 : 4;
    bool little_endian = encoding == UTF_16_LE || encoding == UTF_32_LE;
    const char *at = text.data, *end = span_end(text);
    if (encoding >= UTF_16 && end - at >= size) {
        little_endian = read_unit(at, size, true) == BYTE_ORDER_MARK;
        at += read_unit(at, size, little_endian) == BYTE_ORDER_MARK ? size : 0;
    }
    /* A byte-order mark counts as part of the first character. */
    for (int64_t offset = 0; at < end; offset = at - text.data)
        emit(characters, offsets, next_wide(&at, end, size, little_endian), offset);
}

void charset_decode(const Charset *charset, Span text, Buffer *characters, Buffer *offsets) {
    if (charset->encoding == ENCODING_OTHER) {
        decode_other(charset->converter, text, characters, offsets);
    } else if (charset->encoding != UTF_8) {
        decode_wide(charset->encoding, text, characters, offsets);
    } else {
        const char *at = text.data, *end = span_end(text);
        for (int64_t offset = 0; at < end; offset = at - text.data)
            emit(characters, offsets, utf8_next(&at, end), offset);
    }
}

void charset_append(Buffer *out, Encoding encoding, gunichar character) {
    if (encoding == UTF_8) {
        utf8_append(out, character_is_surrogate(character) ? CHARACTER_REPLACEMENT : character);
    } else if (encoding == UTF_16_BE && character < FIRST_PAIRED) {
        buffer_append(out, &(uint16_t){GUINT16_TO_BE(character)}, 2);
    } else {
        uint32_t pair = 0xd800dc00 | (character - FIRST_PAIRED) >> 10 << 16 | (character & 0x3ff);
        buffer_append(out, &(uint32_t){GUINT32_TO_BE(encoding == UTF_16_BE ? pair : character)}, 4);
    }
}
