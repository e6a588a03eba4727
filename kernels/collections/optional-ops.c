/* Optionals, and FakeParam: the two ways in which a branch stands in for a value that only the other one computes. */
#include "kernels/collections/arithmetic.h"
#include "kernels/collections/variant.h"

static int from_value_cpu(Call *call) {
    Variant *optional = call_output_variant(call, VARIANT_OPTIONAL, NULL);
    return optional ? items_extend(&optional->items, &(Items){call->in, call->n_in}, call->status) : -1;
}

static int has_value_cpu(Call *call) {
    const Variant *optional = call_variant(call, VARIANT_OPTIONAL);
    if (!optional || !call_output(call, 0, SHAPE()))
        return -1;
    *(bool *)call->out[0]->data = optional->items.count > 0;
    return 0;
}

typedef struct Expected {
    Arena arena;
    Shape *shapes;
} Expected;

static int get_value_init(const OpNode *node, void *state, Status *status) {
    const AttrList *shapes = attr_list(node, "output_shapes");
    if (shapes->n_shape != (size_t)node->n_outputs)
        return status_invalid(status, "There are %d output types but %zu shapes", node->n_outputs, shapes->n_shape);
    Expected *expected = state;
    if (!(expected->shapes = arena_new(&expected->arena, Shape, shapes->n_shape, status)))
        return -1;
    for (size_t i = 0; i < shapes->n_shape; i++)
        TRY(shape_from_proto(shapes->shape[i], &expected->shapes[i], status));
    return 0;
}

static void get_value_destroy(void *state) {
    arena_clear(&((Expected *)state)->arena);
}

static int get_value_cpu(Call *call) {
    const Variant *optional = call_variant(call, VARIANT_OPTIONAL);
    if (!optional)
        return -1;
    if (optional->items.count == 0)
        return call_invalid(call, "The given optional does not have a value.");
    if (optional->items.count != call->n_out)
        return call_invalid(call, "The optional has %" PRId64 " components, not %d", optional->items.count,
                            call->n_out);
    const Shape *expected = ((Expected *)call->state)->shapes;
    for (int i = 0; i < call->n_out; i++) {
        Tensor *value = optional->items.at[i];
        if (value->dtype != call->kernel->output_types[i] || !shape_compatible(&value->shape, &expected[i]))
            return call_invalid(call, "Component %d of the optional is %s %s, not %s %s", i, dtype_name(value->dtype),
                                SHAPE_TEXT(&value->shape), dtype_name(call->kernel->output_types[i]),
                                SHAPE_TEXT(&expected[i]));
        call_forward(call, i, value);
    }
    return 0;
}

static int fake_param_init(const OpNode *node, void *state, Status *status) {
    Shape *shape = state;
    TRY(attr_shape(node, "shape", shape, status));
    shape->rank = MAX(shape->rank, 0);
    for (int i = 0; i < shape->rank; i++)
        shape->dims[i] = MAX(shape->dims[i], 0);
    return 0;
}

static int fake_param_cpu(Call *call) {
    return (call->out[0] = tensor_zeros(call->kernel->output_types[0], call->state, call->status)) ? 0 : -1;
}

OP_TABLE({"OptionalNone", "-> optional: variant", .cpu = from_value_cpu, .gpu = GPU_PASSES},
         {"OptionalFromValue", "components: Toutput_types[] -> optional: variant", .cpu = from_value_cpu,
          .gpu = GPU_PASSES},
         {"OptionalHasValue", "optional: variant -> has_value: bool", .cpu = has_value_cpu, .gpu = GPU_PASSES},
         {"OptionalGetValue", "optional: variant -> components: output_types[]", "output_shapes: list(shape)",
          OP_STATE(Expected, get_value_init), .destroy = get_value_destroy, .cpu = get_value_cpu, .gpu = GPU_PASSES},
         {"FakeParam", "-> output: dtype", "shape: shape", OP_STATE(Shape, fake_param_init), .cpu = fake_param_cpu});
