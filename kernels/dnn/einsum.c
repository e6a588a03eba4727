/* Einsum, as one batched matrix product. Each operand is arranged as [batch, free, contracted], without a copy where
 * it is already stored that way or transposed. */
#include "kernels/array/region.h"
#include "kernels/dnn/matmul.h"
#include "kernels/math/elements.h"
#include "kernels/nn/adapter.h"

/* A label is a character of the equation, or one of the dimensions of the ellipsis, counted from its last. */
#define FIRST_ELLIPSIS_LABEL 256
#define LABEL_COUNT (FIRST_ELLIPSIS_LABEL + SHAPE_MAX_RANK)
#define OUTPUT 2

typedef struct Labels {
    int count;
    int list[SHAPE_MAX_RANK];
} Labels;

typedef struct Subscript {
    Labels named;
    int ellipsis; /* How many labels come before it, or -1 if there is none. */
} Subscript;

typedef struct Einsum {
    Subscript subscripts[OUTPUT + 1];
    Adapter adapter;
} Einsum;

static int parse_subscript(const char *text, Subscript *subscript, Status *status) {
    subscript->ellipsis = -1;
    for (const char *c = text; *c; c++) {
        if (g_str_has_prefix(c, "...") && subscript->ellipsis < 0) {
            subscript->ellipsis = subscript->named.count;
            c += 2;
        } else if (*c == '.' || subscript->named.count == SHAPE_MAX_RANK) {
            return status_invalid(status, "A subscript may have one ellipsis and %d labels, unlike '%s'",
                                  SHAPE_MAX_RANK, text);
        } else {
            subscript->named.list[subscript->named.count++] = (uint8_t)*c;
        }
    }
    return 0;
}

static int einsum_init(const OpNode *node, void *state, Status *status) {
    Einsum *op = state;
    g_autofree char *equation = attr_string(node, "equation");
    g_auto(GStrv) sides = g_strsplit(equation, "->", 3);
    if (g_strv_length(sides) != 2)
        return status_invalid(status, "Expecting exactly one '->' in the equation '%s'", equation);
    g_auto(GStrv) operands = g_strsplit(sides[0], ",", 3);
    int count = MAX((int)g_strv_length(operands), 1);
    if (count > 2 || count != node->n_inputs)
        return status_invalid(status, "The equation '%s' must have a subscript for each of 1 or 2 inputs, here %d",
                              equation, node->n_inputs);
    for (int i = 0; i < count; i++)
        TRY(parse_subscript(operands[i] ? operands[i] : "", &op->subscripts[i], status));
    TRY(parse_subscript(sides[1], &op->subscripts[OUTPUT], status));
    op->adapter = adapter_for(node, gemm_type(node->output_types[0]), ADAPT_ALL, 1);
    return 0;
}

typedef enum Role {
    ROLE_BATCH,
    ROLE_FREE,
    ROLE_CONTRACTED = ROLE_FREE + 2,
    ROLE_SUMMED,
    ROLE_COUNT = ROLE_SUMMED + 2
} Role;

typedef struct Plan {
    Labels axes[OUTPUT + 1];
    int64_t sizes[LABEL_COUNT];
    uint8_t users[LABEL_COUNT]; /* A bit for each operand, and for the output. */
    Labels roles[ROLE_COUNT];   /* The free and the summed labels have a list for each operand. */
} Plan;

static Labels expand(const Subscript *subscript, int ellipsis_rank) {
    Labels labels = {0};
    for (int i = 0; i <= subscript->named.count; i++) {
        for (int j = ellipsis_rank - 1; i == subscript->ellipsis && j >= 0; j--)
            labels.list[labels.count++] = FIRST_ELLIPSIS_LABEL + j;
        if (i < subscript->named.count)
            labels.list[labels.count++] = subscript->named.list[i];
    }
    return labels;
}

