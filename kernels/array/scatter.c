/* Writing rows or elements at given coordinates. */
#include "kernels/array/scatter.h"

#include "kernels/array/target.h"
#include "kernels/gpu/map.h"
#include "kernels/math/elements.h"

typedef struct Scatter {
    Tensor *target;
    const char *updates;
    size_t step; /* Bytes for each element of the list of updates; 0 if one row serves for all. */
    Formula formula;
} Scatter;

static void replace_row(void *context, int64_t picked, int64_t listed, int64_t width) {
    const Scatter *scatter = context;
    copy_item(element_at(scatter->target, picked), scatter->updates + listed * scatter->step,
              width * dtype_size(scatter->target->dtype));
}

static void replace_objects(void *context, int64_t picked, int64_t listed, int64_t width) {
    const Scatter *scatter = context;
    void *const *objects = (void *const *)(scatter->updates + listed * scatter->step);
    for (int64_t i = 0; i < width; i++)
        tensor_set_object(scatter->target, picked + i, object_ref(objects[i]));
}

static void combine_row(void *context, int64_t picked, int64_t listed, int64_t width) {
    const Scatter *scatter = context;
    char *row = element_at(scatter->target, picked);
    elements_apply(scatter->formula, scatter->target->dtype, row, row, scatter->updates + listed * scatter->step,
                   width);
}

/* Adding strings joins them. Their lengths are summed first, so that each is copied once. `target` is still empty. */
static int join_strings(Call *call, Tensor *target, const Rows *rows, const Tensor *updates) {
    size_t *sizes = call_scratch(call, target->count, sizeof *sizes);
    if (!sizes)
        return -1;
    memset(sizes, 0, target->count * sizeof *sizes);
    for (int64_t i = 0; i < updates->count; i++)
        if (rows->picked[i / rows->width] != ROW_NONE)
            sizes[rows->picked[i / rows->width] * rows->width + i % rows->width] +=
                string_size(tensor_object(updates, i));
    for (int64_t i = 0; i < target->count; i++)
        TRY(tensor_set_string(target, i, NULL, sizes[i], call->status));
    for (int64_t i = updates->count; i-- > 0;) {
        const String *piece = tensor_object(updates, i);
        if (string_size(piece) == 0 || rows->picked[i / rows->width] == ROW_NONE)
            continue;
        int64_t at = rows->picked[i / rows->width] * rows->width + i % rows->width;
        sizes[at] -= piece->size;
        memcpy(((String *)tensor_object(target, at))->data + sizes[at], piece->data, piece->size);
    }
    return 0;
}

static void scatter_on_gpu(const Formula *formula, Tensor *target, const Rows *rows, const Tensor *updates) {
    g_autofree char *combine = formula ? statement_combine(*formula, target->dtype) : NULL;
    gpu_map_rows(target->gpu, combine ?: "v0 = v1;", (MapOperand[]){{target, MAP_UPDATE}, {updates, MAP_READ}}, 2,
                 &(RowList){rows->picked, NULL, rows->count, rows->width});
}

int scatter_rows(Call *call, Tensor *target, const Rows *rows, const Tensor *updates) {
    const Formula *formula = call->kernel->op->variant;
    if (rows->count == 0)
        return 0;
    if (formula && target->dtype == DT_STRING)
        return join_strings(call, target, rows, updates);
    if (target->gpu) {
        scatter_on_gpu(formula, target, rows, updates);
        return 0;
    }
    size_t size = dtype_size(target->dtype);
    Scatter scatter = {target, updates->data, size, formula ? *formula : FORMULA_COUNT};
    if (updates->count != rows->count * rows->width) {
        char *row = call_scratch(call, rows->width, size);
        if (!row)
            return -1;
        elements_fill(row, updates->data, size, rows->width);
        scatter.updates = row;
        scatter.step = 0;
    }
    bool counted = dtype_in(target->dtype, TYPES_OBJECT) && !target->borrows_elements;
    rows_visit(rows, &target, 1, 0.3, formula ? combine_row : counted ? replace_objects : replace_row, &scatter);
    return 0;
}

