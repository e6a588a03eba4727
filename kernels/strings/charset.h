/* Text in any encoding to code points, and those to the Unicode encodings. */
#pragma once

#include "kernels/strings/utf8.h"

typedef enum Encoding { UTF_8, UTF_16_BE, UTF_32_BE, UTF_16_LE, UTF_32_LE, UTF_16, UTF_32, ENCODING_OTHER } Encoding;

/* For one thread. Starts as {0}. */
typedef struct Charset {
    Encoding encoding;
    GIConv converter; /* For ENCODING_OTHER. */
} Charset;

int charset_open(Charset *charset, const char *name, Status *status);
void charset_close(Charset *charset);

/* Appends an int32 for each character, or CHARACTER_MALFORMED. `offsets` is NULL or gets an int64 for each. The caller
 * checks the buffers for failure. */
void charset_decode(const Charset *charset, Span text, Buffer *characters, Buffer *offsets);

/* `encoding` is one of the first three. */
void charset_append(Buffer *out, Encoding encoding, gunichar character);

static inline bool character_is_surrogate(gunichar character) {
    return character >= 0xd800 && character <= 0xdfff;
}
