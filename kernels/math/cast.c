#include <math.h>

#include "kernels/float8.h"
#include "kernels/gpu/map.h"
#include "kernels/math/formula-op.h"
#include "kernels/parallel.h"

#define CAST_NANOSECONDS 0.2

typedef struct Cast {
    int dropped_bits; /* Of a double's mantissa, if the cast rounds towards zero. */
    DType reads;
} Cast;

static int mantissa_bits(DType dtype) {
    if (dtype_in(dtype, TYPES_FLOAT8))
        return float8_format(dtype).mantissa_bits;
    switch (dtype) {
    case DT_BFLOAT16: return 7;
    case DT_HALF: return 10;
    case DT_FLOAT:
    case DT_COMPLEX64: return 23;
    default: return 52;
    }
}

static int cast_init(const OpNode *node, void *state, Status *status) {
    Cast *cast = state;
    DType from = node->input_types[0], to = node->output_types[0];
    if (from != to && (dtype_in(from, TYPES_OBJECT) || dtype_in(to, TYPES_OBJECT)))
        return status_set(status, STATUS_UNIMPLEMENTED, "Cast %s to %s is not supported", dtype_name(from),
                          dtype_name(to));
    if (attr_bool(node, "Truncate") && dtype_in(from, TYPES_INEXACT) && mantissa_bits(to) < mantissa_bits(from))
        cast->dropped_bits = mantissa_bits(DT_DOUBLE) - mantissa_bits(to);
    cast->reads = dtype_in(to, TYPES_COMPLEX) ? DT_COMPLEX128 : DT_DOUBLE;
    return 0;
}

static void truncate_mantissas(void *context, void *out, const void *const *in, int64_t count) {
    const Cast *cast = context;
    for (int64_t i = 0; i < (cast->reads == DT_DOUBLE ? count : 2 * count); i++) {
        union {
            double value;
            uint64_t bits;
        } number = {((const double *)in[0])[i]};
        if (!isnan(number.value))
            number.bits &= UINT64_MAX << cast->dropped_bits;
        ((double *)out)[i] = number.value;
    }
}

static void convert_range(void *context, int64_t begin, int64_t end) {
    const Call *call = context;
    const Tensor *x = call->in[0], *y = call->out[0];
    elements_convert(y->dtype, elements_at(y->data, y->dtype, begin), x->dtype, elements_at(x->data, x->dtype, begin),
                     end - begin);
}

static void cast_on_gpu(const Call *call) {
    g_autoptr(GString) statement = g_string_new("v0 = ");
    statement_cast(statement, call->out[0]->dtype, 1);
    g_string_append_c(statement, ';');
    MAP(call->gpu, statement->str, {call->out[0], MAP_WRITE}, {call->in[0], MAP_READ});
}

static int cast_cpu(Call *call) {
    Cast *cast = call->state;
    Tensor *x = call->in[0];
    if (x->dtype == call->kernel->output_types[0])
        return call_forward(call, 0, x);
    if (cast->dropped_bits) {
        Elementwise job = {1, {operand_as(x, cast->reads)}, truncate_mantissas, cast, cast->reads, 1};
        return elementwise_output(call, &job, &x->shape);
    }
    if (!call_output(call, 0, &x->shape))
        return -1;
    if (call->gpu)
        cast_on_gpu(call);
    else
        parallel_for(x->count, CAST_NANOSECONDS, convert_range, call);
    return 0;
}

/* clang-format off */
OP_TABLE(
    {"Cast", "x: SrcT -> y: DstT", "Truncate: bool = false", OP_STATE(Cast, cast_init), .cpu = cast_cpu, .gpu = GPU_ELEMENTWISE},
    {"_HostCast", "x: SrcT -> y: DstT", "Truncate: bool = false", OP_STATE(Cast, cast_init), .cpu = cast_cpu},
);
/* clang-format on */
