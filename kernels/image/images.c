#include "kernels/image/images.h"

#include "kernels/math/elements.h"

int alignment_init(const OpNode *node, Alignment *ret, Status *status) {
    bool corners = attr_bool(node, "align_corners");
    bool centers = attr_declared(node, "half_pixel_centers") && attr_bool(node, "half_pixel_centers");
    if (corners && centers)
        return status_invalid(status, "align_corners and half_pixel_centers cannot both be true");
    *ret = corners ? ALIGN_CORNERS : centers ? ALIGN_CENTERS : ALIGN_ORIGINS;
    return 0;
}

int check_images(const Shape *shape, Status *status) {
    if (shape->rank != 4)
        return status_invalid(status, "Images must be 4-dimensional, but have shape %s", SHAPE_TEXT(shape));
    if (MIN(shape->dims[HEIGHT], shape->dims[WIDTH]) < 1 || MAX(shape->dims[HEIGHT], shape->dims[WIDTH]) > INT32_MAX)
        return status_invalid(status, "Image dimensions must be positive and below 2^31, but are %s",
                              SHAPE_TEXT(shape));
    return 0;
}

int shape_with_size(const Tensor *images, const Tensor *size, Shape *ret, Status *status) {
    TRY(check_images(&images->shape, status));
    TRY(check_shape(size, SHAPE(2), "size", status));
    *ret =
        *SHAPE(images->shape.dims[BATCH], tensor_index(size, 0), tensor_index(size, 1), images->shape.dims[CHANNELS]);
    return check_images(ret, status);
}

int resized_shape(Call *call, bool by_example, Shape *ret) {
    const Shape *given = &call->in[0]->shape, *example = &call->in[1]->shape;
    if (!by_example) {
        TRY(shape_with_size(call->in[0], call->in[1], ret, call->status));
        return ret->dims[CHANNELS] > 0 ? 0 : call_invalid(call, "An image must have at least one channel");
    }
    TRY(check_images(given, call->status));
    TRY(check_images(example, call->status));
    *ret = *SHAPE(given->dims[BATCH], example->dims[HEIGHT], example->dims[WIDTH], given->dims[CHANNELS]);
    return 0;
}

int call_float(Call *call, int index, const char *what, float *ret) {
    const Tensor *scalar = call->in[index];
    TRY(tensor_check_rank(scalar, 0, what, call->status));
    if (!dtype_in(scalar->dtype, TYPES_REAL))
        return call_invalid(call, "%s cannot be of type %s", what, dtype_name(scalar->dtype));
    elements_convert(DT_FLOAT, ret, scalar->dtype, scalar->data, 1);
    return 0;
}
