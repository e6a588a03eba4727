#include "kernels/strings/describe.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "kernels/array/access.h"
#include "kernels/math/elements.h"

void describe_number(Buffer *out, const char *format, const Tensor *tensor, int64_t index) {
    if (dtype_in(tensor->dtype, TYPES_SIGNED)) {
        buffer_printf(out, format, element_integer(tensor, index));
    } else if (dtype_in(tensor->dtype, TYPES_UNSIGNED | TYPE(DT_BOOL))) {
        buffer_printf(out, format, element_bits(tensor, index));
    } else {
        double parts[2];
        elements_convert(DT_COMPLEX128, parts, tensor->dtype, element_at(tensor, index), 1);
        buffer_printf(out, format, parts[0], parts[1]);
    }
}

static void describe_string(Buffer *out, const String *string) {
    static const char special[] = "\n\r\t\"'\\", letters[] = "nrt\"'\\";
    buffer_append(out, "\"", 1);
    for (size_t i = 0; i < string_size(string); i++) {
        unsigned char byte = string->data[i];
        const char *found = byte ? strchr(special, byte) : NULL;
        if (found)
            buffer_printf(out, "\\%c", letters[found - special]);
        else if (g_ascii_iscntrl(byte))
            buffer_printf(out, "\\%03o", byte);
        else
            buffer_append(out, &byte, 1);
    }
    buffer_append(out, "\"", 1);
}

/* A short form if that reads back as the same number, and otherwise one that is sure to. */
static void describe_float(Buffer *out, const Tensor *tensor, int64_t index) {
    double value;
    elements_convert(DT_DOUBLE, &value, tensor->dtype, element_at(tensor, index), 1);
    bool is_double = tensor->dtype == DT_DOUBLE;
    char text[32];
    snprintf(text, sizeof text, "%.*g", is_double ? DBL_DIG : FLT_DIG, value);
    if (isnan(value) || (is_double ? strtod(text, NULL) : strtof(text, NULL)) == value)
        buffer_printf(out, "%s", isnan(value) ? "nan" : text);
    else
        buffer_printf(out, "%.*g", is_double ? DBL_DECIMAL_DIG : FLT_DECIMAL_DIG, value);
}

static void describe_element(Buffer *out, const Tensor *tensor, int64_t index) {
    if (tensor->dtype == DT_STRING)
        describe_string(out, tensor_object(tensor, index));
    else if (dtype_in(tensor->dtype, TYPES_OBJECT))
        buffer_printf(out, "<%s>", dtype_name(tensor->dtype));
    else if (dtype_in(tensor->dtype, TYPES_FLOAT))
        describe_float(out, tensor, index);
    else if (dtype_in(tensor->dtype, TYPES_COMPLEX))
        describe_number(out, "(%g,%g)", tensor, index);
    else
        describe_number(out, dtype_in(tensor->dtype, TYPES_SIGNED) ? "%" PRId64 : "%" PRIu64, tensor, index);
}

/* `position` counts the items of the axes before `axis`. */
static void describe_axis(Buffer *out, const Tensor *tensor, int64_t edge, int axis, int64_t position) {
    int rank = tensor->shape.rank;
    if (axis == rank) {
        describe_element(out, tensor, position);
        return;
    }
    int64_t size = tensor->shape.dims[axis];
    buffer_append(out, "[", 1);
    for (int64_t i = 0; i < size && !out->failed; i++) {
        for (int line = axis + 1; i > 0 && line < rank; line++)
            buffer_append(out, "\n", 1);
        for (int space = 0; i > 0 && space < (axis == rank - 1 ? 1 : axis + 1); space++)
            buffer_append(out, " ", 1);
        if (i == edge && size - edge > edge) {
            buffer_append(out, "...", 3);
            i = size - edge - 1;
        } else {
            describe_axis(out, tensor, edge, axis + 1, position * size + i);
        }
    }
    buffer_append(out, "]", 1);
}

void describe_tensor(Buffer *out, const Tensor *tensor, int64_t edge) {
    if (tensor->count == 0)
        buffer_append(out, "[]", 2);
    else
        describe_axis(out, tensor, edge, 0, 0);
}
