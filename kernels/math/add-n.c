#include "kernels/collections/arithmetic.h"
#include "kernels/gpu/map.h"
#include "kernels/math/formula-op.h"
#include "kernels/parallel.h"

/* The running sum stays in a tile, and the output is written last, so any input can be the output. */
static void add_range(void *context, int64_t begin, int64_t end) {
    const Call *call = context;
    DType dtype = call->out[0]->dtype, working = elements_working_type(dtype);
    int64_t step = elements_per_tile(working);
    Tile running, widened;
    for (int64_t at = begin; at < end; at += step) {
        int64_t count = MIN(step, end - at);
        char *out = elements_at(call->out[0]->data, dtype, at);
        const void *sum = elements_as(working, &running, dtype, elements_at(call->in[0]->data, dtype, at), count);
        for (int i = 1; i < call->n_in; i++) {
            const void *term = elements_as(working, &widened, dtype, elements_at(call->in[i]->data, dtype, at), count);
            void *next = i == call->n_in - 1 && working == dtype ? out : running.bytes;
            elements_apply(FORMULA_ADD, working, next, sum, term, count);
            sum = next;
        }
        if (working != dtype)
            elements_convert(dtype, out, working, sum, count);
    }
}

/* A kernel takes only so many operands. Each later one adds to the sum so far. */
static void add_on_gpu(const Call *call) {
    for (int next = 0; next < call->n_in;) {
        MapOperand operands[MAP_MAX_OPERANDS] = {{call->out[0], next == 0 ? MAP_WRITE : MAP_UPDATE}};
        g_autoptr(GString) statement = g_string_new(next == 0 ? "v0 = " : "v0 = v0 + ");
        int count = 1;
        for (; count < MAP_MAX_OPERANDS && next < call->n_in; count++) {
            operands[count] = (MapOperand){call->in[next++], MAP_READ};
            g_string_append_printf(statement, count == 1 ? "v%d" : " + v%d", count);
        }
        g_string_append_c(statement, ';');
        gpu_map(call->gpu, statement->str, operands, count);
    }
}

static int add_n_cpu(Call *call) {
    if (call->n_in == 0)
        return call_invalid(call, "There must be at least one input");
    if (call->n_in == 1)
        return call_forward(call, 0, call->in[0]);
    TRY(check_same_shapes(call, 0));
    if (call->in[0]->dtype == DT_VARIANT)
        return variant_add_n_cpu(call);
    Tensor *sum =
        call_output_in_place(call, 0, &call->in[0]->shape, call->gpu ? (1U << (MAP_MAX_OPERANDS - 1)) - 1 : ~0U);
    if (!sum)
        return -1;
    if (sum->gpu)
        add_on_gpu(call);
    else
        parallel_for(sum->count, call->n_in * formula_nanoseconds(FORMULA_ADD, sum->dtype), add_range, call);
    return 0;
}

/* clang-format off */
OP_TABLE(
    {"AddN", "inputs: N * T -> sum: T", .types = TYPES_NUMBER | TYPE(DT_VARIANT), .cpu = add_n_cpu, .gpu = GPU_ELEMENTWISE},
    {"AccumulateNV2", "inputs: N * T -> sum: T", "shape: shape", .types = TYPES_NUMBER, .cpu = add_n_cpu, .gpu = GPU_ELEMENTWISE},
);
/* clang-format on */
