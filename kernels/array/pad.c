#include "kernels/array/pad.h"

#include "kernels/math/elements.h"

int margins_read(const Tensor *matrix, int first, int count, Margins *ret, Status *status) {
    TRY(check_shape(matrix, SHAPE(count, 2), "paddings or crops", status));
    *ret = (Margins){0};
    for (int i = 0; i < count; i++) {
        int64_t before = tensor_index(matrix, 2 * i), after = tensor_index(matrix, 2 * i + 1);
        if (before < 0 || after < 0)
            return status_invalid(status, "Paddings and crops must be non-negative, not %" PRId64, MIN(before, after));
        ret->before[first + i] = before;
        ret->after[first + i] = after;
    }
    return 0;
}

int margins_grow(const Margins *margins, Shape *shape, Status *status) {
    for (int i = 0; i < shape->rank; i++)
        if (__builtin_add_overflow(shape->dims[i], margins->before[i], &shape->dims[i]) ||
            __builtin_add_overflow(shape->dims[i], margins->after[i], &shape->dims[i]))
            return status_invalid(status, "The padded size of axis %d would overflow", i);
    return 0;
}

int margins_shrink(const Margins *margins, Shape *shape, Status *status) {
    for (int i = 0; i < shape->rank; i++) {
        if (shape->dims[i] - margins->before[i] < margins->after[i])
            return status_invalid(status,
                                  "Cannot take %" PRId64 " and %" PRId64 " from the size %" PRId64 " of axis %d",
                                  margins->before[i], margins->after[i], shape->dims[i], i);
        shape->dims[i] -= margins->before[i] + margins->after[i];
    }
    return 0;
}

void region_init_inside(Region *region, Tensor *padded, const Margins *margins, int axes) {
    region_init(region, padded);
    for (int i = 0; i < axes; i++)
        region_narrow(region, i, margins->before[i], padded->shape.dims[i] - margins->before[i] - margins->after[i], 1);
}

/* One of the two margins of an axis, without the corners that belong to earlier axes. */
static void region_init_margin(Region *region, Tensor *padded, const Margins *margins, int axis, bool after) {
    region_init_inside(region, padded, margins, axis);
    int64_t size = after ? margins->after[axis] : margins->before[axis];
    region_narrow(region, axis, after ? padded->shape.dims[axis] - size : 0, size, 1);
}

/* The margins are left unset. */
static Tensor *place_inside(Tensor *input, const Margins *margins, Status *status) {
    Shape shape = input->shape;
    if (margins_grow(margins, &shape, status) < 0)
        return NULL;
    if (shape_equal(&shape, &input->shape))
        return tensor_ref(input);
    Tensor *padded = tensor_new_on(input->gpu, input->dtype, &shape, status);
    if (padded) {
        Region inside;
        region_init_inside(&inside, padded, margins, shape.rank);
        region_unpack(&inside, input);
    }
    return padded;
}

Tensor *tensor_pad(Tensor *input, const Margins *margins, const void *element, Status *status) {
    Tensor *padded = place_inside(input, margins, status);
    for (int side = 0; padded && side < 2 * padded->shape.rank; side++) {
        Region margin;
        region_init_margin(&margin, padded, margins, side / 2, side % 2);
        region_fill(&margin, element);
    }
    return padded;
}

static int pad_cpu(Call *call) {
    Margins margins;
    TRY(margins_read(call->in[1], 0, call->in[0]->shape.rank, &margins, call->status));
    if (call->n_in > 2)
        TRY(tensor_check_rank(call->in[2], 0, "constant_values", call->status));
    call->out[0] = tensor_pad(call->in[0], &margins, call->n_in > 2 ? call->in[2]->data : NULL, call->status);
    return call->out[0] ? 0 : -1;
}

int mirror_init(const OpNode *node, void *state, Status *status) {
    TRY(*(int *)state = attr_choice(node, "mode", "SYMMETRIC|REFLECT", status));
    return 0;
}

