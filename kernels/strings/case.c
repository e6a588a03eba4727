#include "kernels/strings/rewrite.h"
#include "kernels/strings/utf8.h"

#define CAPITAL_I_WITH_DOT 0x130
#define CAPITAL_SIGMA 0x3a3
#define FINAL_SIGMA 0x3c2

static int encoding_init(const OpNode *node, void *state, Status *status) {
    return *(int *)state = attr_choice(node, "encoding", "|utf-8", status);
}

#define EACH_BYTE(value) (0x0101010101010101 * (uint64_t)(value))

/* Of eight bytes at once: adding to the low seven bits carries into the eighth from a threshold up. */
static inline uint64_t flip_letters(uint64_t bytes, char first_letter) {
    uint64_t low = bytes & EACH_BYTE(0x7f);
    uint64_t from_first = low + EACH_BYTE(0x80 - first_letter), past_last = from_first - EACH_BYTE(26);
    return bytes ^ (from_first & ~past_last & ~bytes & EACH_BYTE(0x80)) >> 2;
}

/* Returns true if that is all there is to do. */
static bool change_ascii(const Call *call, Span text, char first_letter, Buffer *out) {
    uint64_t any = 0, bytes;
    char *changed = buffer_extend(out, text.size + sizeof bytes);
    if (!changed)
        return true;
    out->size = text.size;
    for (size_t at = 0; at < text.size; at += sizeof bytes) {
        if (text.size - at >= sizeof bytes)
            memcpy(&bytes, text.data + at, sizeof bytes);
        else if (text.size >= sizeof bytes)
            memcpy(&bytes, text.data + (at = text.size - sizeof bytes), sizeof bytes);
        else
            memcpy(memset(&bytes, 0, sizeof bytes), text.data, text.size);
        any |= bytes;
        memcpy(changed + at, &(uint64_t){flip_letters(bytes, first_letter)}, sizeof bytes);
    }
    if (!*(int *)call->state || !(any & EACH_BYTE(0x80)))
        return true;
    out->size = 0;
    return false;
}

static gunichar next_character(const char **at, const char *end) {
    int32_t character = utf8_next(at, end);
    return character == CHARACTER_MALFORMED ? CHARACTER_REPLACEMENT : character;
}

static bool has_case(gunichar character) {
    return g_unichar_islower(character) || g_unichar_isupper(character) || g_unichar_istitle(character);
}

/* Marks, apostrophes and the like neither start nor end a word. */
static bool is_within_words(gunichar character) {
    return g_unichar_ismark(character) || character == '\'' || character == '.' || character == ':' ||
           character == 0xb7 || character == 0x2019;
}

static bool word_goes_on(const char *at, const char *end) {
    while (at < end) {
        gunichar character = next_character(&at, end);
        if (!is_within_words(character))
            return has_case(character);
    }
    return false;
}

static bool word_has_begun(const char *start, const char *at) {
    while ((at = g_utf8_find_prev_char(start, at))) {
        const char *next = at;
        gunichar character = next_character(&next, at + 4); /* The string ends with a NUL, which stops this. */
        if (!is_within_words(character))
            return has_case(character);
    }
    return false;
}

/* g_utf8_strdown() would stop at a NUL, and allocate past the memory limit. */
static int lower(Call *call, Span text, Buffer *out) {
    if (change_ascii(call, text, 'A', out))
        return 0;
    for (const char *at = text.data, *start = at, *end = span_end(text); at < end; start = at) {
        gunichar character = next_character(&at, end);
        if (character < 0x80)
            utf8_append(out, character ^ (character - 'A' < 26) << 5);
        else if (character == CAPITAL_I_WITH_DOT)
            buffer_append(out, "i\u0307", 3);
        else if (character == CAPITAL_SIGMA && word_has_begun(text.data, start) && !word_goes_on(at, end))
            utf8_append(out, FINAL_SIGMA);
        else
            utf8_append(out, g_unichar_tolower(character));
    }
    return 0;
}

static int upper(Call *call, Span text, Buffer *out) {
    if (change_ascii(call, text, 'a', out))
        return 0;
    for (const char *at = text.data, *start = at, *end = span_end(text); at < end; start = at) {
        gunichar character = next_character(&at, end);
        gunichar capital = character < 0x80 ? character ^ (character - 'a' < 26) << 5 : g_unichar_toupper(character);
        /* Some letters become several: those without a capital of their own, and Greek ones with an iota below. */
        bool has_iota = character >= 0x1f80 && character <= 0x1fff;
        if (character >= 0x80 && (has_iota || (capital == character && g_unichar_islower(character)))) {
            g_autofree char *several = g_utf8_strup(start, at - start);
            buffer_append(out, several, strlen(several));
        } else {
            utf8_append(out, capital);
        }
    }
    return 0;
}

OP_TABLE({"StringLower", "input: string -> output: string", "encoding: string = ''", OP_STATE(int, encoding_init),
          REWRITES_EACH(lower)},
         {"StringUpper", "input: string -> output: string", "encoding: string = ''", OP_STATE(int, encoding_init),
          REWRITES_EACH(upper)}, );
