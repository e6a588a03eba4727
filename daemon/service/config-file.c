#include "daemon/service/config-file.h"

#define BYTE_ORDER_MARK "\ufeff"
#define NO_BREAK_SPACE "\u00a0"

static void line_clear(void *pointer) {
    ConfigLine *line = pointer;
    g_free(line->section);
    g_free(line->key);
    g_free(line->value);
}

GArray *config_lines_new(void) {
    GArray *lines = g_array_new(FALSE, FALSE, sizeof(ConfigLine));
    g_array_set_clear_func(lines, line_clear);
    return lines;
}

static char *without_comment(char *text) {
    for (char *at = text; *at; at++)
        if ((*at == '#' || *at == ';') && (at == text || g_ascii_isspace(at[-1]))) {
            *at = '\0';
            break;
        }
    return g_strstrip(text);
}

static int read_value(char *text, char **ret, Status *status) {
    const char *opening = text + strspn(text, " \t");
    if (*opening != '"' && *opening != '\'') {
        *ret = g_strdup(without_comment(text));
        return 0;
    }
    char *closing = strchr(opening + 1, *opening);
    if (!closing || *without_comment(closing + 1))
        return status_invalid(status, "Quotes must enclose the whole value");
    *ret = g_strndup(opening + 1, closing - opening - 1);
    return 0;
}

static int read_header(char *text, char **section, Status *status) {
    char *closing = strchr(text, ']');
    if (!closing || closing == text + 1 || *without_comment(closing + 1))
        return status_invalid(status, "A section starts with [JOB] or [JOB-INDEX] on a line of its own");
    g_free(*section);
    *section = g_strstrip(g_strndup(text + 1, closing - text - 1));
    return 0;
}

static int read_line(char *text, int number, char **section, GArray *lines, Status *status) {
    if (!*g_strstrip(text) || *text == '#' || *text == ';')
        return 0;
    if (*text == '[')
        return read_header(text, section, status);
    char *equals = text + strcspn(text, "=#;"), *value = NULL;
    if (*equals == '=') {
        *equals = '\0';
        TRY(read_value(equals + 1, &value, status));
    }
    const char *key = without_comment(text) + (g_str_has_prefix(text, "--") ? strlen("--") : 0);
    ConfigLine line = {number, g_strdup(*section), g_strdelimit(g_ascii_strdown(key, -1), "_", '-'), value};
    g_array_append_val(lines, line);
    return 0;
}

int config_file_read(const char *path, GArray *lines, Status *status) {
    g_autofree char *text = NULL, *section = NULL;
    g_autoptr(GError) error = NULL;
    gsize size;
    if (!g_file_get_contents(path, &text, &size, &error))
        return status_invalid(status, "%s", error->message);
    if (strlen(text) != size)
        return status_invalid(status, "%s holds zero bytes: save it as UTF-8, not UTF-16", path);
    g_autoptr(GString) plain = g_string_new(text);
    g_string_replace(plain, BYTE_ORDER_MARK, "", 0);
    g_string_replace(plain, NO_BREAK_SPACE, " ", 0); /* As in text that is pasted from a web page. */
    g_auto(GStrv) texts = g_regex_split_simple("\r\n?|\n", plain->str, G_REGEX_RAW, 0);
    for (int i = 0; texts[i]; i++)
        if (read_line(texts[i], i + 1, &section, lines, status) < 0)
            return status_prefix(status, "%s:%d", path, i + 1);
    return 0;
}