/* Returns the rank of the operand's ellipsis. */
static int bind_operand(Call *call, int index, Plan *plan) {
    const Subscript *subscript = &((const Einsum *)call->state)->subscripts[index];
    const Shape *shape = &call->in[index]->shape;
    int extra = shape->rank - subscript->named.count;
    if (extra < 0 || (extra > 0 && subscript->ellipsis < 0))
        return call_invalid(call, "Expected input %d to have rank %d, but it has shape %s", index,
                            subscript->named.count, SHAPE_TEXT(shape));
    plan->axes[index] = expand(subscript, extra);
    for (int i = 0; i < shape->rank; i++) {
        int label = plan->axes[index].list[i];
        /* An operand that is broadcast along a dimension simply does not use it. */
        if (label >= FIRST_ELLIPSIS_LABEL && shape->dims[i] == 1)
            continue;
        if (plan->users[label] && plan->sizes[label] != shape->dims[i])
            return call_invalid(call, "Expected dimension %" PRId64 " at axis %d of the input shaped %s",
                                plan->sizes[label], i, SHAPE_TEXT(shape));
        plan->sizes[label] = shape->dims[i];
        plan->users[label] |= 1 << index;
    }
    return extra;
}

static int bind_output(Call *call, int ellipsis_rank, Plan *plan, Shape *shape) {
    const Subscript *subscript = &((const Einsum *)call->state)->subscripts[OUTPUT];
    if (ellipsis_rank > 0 && subscript->ellipsis < 0)
        return call_invalid(call, "The inputs have %d broadcasting dimensions, but the output has no ellipsis",
                            ellipsis_rank);
    if (ellipsis_rank + subscript->named.count > SHAPE_MAX_RANK)
        return call_invalid(call, "The output would have more than %d dimensions", SHAPE_MAX_RANK);
    plan->axes[OUTPUT] = expand(subscript, ellipsis_rank);
    shape->rank = plan->axes[OUTPUT].count;
    for (int i = 0; i < shape->rank; i++) {
        int label = plan->axes[OUTPUT].list[i];
        if (!plan->users[label] && label < FIRST_ELLIPSIS_LABEL)
            return call_invalid(call, "The output has the label '%c', which no input has", label);
        shape->dims[i] = plan->users[label] ? plan->sizes[label] : 1;
    }
    return 0;
}

/* Labels that are kept come in the output's order, so that the product is usually the output as it is. */
static void assign_roles(Plan *plan) {
    bool assigned[LABEL_COUNT] = {0};
    static const int order[] = {OUTPUT, 0, 1};
    for (size_t i = 0; i < G_N_ELEMENTS(order); i++)
        for (int j = 0; j < plan->axes[order[i]].count; j++) {
            int label = plan->axes[order[i]].list[j], users = plan->users[label];
            if (assigned[label] || !users)
                continue;
            assigned[label] = true;
            bool kept = order[i] == OUTPUT, shared = users == 3;
            Labels *role = &plan->roles[shared ? (kept ? ROLE_BATCH : ROLE_CONTRACTED)
                                               : (kept ? ROLE_FREE : ROLE_SUMMED) + (users == 2)];
            role->list[role->count++] = label;
        }
}

/* Sees `tensor`, whose axes have the given labels, with an axis for each label of each role in turn. A label that the
 * tensor repeats walks a diagonal. `shape` gets one size for each role. Returns whether nothing needs to move. */
static bool arrange(const Plan *plan, Tensor *tensor, const Labels *axes, const Role *roles, int n_roles,
                    Region *region, Shape *shape) {
    Region stored;
    region_init(&stored, tensor);
    *region = (Region){tensor};
    shape->rank = n_roles;
    for (int i = 0; i < n_roles; i++) {
        const Labels *labels = &plan->roles[roles[i]];
        shape->dims[i] = 1;
        for (int j = 0; j < labels->count; j++) {
            Axis axis = {plan->sizes[labels->list[j]]};
            for (int k = 0; k < axes->count; k++)
                axis.stride += axes->list[k] == labels->list[j] ? stored.axes[k].stride : 0;
            region->axes[region->rank++] = axis;
            shape->dims[i] *= axis.size;
        }
    }
    int64_t contiguous = 1;
    for (int i = region->rank - 1; i >= 0; contiguous *= region->axes[i--].size)
        if (region->axes[i].size != 1 && region->axes[i].stride != contiguous)
            return false;
    return contiguous == tensor->count;
}

