#include "kernels/data/structure.h"

#include "common/memory.h"
#include "kernels/collections/join.h"
#include "kernels/collections/variant.h"

/* The types follow the shapes in one block. */
#define COMPONENT_BYTES (sizeof(Shape) + sizeof(DType))

int structure_init(Structure *structure, const DType *types, int width, Status *status) {
    Shape *shapes = memory_alloc(width * COMPONENT_BYTES, status);
    if (!shapes)
        return -1;
    *structure = (Structure){width, (DType *)(shapes + width), shapes};
    for (int i = 0; i < width; i++) {
        structure->types[i] = types[i];
        structure->shapes[i] = (Shape){SHAPE_UNKNOWN};
    }
    return 0;
}

int structure_read(const OpNode *node, Structure *structure, Status *status) {
    const AttrList *types = attr_list(node, attr_declared(node, "output_types") ? "output_types" : "Toutput_types");
    const AttrList *shapes = attr_list(node, "output_shapes");
    if (types->n_type > STRUCTURE_MAX_WIDTH)
        return status_invalid(status, "An element can have at most %d components", STRUCTURE_MAX_WIDTH);
    if (shapes->n_shape > 0 && shapes->n_shape != types->n_type)
        return status_invalid(status, "There are %zu output types but %zu shapes", types->n_type, shapes->n_shape);
    TRY(structure_init(structure, (const DType *)types->type, (int)types->n_type, status));
    for (size_t i = 0; i < types->n_type; i++)
        if (!dtype_supported(structure->types[i]))
            return status_set(status, STATUS_UNIMPLEMENTED, "flowd has no datasets of type %s",
                              dtype_name(structure->types[i]));
    for (size_t i = 0; i < shapes->n_shape; i++)
        TRY(shape_from_proto(shapes->shape[i], &structure->shapes[i], status));
    return 0;
}

int structure_copy(Structure *to, const Structure *from, Status *status) {
    TRY(structure_init(to, from->types, from->width, status));
    memcpy(to->shapes, from->shapes, from->width * sizeof(Shape));
    return 0;
}

void structure_clear(Structure *structure) {
    memory_free(structure->shapes, structure->width * COMPONENT_BYTES);
    *structure = (Structure){0};
}

int structure_check_types(const Structure *expected, const DType *types, int width, Status *status) {
    if (width != expected->width)
        return status_invalid(status, "Expected elements of %d components, but they have %d", expected->width, width);
    for (int i = 0; i < width; i++)
        if (types[i] != expected->types[i])
            return status_invalid(status, "Data type mismatch at component %d: expected %s but got %s", i,
                                  dtype_name(expected->types[i]), dtype_name(types[i]));
    return 0;
}

static int check_shape_at(const Structure *expected, int index, const Shape *shape, Status *status) {
    if (shape_compatible(&expected->shapes[index], shape))
        return 0;
    return status_invalid(status, "Incompatible shapes at component %d: expected %s but got %s", index,
                          SHAPE_TEXT(&expected->shapes[index]), SHAPE_TEXT(shape));
}

int structure_check_compatible(const Structure *expected, const Structure *given, Status *status) {
    TRY(structure_check_types(expected, given->types, given->width, status));
    for (int i = 0; i < given->width; i++)
        TRY(check_shape_at(expected, i, &given->shapes[i], status));
    return 0;
}

int structure_check_shapes(const Structure *expected, Tensor *const *element, Status *status) {
    for (int i = 0; i < expected->width; i++)
        TRY(check_shape_at(expected, i, &element[i]->shape, status));
    return 0;
}

size_t element_bytes(Tensor *const *element, int width) {
    size_t bytes = 0;
    for (int i = 0; i < width; i++) {
        bytes += sizeof(Tensor) + tensor_bytes(element[i]);
        for (int64_t j = 0; element[i]->dtype == DT_STRING && j < element[i]->count; j++)
            bytes += string_size(tensor_object(element[i], j));
    }
    return bytes;
}

Tensor *scalar_new(DType dtype, int64_t value, Status *status) {
    Tensor *tensor = tensor_new(dtype, SHAPE(), status);
    if (tensor && dtype == DT_BOOL)
        *(bool *)tensor->data = value;
    else if (tensor)
        tensor_set_index(tensor, 0, value);
    return tensor;
}

Tensor *scalar_of_object(DType dtype, void *object, Status *status) {
    Tensor *tensor = tensor_new(dtype, SHAPE(), status);
    if (tensor)
        tensor_set_object(tensor, 0, object);
    else
        object_unref(object);
    return tensor;
}

static int set_variant(Tensor *tensor, int64_t index, VariantKind kind, const Items *items, Status *status) {
    Variant *variant = variant_new(kind, NULL, status);
    tensor_set_object(tensor, index, variant);
    for (int64_t i = 0; i < items->count; i++)
        tensor_own_elements(items->at[i]);
    return variant ? items_extend(&variant->items, items, status) : -1;
}

Tensor *sparse_component(Tensor *const parts[3], Status *status) {
    _cleanup_(tensor_unrefp) Tensor *tensor = tensor_new(DT_VARIANT, SHAPE(3), status);
    for (int i = 0; tensor && i < 3; i++)
        if (set_variant(tensor, i, VARIANT_TENSOR, &(Items){(Tensor **)parts + i, 1}, status) < 0)
            return NULL;
    return g_steal_pointer(&tensor);
}

Tensor *ragged_component(Tensor *splits, Tensor *values, Status *status) {
    _cleanup_(tensor_unrefp) Tensor *tensor = tensor_new(DT_VARIANT, SHAPE(), status);
    if (!tensor || set_variant(tensor, 0, VARIANT_RAGGED, &(Items){(Tensor *[]){splits, values}, 2}, status) < 0)
        return NULL;
    return g_steal_pointer(&tensor);
}

static size_t row_bytes(const Tensor *tensor) {
    return shape_product(&tensor->shape, 1, tensor->shape.rank) * dtype_size(tensor->dtype);
}

Tensor *tensor_row(Tensor *tensor, int64_t row, Status *status) {
    Shape shape = shape_tail(&tensor->shape);
    return tensor_view(tensor, tensor->dtype, &shape, row * row_bytes(tensor), status);
}

Tensor *tensor_rows(Tensor *tensor, int64_t first, int64_t count, Status *status) {
    Shape shape = tensor->shape;
    shape.dims[0] = count;
    return tensor_view(tensor, tensor->dtype, &shape, first * row_bytes(tensor), status);
}
