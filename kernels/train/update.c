/* Adding to a variable, and changing some of its rows or elements. */
#include "kernels/array/scatter.h"
#include "kernels/gpu/map.h"
#include "kernels/math/elements.h"
#include "kernels/parallel.h"
#include "kernels/state/variable.h"

typedef struct Combine {
    Formula formula;
    const Tensor *target, *value;
} Combine;

static void combine_range(void *context, int64_t begin, int64_t end) {
    const Combine *combine = context;
    char *target = element_at(combine->target, begin);
    elements_apply(combine->formula, combine->target->dtype, target, target, element_at(combine->value, begin),
                   end - begin);
}

static int assign_combined_cpu(Call *call) {
    const Tensor *value = call->in[1];
    VARIABLE_ACCESS(access);
    TRY(variable_update(call, 1, value->dtype, &access));
    Combine combine = {*(const Formula *)call->kernel->op->variant, access.values[0], value};
    if (!shape_equal(&combine.target->shape, &value->shape))
        return call_invalid(call, "Cannot update variable with shape %s using a value with shape %s",
                            SHAPE_TEXT(&combine.target->shape), SHAPE_TEXT(&value->shape));
    g_autofree char *statement = combine.target->gpu ? statement_combine(combine.formula, value->dtype) : NULL;
    if (statement)
        MAP(call->gpu, statement, {combine.target, MAP_UPDATE}, {value, MAP_READ});
    else
        parallel_for(value->count, formula_nanoseconds(combine.formula, value->dtype), combine_range, &combine);
    return 0;
}

static int scatter_cpu(Call *call) {
    const Tensor *indices = call->in[1], *updates = call->in[2];
    const Formula *formula = call->kernel->op->variant;
    if (formula && *formula == FORMULA_DIV && dtype_in(updates->dtype, TYPES_INTEGER) &&
        elements_any_zero(updates->dtype, updates->data, updates->count))
        return call_invalid(call, "Integer division by zero: updates must not contain 0");
    VARIABLE_ACCESS(access);
    TRY(variable_update(call, 1, updates->dtype, &access));
    Tensor *target = access.values[0];
    TRY(check_min_rank(target, 1, "The variable", call->status));
    Shape shape = indices->shape;
    TRY(shape_extend(&shape, &target->shape, 1, target->shape.rank, call->status));
    if (updates->shape.rank > 0)
        TRY(check_shape(updates, &shape, "updates", call->status));
    Rows rows;
    TRY(rows_from_indices(call, indices, &target->shape, 0, &rows));
    return scatter_rows(call, target, &rows, updates);
}

#define CHANGES(how, allowed, kernel, use) \
    .types = (allowed), .flags = OP_WRITES | OP_STATEFUL, .variant = (how), .cpu = (kernel), .gpu = (use)

#define ASSIGN(name, how) \
    {"Assign" name, "ref: ref T, value: T -> output_ref: ref T", "use_locking: bool = false", \
     CHANGES(how, TYPES_NUMBER, assign_combined_cpu, GPU_ELEMENTWISE)}, \
    { \
        "Assign" name "VariableOp", "resource: resource, value: dtype ->", \
            CHANGES(how, TYPES_NUMBER, assign_combined_cpu, GPU_ELEMENTWISE) \
    }

#define INTO_REF "ref: ref T, indices: Tindices, updates: T -> output_ref: ref T"

#define SCATTER(name, how, allowed, locking) \
    {"Scatter" name, INTO_REF, "Tindices: index; use_locking: bool = " locking, \
     CHANGES(how, allowed, scatter_cpu, GPU_COMPUTES)}, \
    { \
        "ResourceScatter" name, "resource: resource, indices: Tindices, updates: dtype ->", "Tindices: index", \
            CHANGES(how, allowed, scatter_cpu, GPU_COMPUTES) \
    }

#define ND_ATTRS(locking) \
    "Tindices: index; bad_indices_policy: string = ''; use_locking: bool = " locking, \
        OP_STATE(bool, bad_indices_policy_init)

#define SCATTER_ND(name, how, allowed, locking) \
    {"ScatterNd" name, INTO_REF, ND_ATTRS(locking), CHANGES(how, allowed, scatter_nd_cpu, GPU_COMPUTES)}, { \
        "ResourceScatterNd" name, "ref: resource, indices: Tindices, updates: T ->", ND_ATTRS("true"), \
            CHANGES(how, allowed, scatter_nd_cpu, GPU_COMPUTES) \
    }

OP_TABLE(ASSIGN("Add", COMBINE(ADD)), ASSIGN("Sub", COMBINE(SUB)),

         SCATTER("Update", NULL, 0, "true"), SCATTER("Add", COMBINE(ADD), TYPES_NUMBER, "false"),
         SCATTER("Sub", COMBINE(SUB), TYPES_NUMBER, "false"), SCATTER("Mul", COMBINE(MUL), TYPES_NUMBER, "false"),
         SCATTER("Div", COMBINE(DIV), TYPES_NUMBER, "false"), SCATTER("Min", COMBINE(MIN), TYPES_REAL, "false"),
         SCATTER("Max", COMBINE(MAX), TYPES_REAL, "false"),

         SCATTER_ND("Update", NULL, 0, "true"), SCATTER_ND("Add", COMBINE(ADD), TYPES_NUMBER, "false"),
         SCATTER_ND("Sub", COMBINE(SUB), TYPES_NUMBER, "false"), SCATTER_ND("Min", COMBINE(MIN), TYPES_REAL, "false"),
         SCATTER_ND("Max", COMBINE(MAX), TYPES_REAL, "false"), );