static int scatter_nd(Call *call, Tensor *target, const Tensor *indices, const Tensor *updates) {
    if (target->shape.rank == 0)
        return call_invalid(call, "Output must be at least 1-D, but is a scalar");
    TRY(check_min_rank(indices, 1, "indices", call->status));
    if (indices->count == 0 && updates->count == 0)
        return 0;
    if (target->count == 0 && updates->count > 0)
        return call_invalid(call, "Indices and updates specified for empty output of shape %s",
                            SHAPE_TEXT(&target->shape));
    /* TensorFlow reads a vector of indices as one coordinate each. */
    Tensor column = {.dtype = indices->dtype, .count = indices->count, .data = indices->data};
    column.shape = indices->shape.rank == 1 ? *SHAPE(indices->count, 1) : indices->shape;
    Rows rows;
    Shape shape;
    TRY(rows_from_coordinates(call, &column, &target->shape, *(bool *)call->state, &rows, &shape));
    TRY(check_shape(updates, &shape, "updates", call->status));
    return scatter_rows(call, target, &rows, updates);
}

int scatter_nd_cpu(Call *call) {
    VARIABLE_ACCESS(access);
    Tensor *target = call_target(call, call->in[2]->dtype, &access);
    return target ? scatter_nd(call, target, call->in[1], call->in[2]) : -1;
}

static int scatter_into_zeros_cpu(Call *call) {
    Shape shape;
    TRY(tensor_to_shape(call->in[2], &shape, call->status));
    Tensor *out = call_output(call, 0, &shape);
    if (!out)
        return -1;
    tensor_fill(out, NULL);
    return scatter_nd(call, out, call->in[0], call->in[1]);
}

/* Row numbers wrap around. Unlike TensorFlow's, these ops never change an input that something else still reads. */
static int inplace_cpu(Call *call) {
    const Tensor *indices = call->in[1];
    Shape shape = call->in[0]->shape;
    TRY(check_min_rank(call->in[0], 1, "x", call->status));
    TRY(tensor_check_rank(indices, 1, "i", call->status));
    int64_t limit = shape.dims[0];
    shape.dims[0] = indices->count;
    TRY(check_shape(call->in[2], &shape, "v", call->status));
    int64_t *picked = call_scratch(call, indices->count, sizeof *picked);
    VARIABLE_ACCESS(access);
    Tensor *target = picked ? call_target(call, call->in[0]->dtype, &access) : NULL;
    if (!target || target->count == 0)
        return target ? 0 : -1;
    for (int64_t i = 0; i < indices->count; i++)
        picked[i] = (tensor_index(indices, i) % limit + limit) % limit;
    return scatter_rows(call, target, &(Rows){picked, indices->count, target->count / limit}, call->in[2]);
}

#define POLICY "bad_indices_policy: string = ''", OP_STATE(bool, bad_indices_policy_init)
#define INTO_ROWS "x: T, i: int32, v: T -> y: T"
#define INTO_TENSOR "tensor: T, indices: Tindices, updates: T -> output: T"
#define COMBINED_INTO_TENSOR(name, formula, allowed) \
    { \
        name, INTO_TENSOR, "Tindices: index; " POLICY, .types = (allowed), .variant = COMBINE(formula), \
                                                       .cpu = scatter_nd_cpu, .gpu = GPU_COMPUTES \
    }

OP_TABLE({"ScatterNd", "indices: Tindices, updates: T, shape: Tindices -> output: T", POLICY, .types = TYPES_WITH_ZERO,
          .variant = COMBINE(ADD), .cpu = scatter_into_zeros_cpu, .gpu = GPU_COMPUTES},
         {"ScatterNdNonAliasingAdd", "input: T, indices: Tindices, updates: T -> output: T", "Tindices: index; " POLICY,
          .types = TYPES_NUMBER | TYPE(DT_BOOL), .variant = COMBINE(ADD), .cpu = scatter_nd_cpu},
         {"TensorScatterUpdate", INTO_TENSOR, POLICY, .cpu = scatter_nd_cpu, .gpu = GPU_COMPUTES},
         COMBINED_INTO_TENSOR("TensorScatterAdd", ADD, TYPES_NUMBER | TYPE(DT_BOOL)),
         COMBINED_INTO_TENSOR("TensorScatterSub", SUB, TYPES_NUMBER),
         COMBINED_INTO_TENSOR("TensorScatterMin", MIN, TYPES_REAL | TYPE(DT_BOOL)),
         COMBINED_INTO_TENSOR("TensorScatterMax", MAX, TYPES_REAL | TYPE(DT_BOOL)),
         {"InplaceUpdate", INTO_ROWS, .cpu = inplace_cpu},
         {"InplaceAdd", INTO_ROWS, .types = TYPES_NUMBER, .variant = COMBINE(ADD), .cpu = inplace_cpu},
         {"InplaceSub", INTO_ROWS, .types = TYPES_NUMBER, .variant = COMBINE(SUB), .cpu = inplace_cpu}, );
