#include "kernels/parse/value-list.h"

#include "kernels/array/access.h"
#include "kernels/parse/wire.h"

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

static int64_t count_varints(Span bytes) {
    int64_t count = 0, run = 0;
    bool too_long = false;
    for (size_t i = 0; i < bytes.size; i++) {
        bool continues = bytes.data[i] & 0x80;
        count += !continues;
        run = (run + 1) * continues;
        too_long |= run == VARINT_MAX_BYTES;
    }
    return too_long || run > 0 ? -1 : count;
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

int64_t value_list_read(ValueList list, Tensor *out, int64_t at, Status *status) {
    Span rest = {list.data, list.size};
    int64_t start = at;
    for (WireField field; wire_next(&rest, &field);)
        if (list.dtype == DT_STRING) {
            TRY(tensor_set_span(out, at++, field.bytes, status));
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
