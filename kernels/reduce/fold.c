#include "kernels/reduce/fold.h"

G_STATIC_ASSERT(G_BYTE_ORDER == G_LITTLE_ENDIAN); /* A narrow element is read from the start of a wider integer. */

static uint64_t extreme_bits(DType dtype, bool highest, bool finite) {
    static const uint64_t infinities[DT_COUNT] = {
        [DT_HALF] = 0x7c00, [DT_BFLOAT16] = 0x7f80, [DT_FLOAT] = 0x7f800000, [DT_DOUBLE] = 0x7ff0000000000000};
    uint64_t sign = (uint64_t)1 << (dtype_size(dtype) * 8 - 1);
    if (dtype_in(dtype, TYPES_FLOAT))
        return (infinities[dtype] - finite) | (highest ? 0 : sign);
    if (dtype_in(dtype, TYPES_SIGNED))
        return sign - highest;
    return dtype == DT_BOOL || !highest ? highest : UINT64_MAX;
}

void fold_fill_identity(Formula fold, bool finite, DType dtype, void *out, int64_t count) {
    uint64_t bits[2] = {0};
    if (fold == FORMULA_MUL)
        elements_convert(dtype, bits, DT_INT32, &(int32_t){1}, 1);
    else if (fold != FORMULA_ADD)
        bits[0] = extreme_bits(dtype, fold == FORMULA_MIN, finite);
    elements_fill(out, bits, dtype_size(dtype), count);
}

void fold_divide(DType dtype, void *data, int64_t count, double divisor) {
    int64_t step = MIN(count, elements_per_tile(dtype));
    uint64_t element[2];
    Tile divisors;
    elements_convert(dtype, element, DT_DOUBLE, &divisor, 1);
    elements_fill(&divisors, element, dtype_size(dtype), step);
    for (int64_t done = 0; done < count; done += step) {
        void *part = elements_at(data, dtype, done);
        elements_apply(FORMULA_DIV, dtype, part, part, &divisors, MIN(step, count - done));
    }
}

void *fold_buffer(Call *call, Tensor *output, DType working) {
    return working == output->dtype ? output->data : call_scratch(call, output->count, dtype_size(working));
}

void fold_store(Tensor *output, DType working, const void *buffer) {
    if (buffer != output->data)
        elements_convert(output->dtype, output->data, working, buffer, output->count);
}

const void *fold_input(Call *call, const Tensor *input, DType dtype) {
    if (dtype == input->dtype)
        return input->data;
    void *converted = call_scratch(call, input->count, dtype_size(dtype));
    if (converted)
        elements_convert(dtype, converted, input->dtype, input->data, input->count);
    return converted;
}

static int check_signed(Call *call, const Tensor *tensor, const char *what) {
    if (!dtype_in(tensor->dtype, TYPES_SIGNED))
        return call_invalid(call, "%s must have a signed integer type, not %s", what, dtype_name(tensor->dtype));
    return 0;
}

const int64_t *read_integers(Call *call, const Tensor *tensor, const char *what) {
    return check_signed(call, tensor, what) < 0 ? NULL : fold_input(call, tensor, DT_INT64);
}

int read_integer_scalar(Call *call, const Tensor *tensor, const char *what, int64_t *ret) {
    TRY(check_signed(call, tensor, what));
    TRY(tensor_check_rank(tensor, 0, what, call->status));
    elements_convert(DT_INT64, ret, tensor->dtype, tensor->data, 1);
    return 0;
}
