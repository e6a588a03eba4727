#include "ctl/npy-header.h"

#include <inttypes.h>
#include <string.h>

#define MAGIC "\x93NUMPY"
#define MAGIC_SIZE (sizeof MAGIC - 1)
#define VERSION_END (MAGIC_SIZE + 2)
#define DATA_ALIGNMENT 64

/* Skips white space, then `token` if it is next. */
static bool accept(const char **text, const char *token) {
    while (g_ascii_isspace(**text))
        ++*text;
    if (!g_str_has_prefix(*text, token))
        return false;
    *text += strlen(token);
    return true;
}

static char *accept_string(const char **text) {
    if (!accept(text, "'") && !accept(text, "\""))
        return NULL;
    const char *start = *text, *end = strchr(start, start[-1]);
    if (!end)
        return NULL;
    *text = end + 1;
    return g_strndup(start, end - start);
}

static int malformed(const char *expected, const char *text, Status *status) {
    return status_invalid(status, "The header is malformed: expected %s at \"%.20s\"", expected, text);
}

static int parse_type(const char **text, NpyHeader *header, Array *array, Status *status) {
    if (accept(text, "["))
        return status_invalid(status, "It holds records, which a tensor cannot; save one field at a time");
    g_autofree char *descr = accept_string(text);
    if (!descr)
        return malformed("a type", *text, status);
    header->big_endian = descr[0] == '>';
    const char *type = descr[0] && strchr("<>|=", descr[0]) ? descr + 1 : descr;
    header->kind = type[0];
    if (header->kind == 'O')
        return status_invalid(status, "It holds pickled Python objects; convert strings with astype(bytes)");

    guint64 characters;
    if ((header->kind == 'S' || header->kind == 'U') &&
        g_ascii_string_to_unsigned(type + 1, 10, 1, INT32_MAX, &characters, NULL)) {
        array->dtype = DT_STRING;
        header->item_size = characters * (header->kind == 'U' ? sizeof(gunichar) : 1);
        return 0;
    }
    for (DType dtype = 0; dtype < DT_COUNT; dtype++)
        if (g_strcmp0(dtype_table[dtype].numpy, type) == 0) {
            array->dtype = dtype;
            header->item_size = dtype_size(dtype);
            return 0;
        }
    return status_invalid(status, "No tensor type matches NumPy's '%s'", descr);
}

static int parse_order(const char **text, NpyHeader *header, Array *array, Status *status) {
    header->fortran_order = accept(text, "True");
    return header->fortran_order || accept(text, "False") ? 0 : malformed("True or False", *text, status);
}

static int parse_shape(const char **text, NpyHeader *header, Array *array, Status *status) {
    if (!accept(text, "("))
        return malformed("a shape", *text, status);
    for (array->rank = 0; !accept(text, ")");) {
        char *end;
        guint64 size = g_ascii_strtoull(*text, &end, 10);
        if (!g_ascii_isdigit(**text) || size > INT64_MAX)
            return malformed("a dimension", *text, status);
        if (array->rank == ARRAY_RANK_MAX)
            return status_invalid(status, "It has more than %d dimensions", ARRAY_RANK_MAX);
        array->dims[array->rank++] = (int64_t)size;
        *text = end;
        accept(text, "L"); /* Python 2's long integers. */
        if (!accept(text, ",") && **text != ')')
            return malformed("',' or ')'", *text, status);
    }
    return array_count(array, status);
}

static int parse_dictionary(const char *text, NpyHeader *header, Array *array, Status *status) {
    struct {
        const char *key;
        int (*parse)(const char **text, NpyHeader *header, Array *array, Status *status);
        bool seen;
    } entries[] = {{"descr", parse_type}, {"fortran_order", parse_order}, {"shape", parse_shape}};

    if (!accept(&text, "{"))
        return malformed("'{'", text, status);
    while (!accept(&text, "}")) {
        g_autofree char *key = accept_string(&text);
        if (!key || !accept(&text, ":"))
            return malformed("a key", text, status);
        size_t i = 0;
        while (i < G_N_ELEMENTS(entries) && !g_str_equal(entries[i].key, key))
            i++;
        if (i == G_N_ELEMENTS(entries))
            return status_invalid(status, "The header has the unknown key '%s'", key);
        TRY(entries[i].parse(&text, header, array, status));
        entries[i].seen = true;
        if (!accept(&text, ",") && *text != '}')
            return malformed("',' or '}'", text, status);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(entries); i++)
        if (!entries[i].seen)
            return status_invalid(status, "The header lacks '%s'", entries[i].key);
    return 0;
}

int npy_header_parse(ProtobufCBinaryData file, NpyHeader *header, Array *array, Status *status) {
    if (file.len >= 2 && memcmp(file.data, "PK", 2) == 0)
        return status_invalid(status, "It is an archive, as numpy.savez() writes; use numpy.save()");
    if (file.len < VERSION_END || memcmp(file.data, MAGIC, MAGIC_SIZE) != 0)
        return status_invalid(status, "It is not a .npy file, as numpy.save() writes");
    unsigned major = file.data[MAGIC_SIZE], minor = file.data[MAGIC_SIZE + 1];
    if (major < 1 || major > 3 || minor != 0)
        return status_invalid(status, "Its format version is %u.%u; only 1.0, 2.0 and 3.0 are known", major, minor);

    size_t start = VERSION_END + (major == 1 ? sizeof(uint16_t) : sizeof(uint32_t));
    uint32_t length = 0;
    if (file.len >= start)
        memcpy(&length, file.data + VERSION_END, start - VERSION_END);
    if (file.len < start + length)
        return status_invalid(status, "It is cut short within its header");
    header->size = start + length;
    g_autofree char *text = g_strndup((const char *)file.data + start, length);
    return parse_dictionary(text, header, array, status);
}

GString *npy_header_format(const char *type, const Array *array) {
    GString *header = g_string_new_len(MAGIC "\1\0\0\0", VERSION_END + sizeof(uint16_t));
    size_t start = header->len;
    g_string_append_printf(header, "{'descr': '%s', 'fortran_order': False, 'shape': (", type);
    for (size_t i = 0; i < array->rank; i++)
        g_string_append_printf(header, "%" PRId64 ",", array->dims[i]);
    g_string_append(header, ")}");
    while ((header->len + 1) % DATA_ALIGNMENT != 0)
        g_string_append_c(header, ' ');
    g_string_append_c(header, '\n');
    uint16_t length = header->len - start; /* Even the highest rank fits. */
    memcpy(header->str + VERSION_END, &length, sizeof length);
    return header;
}