static int check_mirrored(const Margins *margins, const Shape *inside, int skipped, Status *status) {
    for (int i = 0; i < inside->rank; i++) {
        int64_t wanted = MAX(margins->before[i], margins->after[i]);
        if (wanted > 0 && wanted > inside->dims[i] - skipped)
            return status_invalid(status, "paddings must be %s the size %" PRId64 " of axis %d, but one is %" PRId64,
                                  skipped ? "less than" : "no greater than", inside->dims[i], i, wanted);
    }
    return 0;
}

/* A margin, and the elements that it mirrors. */
static void region_init_mirror(Region *margin, Region *image, Tensor *padded, const Margins *margins, int side,
                               int skipped) {
    int axis = side / 2;
    region_init_margin(margin, padded, margins, axis, side % 2);
    *image = *margin;
    int64_t size = margin->axes[axis].size;
    region_narrow(image, axis, side % 2 ? -1 - skipped : 2 * size - 1 + skipped, size, -1);
}

int tensor_mirror_pad(Tensor *input, const Tensor *paddings, int skipped, Tensor **ret, Status *status) {
    Margins margins;
    TRY(margins_read(paddings, 0, input->shape.rank, &margins, status));
    TRY(check_mirrored(&margins, &input->shape, skipped, status));
    Tensor *out = *ret = place_inside(input, &margins, status);
    if (!out)
        return -1;
    for (int side = 2 * out->shape.rank; side-- > 0;) {
        Region margin, image;
        region_init_mirror(&margin, &image, out, &margins, side, skipped);
        region_copy(&margin, &image);
    }
    return 0;
}

static int mirror_pad_cpu(Call *call) {
    return tensor_mirror_pad(call->in[0], call->in[1], *(int *)call->state, call->out, call->status);
}

static int region_add(const Region *to, const Region *from, Status *status) {
    int64_t count = 1;
    for (int i = 0; i < to->rank; i++)
        count *= to->axes[i].size;
    _cleanup_(tensor_unrefp) Tensor *sum = tensor_new(to->tensor->dtype, SHAPE(count), status);
    _cleanup_(tensor_unrefp) Tensor *addend = sum ? tensor_new(sum->dtype, SHAPE(count), status) : NULL;
    if (!addend)
        return -1;
    region_pack(sum, to);
    region_pack(addend, from);
    elements_apply(FORMULA_ADD, sum->dtype, sum->data, sum->data, addend->data, count);
    region_unpack(to, sum);
    return 0;
}

static int mirror_pad_grad_cpu(Call *call) {
    Shape shape = call->in[0]->shape;
    Margins margins;
    TRY(margins_read(call->in[1], 0, shape.rank, &margins, call->status));
    TRY(margins_shrink(&margins, &shape, call->status));
    TRY(check_mirrored(&margins, &shape, *(int *)call->state, call->status));
    _cleanup_(tensor_unrefp) Tensor *folded = tensor_copy(call->in[0], call->status);
    if (!folded)
        return -1;
    Region margin, inside;
    for (int side = 0; side < 2 * shape.rank; side++) {
        region_init_mirror(&margin, &inside, folded, &margins, side, *(int *)call->state);
        TRY(region_add(&inside, &margin, call->status));
    }
    region_init_inside(&inside, folded, &margins, shape.rank);
    return call_output_region(call, 0, &shape, &inside);
}

#define PADS "input: T, paddings: Tpaddings -> output: T"

OP_TABLE({"Pad", PADS, "Tpaddings: index = int32", .types = TYPES_WITH_ZERO, .cpu = pad_cpu, .gpu = GPU_COMPUTES},
         {"PadV2", "input: T, paddings: Tpaddings, constant_values: T -> output: T", "Tpaddings: index = int32",
          .cpu = pad_cpu},
         {"MirrorPad", PADS, "Tpaddings: index = int32; mode: string", OP_STATE(int, mirror_init),
          .cpu = mirror_pad_cpu, .gpu = GPU_COMPUTES},
         {"MirrorPadGrad", PADS, "Tpaddings: index = int32; mode: string", .types = TYPES_NUMBER,
          OP_STATE(int, mirror_init), .cpu = mirror_pad_grad_cpu}, );
