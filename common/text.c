#include "common/text.h"

#include <glib.h>

static gboolean is_harmless(gunichar character) {
    GUnicodeType type = g_unichar_type(character);
    return g_unichar_isprint(character) && type != G_UNICODE_LINE_SEPARATOR && type != G_UNICODE_PARAGRAPH_SEPARATOR;
}

char *text_escape(const char *text) {
    GString *escaped = g_string_new(NULL);
    while (*text) {
        gunichar character = g_utf8_get_char_validated(text, -1);
        if (g_unichar_validate(character) && is_harmless(character)) {
            g_string_append_unichar(escaped, character);
            text = g_utf8_next_char(text);
        } else if (*text == '\n' || *text == '\t') {
            g_string_append(escaped, *text++ == '\n' ? "\\n" : "\\t");
        } else {
            g_string_append_printf(escaped, "\\x%02x", (unsigned char)*text++);
        }
    }
    return g_string_free(escaped, FALSE);
}
