#include "ctl/output.h"

#include <libsmartcols.h>
#include <string.h>

#include "common/macros.h"
#include "common/text.h"

#define BYTE_RATE "bytes_per_second"

typedef struct libscols_table Table;
DEFINE_CLEANUP(Table, scols_unref_table)

void output_json(const json_t *result) {
    json_dumpf(result, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII);
    putchar('\n');
}

/* A key names its unit, as in "age_seconds" or "bytes". */
static bool has_unit(const char *key, const char *unit) {
    const char *found = g_strrstr(key, unit);
    return found && g_str_equal(found, unit) && (found == key || found[-1] == '_');
}

static void append_duration(GString *text, double seconds) {
    static const struct {
        double seconds;
        const char *name;
    } units[] = {{86400, "d"}, {3600, "h"}, {60, "min"}, {1, "s"}, {1e-3, "ms"}, {1e-6, "us"}};
    size_t i = 0;
    while (i + 1 < G_N_ELEMENTS(units) && seconds < units[i].seconds)
        i++;
    g_string_append_printf(text, "%.1f %s", seconds / units[i].seconds, units[i].name);
}

static void append_string(GString *text, const json_t *string) {
    const char *start = json_string_value(string), *end = start + json_string_length(string);
    for (const char *piece = start; piece <= end; piece += strlen(piece) + 1) {
        g_autofree char *escaped = text_escape(piece);
        g_string_append_printf(text, "%s%s", piece > start ? "\\x00" : "", escaped);
    }
}

static void append_value(GString *text, const char *key, const json_t *value, bool nested) {
    if (json_is_array(value)) {
        bool names = !nested && json_is_string(json_array_get(value, 0));
        g_string_append(text, names ? "" : "[");
        for (size_t i = 0; i < json_array_size(value); i++) {
            g_string_append(text, i > 0 ? ", " : "");
            append_value(text, key, json_array_get(value, i), true);
        }
        g_string_append(text, names ? "" : "]");
    } else if (json_is_string(value)) {
        append_string(text, value);
    } else if (json_is_boolean(value)) {
        g_string_append(text, json_is_true(value) ? "true" : "false");
    } else if (has_unit(key, "seconds")) {
        append_duration(text, json_number_value(value));
    } else if (has_unit(key, "bytes") || has_unit(key, BYTE_RATE)) {
        g_autofree char *size = g_format_size_full((guint64)json_number_value(value), G_FORMAT_SIZE_IEC_UNITS);
        g_string_append_printf(text, "%s%s", size, has_unit(key, BYTE_RATE) ? "/s" : "");
    } else if (has_unit(key, "percent") || has_unit(key, "per_second")) {
        g_string_append_printf(text, "%.1f%s", json_number_value(value), has_unit(key, "percent") ? "%" : "");
    } else if (json_is_integer(value)) {
        g_string_append_printf(text, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    } else {
        g_string_append_printf(text, "%.7g", json_real_value(value));
    }
}

/* What is absent or empty shows as a dash, so that every row has all its columns. */
static char *format_value(const char *key, const json_t *value) {
    GString *text = g_string_new(NULL);
    if (value && !json_is_null(value) && !(json_is_array(value) && json_array_size(value) == 0))
        append_value(text, key, value, false);
    if (text->len == 0)
        g_string_append_c(text, '-');
    return g_string_free(text, FALSE);
}

/* "memory_limit_bytes" becomes "Memory limit", since the value shows its unit. */
static char *format_label(const char *key) {
    static const char *const shown[] = {"_seconds", "_bytes", "_percent", "_" BYTE_RATE};
    char *label = g_strdup(g_str_equal(key, "seconds") ? "time" : key);
    for (size_t i = 0; i < G_N_ELEMENTS(shown); i++)
        if (g_str_has_suffix(key, shown[i]))
            label[strlen(key) - strlen(shown[i])] = '\0';
    label[0] = g_ascii_toupper(label[0]);
    char *acronym = strstr(key, "gpu");
    for (char *letter = acronym ? label + (acronym - key) : ""; g_ascii_isalpha(*letter); letter++)
        *letter = g_ascii_toupper(*letter);
    return g_strdelimit(label, "_", ' ');
}

static Table *table_new(void) {
    Table *table = scols_new_table();
    scols_table_enable_noencoding(table, true); /* It would escape our escapes. */
    scols_table_set_column_separator(table, "  ");
    scols_table_set_termforce(table, SCOLS_TERMFORCE_NEVER); /* Or it drops columns that do not fit. */
    return table;
}

static bool is_rows(const json_t *value) {
    return json_is_object(json_array_get(value, 0));
}

static void print_rows(json_t *rows) {
    /* Every key of any row is a column, except for nested objects, which only --json has room for. */
    json_auto_t *columns = json_object();
    for (size_t i = 0; i < json_array_size(rows); i++)
        json_object_update_missing(columns, json_array_get(rows, i));

    _cleanup_(scols_unref_tablep) Table *table = table_new();
    g_autoptr(GPtrArray) keys = g_ptr_array_new();
    const char *key;
    json_t *example;
    json_object_foreach (columns, key, example) {
        if (json_is_object(example) || is_rows(example))
            continue;
        g_autofree char *label = format_label(key);
        g_autofree char *heading = g_ascii_strup(label, -1);
        scols_table_new_column(table, heading, 0,
                               json_is_number(example) || json_is_null(example) ? SCOLS_FL_RIGHT : 0);
        g_ptr_array_add(keys, (char *)key);
    }
    for (size_t i = 0; i < json_array_size(rows); i++) {
        struct libscols_line *line = scols_table_new_line(table, NULL);
        for (size_t column = 0; column < keys->len; column++) {
            key = keys->pdata[column];
            scols_line_refer_data(line, column, format_value(key, json_object_get(json_array_get(rows, i), key)));
        }
    }
    scols_print_table(table);
}

static void add_properties(Table *table, json_t *object) {
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value) {
        if (json_is_object(value)) {
            add_properties(table, value);
        } else if (!is_rows(value)) {
            g_autofree char *label = format_label(key);
            struct libscols_line *line = scols_table_new_line(table, NULL);
            scols_line_refer_data(line, 0, g_strconcat(label, ":", NULL));
            scols_line_refer_data(line, 1, format_value(key, value));
        }
    }
}

void output_tables(json_t *result) {
    void *first = json_object_iter(result);
    if (json_object_size(result) == 1 && json_is_array(json_object_iter_value(first))) {
        if (is_rows(json_object_iter_value(first)))
            print_rows(json_object_iter_value(first));
        else
            printf("No %s.\n", json_object_iter_key(first));
        return;
    }

    _cleanup_(scols_unref_tablep) Table *properties = table_new();
    scols_table_enable_noheadings(properties, true);
    scols_table_set_column_separator(properties, " ");
    scols_table_new_column(properties, "label", 0, SCOLS_FL_RIGHT);
    scols_table_new_column(properties, "value", 0, 0);
    add_properties(properties, result);
    scols_print_table(properties);

    const char *key;
    json_t *value;
    json_object_foreach (result, key, value) {
        if (!is_rows(value))
            continue;
        g_autofree char *label = format_label(key);
        printf("\n%s:\n", label);
        print_rows(value);
    }
}

void output_value(const json_t *value) {
    g_autofree char *text = format_value("", value);
    puts(text);
}
