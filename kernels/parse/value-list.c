#include "kernels/parse/value-list.h"

#include "kernels/array/access.h"
#include "kernels/parallel.h"
#include "kernels/parse/wire.h"

#define LONG_STRING_BYTES 2048

bool value_list_open(Span feature, ValueList *ret) {
    ValueList list = {feature.data};
    for (WireField field; wire_next(&feature, &field);) {
        DType dtype = field.tag == WIRE_TAG(FEATURE_BYTES_LIST, WIRE_BYTES)   ? DT_STRING
                      : field.tag == WIRE_TAG(FEATURE_FLOAT_LIST, WIRE_BYTES) ? DT_FLOAT
                      : field.tag == WIRE_TAG(FEATURE_INT64_LIST, WIRE_BYTES) ? DT_INT64
                                                                              : DT_INVALID;
        if (dtype == DT_INVALID)
            return false;
        list = (ValueList){field.bytes.data, (uint32_t)field.bytes.size, dtype};
    }
    *ret = list;
    return feature.size == 0;
}

static inline int64_t count_varints(Span bytes) {
    const uint64_t high_bits = 0x8080808080808080;
    int64_t count = 0;
    size_t at = 0, run = 0; /* Of bytes that continue a number. */
    for (uint64_t word; at + sizeof word <= bytes.size; at += sizeof word) {
        memcpy(&word, bytes.data + at, sizeof word);
        uint64_t ends = ~GUINT64_FROM_LE(word) & high_bits;
        if (run + (ends ? (size_t)__builtin_ctzll(ends) / 8 : sizeof word) >= VARINT_MAX_BYTES)
            return -1;
        run = ends ? (size_t)__builtin_clzll(ends) / 8 : run + sizeof word;
        count += (int64_t)((ends >> 7) * (high_bits >> 7) >> 56);
    }
    for (; at < bytes.size; at++) {
        run = bytes.data[at] & 0x80 ? run + 1 : 0;
        count += run == 0;
        if (run >= VARINT_MAX_BYTES)
            return -1;
    }
    return run > 0 ? -1 : count;
}

/* A number that is not packed looks like a packed run of one. */
int64_t value_list_count(ValueList list) {
    uint64_t single = WIRE_TAG(1, list.dtype == DT_FLOAT   ? WIRE_FIXED32
                                  : list.dtype == DT_INT64 ? WIRE_VARINT
                                                           : WIRE_BYTES);
    Span rest = {list.data, list.size};
    int64_t total = 0;
    for (WireField field; wire_next(&rest, &field);) {
        int64_t count = list.dtype == DT_STRING            ? 1
                        : list.dtype == DT_INT64           ? count_varints(field.bytes)
                        : field.bytes.size % sizeof(float) ? -1
                                                           : (int64_t)(field.bytes.size / sizeof(float));
        if (count < 0 || (field.tag != single && field.tag != WIRE_TAG(1, WIRE_BYTES)))
            return -1;
        total += count;
    }
    return rest.size == 0 ? total : -1;
}

typedef struct Copy {
    char *to;
    Span from;
} Copy;

static int read_string(Span bytes, Tensor *out, int64_t at, Buffer *unfilled) {
    if (bytes.size < LONG_STRING_BYTES)
        return tensor_set_span(out, at, bytes, unfilled->status);
    String *string = string_new(NULL, bytes.size, unfilled->status);
    if (!string)
        return -1;
    tensor_set_object(out, at, string);
    buffer_append(unfilled, &(Copy){string->data, bytes}, sizeof(Copy));
    return unfilled->failed ? -1 : 0;
}

static void copy_range(void *copies, int64_t begin, int64_t end) {
    for (const Copy *copy = (Copy *)copies + begin; copy < (Copy *)copies + end; copy++)
        memcpy(copy->to, copy->from.data, copy->from.size);
}

void value_lists_finish(const Buffer *unfilled) {
    if (unfilled->size > 0)
        parallel_for((int64_t)(unfilled->size / sizeof(Copy)), (double)((Copy *)unfilled->data)->from.size / 10,
                     copy_range, unfilled->data);
}

int64_t value_list_read(ValueList list, Tensor *out, int64_t at, Buffer *unfilled) {
    Span rest = {list.data, list.size};
    int64_t start = at;
    for (WireField field; wire_next(&rest, &field);)
        if (list.dtype == DT_STRING) {
            TRY(read_string(field.bytes, out, at++, unfilled));
        } else if (list.dtype == DT_FLOAT) {
            copy_item((float *)out->data + at, field.bytes.data, field.bytes.size);
            at += (int64_t)(field.bytes.size / sizeof(float));
        } else {
            const uint8_t *in = (const uint8_t *)field.bytes.data, *end = in + field.bytes.size;
            for (uint64_t value, *values = out->data; wire_varint(&in, end, &value);)
                values[at++] = value;
        }
    return at - start;
}
