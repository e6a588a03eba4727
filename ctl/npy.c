#include "ctl/npy.h"

#include <string.h>

#include "ctl/npy-header.h"

/* Padding every string to the longest can make a small tensor an enormous file. */
#define ENCODED_BYTES_MAX ((size_t)8 << 30)

static void swap_bytes(uint8_t *data, size_t size, size_t unit) {
    for (uint8_t *word = data; word < data + size; word += unit)
        for (uint8_t *low = word, *high = word + unit - 1; low < high; low++, high--) {
            uint8_t byte = *low;
            *low = *high;
            *high = byte;
        }
}

static size_t swap_unit(const NpyHeader *header) {
    switch (header->kind) {
    case 'S': return 1;
    case 'U': return sizeof(gunichar);
    case 'c': return header->item_size / 2;
    default: return header->item_size;
    }
}

static uint8_t *to_row_major(const uint8_t *source, size_t item_size, const Array *array, Arena *arena,
                             Status *status) {
    uint8_t *result = arena_alloc(arena, array->count, item_size, status);
    if (!result)
        return NULL;
    size_t strides[ARRAY_RANK_MAX], offset = 0;
    int64_t position[ARRAY_RANK_MAX] = {0};
    for (size_t d = 0; d < array->rank; d++)
        strides[d] = d == 0 ? item_size : strides[d - 1] * array->dims[d - 1];
    for (size_t i = 0; i < array->count; i++) {
        memcpy(result + i * item_size, source + offset, item_size);
        for (size_t d = array->rank; d-- > 0;) {
            offset += strides[d];
            if (++position[d] < array->dims[d])
                break;
            offset -= strides[d] * array->dims[d];
            position[d] = 0;
        }
    }
    return result;
}

/* In place, since no character is longer in UTF-8. */
static int utf32_to_utf8(ProtobufCBinaryData *string, Status *status) {
    size_t length = 0;
    for (size_t at = 0; at < string->len; at += sizeof(gunichar)) {
        gunichar character;
        memcpy(&character, string->data + at, sizeof character);
        if (!g_unichar_validate(character))
            return status_invalid(status, "It holds U+%04X, which UTF-8 cannot express", character);
        length += g_unichar_to_utf8(character, (char *)string->data + length);
    }
    string->len = length;
    return 0;
}

static int decode_strings(uint8_t *data, const NpyHeader *header, Array *array, Arena *arena, Status *status) {
    ProtobufCBinaryData *strings = arena_new(arena, ProtobufCBinaryData, array->count, status);
    if (!strings)
        return -1;
    for (size_t i = 0; i < array->count; i++) {
        ProtobufCBinaryData *string = &strings[i];
        *string = (ProtobufCBinaryData){header->item_size, data + i * header->item_size};
        if (header->kind == 'U')
            TRY(utf32_to_utf8(string, status));
        while (string->len > 0 && string->data[string->len - 1] == '\0')
            string->len--;
    }
    array->strings = strings;
    return 0;
}

int npy_decode(ProtobufCBinaryData file, Arena *arena, Array *ret, Status *status) {
    NpyHeader header = {0};
    Array array = {0};
    TRY(npy_header_parse(file, &header, &array, status));
    uint8_t *data = file.data + header.size;
    size_t present = file.len - header.size, size;
    if (__builtin_mul_overflow(array.count, header.item_size, &size) || size > present)
        return status_invalid(status, "It is cut short: %zu bytes cannot hold %zu elements of %zu bytes", present,
                              array.count, header.item_size);
    if (size < present)
        return status_invalid(status, "It has %zu more bytes after its array", present - size);

    if (header.big_endian)
        swap_bytes(data, size, swap_unit(&header));
    if (header.fortran_order && !(data = to_row_major(data, header.item_size, &array, arena, status)))
        return -1;
    if (array.dtype == DT_STRING)
        TRY(decode_strings(data, &header, &array, arena, status));
    else
        array.numbers = data;
    *ret = array;
    return 0;
}

static int longest_string(const Array *array, size_t *ret, Status *status) {
    size_t longest = 1;
    for (size_t i = 0; i < array->count; i++) {
        ProtobufCBinaryData string = array->strings[i];
        if (string.len > 0 && string.data[string.len - 1] == '\0')
            return status_invalid(status, "String %zu ends in a zero byte, which NumPy would drop", i);
        longest = MAX(longest, string.len);
    }
    *ret = longest;
    return 0;
}

/* `data` is zeroed. */
static void encode_elements(const Array *array, size_t item_size, uint8_t *data) {
    if (array->dtype == DT_STRING) {
        for (size_t i = 0; i < array->count; i++)
            if (array->strings[i].len > 0)
                memcpy(data + i * item_size, array->strings[i].data, array->strings[i].len);
    } else if (array->dtype == DT_BFLOAT16) {
        for (size_t i = 0; i < array->count; i++) /* A bfloat16 is the upper half of a float. */
            memcpy(data + i * item_size + 2, array->numbers + i * 2, 2);
    } else if (array->count > 0) {
        memcpy(data, array->numbers, array->count * item_size);
    }
}

int npy_encode(const Array *array, Arena *arena, ProtobufCBinaryData *ret, Status *status) {
    DType stored = array->dtype == DT_BFLOAT16 ? DT_FLOAT : array->dtype;
    size_t item_size = dtype_size(stored);
    if (stored == DT_STRING)
        TRY(longest_string(array, &item_size, status));
    if (array->count > ENCODED_BYTES_MAX / item_size)
        return status_invalid(status, "%zu elements of %zu bytes exceed the limit of 8 GiB", array->count, item_size);

    g_autofree char *type = stored == DT_STRING
                                ? g_strdup_printf("|S%zu", item_size)
                                : g_strconcat(item_size == 1 ? "|" : "<", dtype_table[stored].numpy, NULL);
    g_autoptr(GString) header = npy_header_format(type, array);
    size_t size = header->len + array->count * item_size;
    uint8_t *file = arena_new(arena, uint8_t, size, status);
    if (!file)
        return -1;
    memcpy(file, header->str, header->len);
    encode_elements(array, item_size, file + header->len);
    *ret = (ProtobufCBinaryData){size, file};
    return 0;
}