/* Sums away the last dimension, as a product with a column of ones. */
static Tensor *sum_last(Tensor *tensor, Status *status) {
    int64_t count = tensor->shape.dims[tensor->shape.rank - 1];
    if (count == 1)
        return tensor_ref(tensor);
    _cleanup_(tensor_unrefp) Tensor *ones = tensor_new_on(tensor->gpu, tensor->dtype, SHAPE(count, 1), status);
    if (!ones)
        return NULL;
    double one[2];
    elements_convert(ones->dtype, one, DT_INT8, &(int8_t){1}, 1);
    tensor_fill(ones, one);
    return matmul(tensor, AS_STORED, ones, AS_STORED, status);
}

/* Gives [batch, free, contracted], or with `swapped` set, [batch, contracted, free]. */
static Tensor *prepare_operand(Call *call, const Plan *plan, int index, bool *swapped) {
    Tensor *input = call->in[index];
    Role plain[] = {ROLE_BATCH, ROLE_FREE + index, ROLE_CONTRACTED, ROLE_SUMMED + index};
    Role transposed[] = {ROLE_BATCH, ROLE_CONTRACTED, ROLE_FREE + index, ROLE_SUMMED + index};
    Region region;
    Shape shape;
    *swapped = arrange(plan, input, &plan->axes[index], transposed, 4, &region, &shape);
    bool in_place = *swapped || arrange(plan, input, &plan->axes[index], plain, 4, &region, &shape);

    _cleanup_(tensor_unrefp) Tensor *arranged = in_place
                                                    ? tensor_view(input, input->dtype, &shape, 0, call->status)
                                                    : tensor_new_on(input->gpu, input->dtype, &shape, call->status);
    if (!arranged)
        return NULL;
    if (!in_place)
        region_pack(arranged, &region);
    _cleanup_(tensor_unrefp) Tensor *summed = sum_last(arranged, call->status);
    shape.rank = 3;
    return summed ? tensor_view(summed, summed->dtype, &shape, 0, call->status) : NULL;
}

static Tensor *contract(Call *call, const Plan *plan) {
    bool a_swapped, b_swapped;
    _cleanup_(tensor_unrefp) Tensor *a = prepare_operand(call, plan, 0, &a_swapped);
    if (!a || call->n_in == 1)
        return g_steal_pointer(&a);
    _cleanup_(tensor_unrefp) Tensor *b = prepare_operand(call, plan, 1, &b_swapped);
    return b ? matmul(a, a_swapped ? TRANSPOSED : AS_STORED, b, b_swapped ? AS_STORED : TRANSPOSED, call->status)
             : NULL;
}

static int einsum_kernel(Call *call) {
    Plan plan = {0};
    int ellipsis_rank = 0;
    bool empty = false;
    for (int i = 0; i < call->n_in; i++) {
        int rank = bind_operand(call, i, &plan);
        TRY(rank);
        ellipsis_rank = MAX(ellipsis_rank, rank);
        empty |= call->in[i]->count == 0;
    }
    Shape shape, by_role;
    TRY(bind_output(call, ellipsis_rank, &plan, &shape));
    assign_roles(&plan);
    Tensor *output = call_output(call, 0, &shape);
    if (!output)
        return -1;
    if (empty) {
        tensor_fill(output, NULL);
        return 0;
    }

    _cleanup_(tensor_unrefp) Tensor *product = contract(call, &plan);
    if (!product)
        return -1;
    Region region;
    if (arrange(&plan, output, &plan.axes[OUTPUT], (Role[]){ROLE_BATCH, ROLE_FREE, ROLE_FREE + 1}, 3, &region,
                &by_role)) {
        tensor_unref(g_steal_pointer(&call->out[0]));
        return call_output_view(call, 0, product, &shape, 0);
    }
    if (product->count != output->count)
        tensor_fill(output, NULL);
    region_unpack(&region, product);
    return 0;
}

static int einsum_cpu(Call *call) {
    return adapter_run(&((const Einsum *)call->state)->adapter, call, einsum_kernel);
}

OP_TABLE({"Einsum", "inputs: N * T -> output: T", "equation: string", TYPES_NUMBER, OP_STATE(Einsum, einsum_init),
          .cpu = einsum_cpu, .gpu = GPU_COMPUTES});
