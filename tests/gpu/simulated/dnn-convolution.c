/* Executing a graph of one convolution. A filter's axes are output channels, input channels of a group, and taps. */
#include <string.h>

#include "tests/gpu/simulated/dnn-descriptors.h"

enum { X, W, Y, ARRAYS };

typedef struct Convolution {
    Work work;
    Array arrays[ARRAYS];
    int64_t ids[ARRAYS], alignments[ARRAYS];
    Window window;
    int result;
    Engine engine;
    void *workspace;
} Convolution;

#define NAMES(operation, x, w, y) \
    { \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##operation##_##x, CUDNN_ATTR_OPERATION_CONVOLUTION_##operation##_##w, \
            CUDNN_ATTR_OPERATION_CONVOLUTION_##operation##_##y, \
            CUDNN_ATTR_OPERATION_CONVOLUTION_##operation##_CONV_DESC, \
            CUDNN_ATTR_OPERATION_CONVOLUTION_##operation##_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_##operation##_BETA \
    }
enum { WINDOW = ARRAYS, ALPHA, BETA, N_NAMES };
/* By the array that is the result. */
static const cudnnBackendAttributeName_t names[ARRAYS][N_NAMES] = {
    NAMES(BWD_DATA, DX, W, DY),
    NAMES(BWD_FILTER, X, DW, DY),
    NAMES(FORWARD, X, W, Y),
};

static void read_tensor(Convolution *c, int array, const Descriptor *tensor) {
    descriptor_check(tensor, CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    const Attribute *sizes = attribute_get(tensor, CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, 0);
    c->arrays[array] =
        array_make(VALUE(cudnnDataType_t, tensor, CUDNN_ATTR_TENSOR_DATA_TYPE, DATA_TYPE), sizes->count, sizes->values,
                   VALUES(int64_t, tensor, CUDNN_ATTR_TENSOR_STRIDES, INT64, sizes->count));
    c->ids[array] = VALUE(int64_t, tensor, CUDNN_ATTR_TENSOR_UNIQUE_ID, INT64);
    c->alignments[array] = VALUE(int64_t, tensor, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, INT64);
    REQUIRE(c->arrays[array].dtype == c->arrays[X].dtype && c->arrays[array].rank == c->arrays[X].rank,
            "the tensors' types or ranks differ");
}

static void read_window(Convolution *c, const Descriptor *d) {
    descriptor_check(d, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
    int64_t rank = VALUE(int64_t, d, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, INT64);
    REQUIRE(rank == c->arrays[X].rank - 2, "the window has another rank");
    REQUIRE(VALUE(cudnnConvolutionMode_t, d, CUDNN_ATTR_CONVOLUTION_CONV_MODE, CONVOLUTION_MODE) ==
                CUDNN_CROSS_CORRELATION,
            "not simulated");
    REQUIRE(VALUE(cudnnDataType_t, d, CUDNN_ATTR_CONVOLUTION_COMP_TYPE, DATA_TYPE) ==
                (c->arrays[X].dtype == DT_DOUBLE ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT),
            "the compute type does not suit the data");

    Window *w = &c->window;
    *w = (Window){{1}, {1}, {1}};
    for (int64_t i = 0, axis = SPACE - rank; i < rank; i++, axis++) {
        w->sizes[axis] = c->arrays[W].space[axis];
        w->strides[axis] = VALUES(int64_t, d, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, INT64, rank)[i];
        w->dilations[axis] = VALUES(int64_t, d, CUDNN_ATTR_CONVOLUTION_DILATIONS, INT64, rank)[i];
        w->paddings[axis] = VALUES(int64_t, d, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, INT64, rank)[i];
        int64_t behind = VALUES(int64_t, d, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, INT64, rank)[i];
        REQUIRE(w->strides[axis] > 0 && w->dilations[axis] > 0 && w->paddings[axis] >= 0 && behind >= 0,
                "a bad window");
        int64_t slack =
            c->arrays[X].space[axis] + w->paddings[axis] + behind - (w->sizes[axis] - 1) * w->dilations[axis] - 1;
        REQUIRE(slack >= 0 && c->arrays[Y].space[axis] == 1 + slack / w->strides[axis],
                "the output's size does not follow from the window");
    }
}

static void read_operation(Convolution *c, const Descriptor *operation) {
    c->result = operation->type == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR     ? X
                : operation->type == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR ? W
                                                                                                    : Y;
    const cudnnBackendAttributeName_t *name = names[c->result];
    for (int i = 0; i < ARRAYS; i++)
        read_tensor(c, i, LINK(operation, name[i]));
    read_window(c, LINK(operation, name[WINDOW]));

    const Array *x = &c->arrays[X], *w = &c->arrays[W], *y = &c->arrays[Y];
    REQUIRE(x->batch == y->batch && w->batch == y->channels && x->channels % w->channels == 0 &&
                y->channels % (x->channels / w->channels) == 0,
            "the batches or channels disagree");
    cudnnBackendAttributeType_t factor = x->dtype == DT_DOUBLE ? CUDNN_TYPE_DOUBLE : CUDNN_TYPE_FLOAT;
    require_overwriting(x->dtype, attribute_get(operation, name[ALPHA], factor, 1)->values,
                        attribute_get(operation, name[BETA], factor, 1)->values);
}

void convolution_check(const Descriptor *operation) {
    read_operation(&(Convolution){0}, operation);
}

/* As [batch][pixels][channels]. The result starts as zeros. */
static double *unpack(const Convolution *c, int which) {
    const Array *array = &c->arrays[which];
    double *values = g_new0(double, array->batch *space_count(array->space) * array->channels), *next = values;
    for (int64_t n = 0; n < array->batch && which != c->result; n++)
        for (int64_t pixel = 0; pixel < space_count(array->space); pixel++)
            for (int64_t channel = 0; channel < array->channels; channel++) {
                double value = AT(array, n, channel, pixel);
                *next++ = c->engine == ENGINE_CONVERTS_DOWN ? bfloat16_to_float(float_to_bfloat16((float)value))
                          : c->engine == ENGINE_TENSOR_CORES && array->dtype == DT_FLOAT ? number_to_tf32(value)
                                                                                         : value;
            }
    return values;
}

/* One tap at one pixel of one image. */
static void accumulate(const Convolution *c, double *x, double *w, double *y) {
    int64_t depth = c->arrays[W].channels, filter_size = depth * space_count(c->window.sizes);
    int64_t per_group = c->arrays[Y].channels / (c->arrays[X].channels / depth);
    for (int64_t k = 0; k < c->arrays[Y].channels; k++) {
        double *group = x + k / per_group * depth, *filter = w + k * filter_size;
        for (int64_t i = 0; i < depth; i++) {
            if (c->result == Y)
                y[k] += group[i] * filter[i];
            else if (c->result == X)
                group[i] += y[k] * filter[i];
            else
                filter[i] += y[k] * group[i];
        }
    }
}

static void run(const Work *work) {
    const Convolution *c = container_of(work, Convolution, work);
    if (c->workspace)
        memset(c->workspace, 0xff, ENGINE_WORKSPACE(c->engine));
    const Array *in = &c->arrays[X], *out = &c->arrays[Y], *result = &c->arrays[c->result];
    g_autofree double *x = unpack(c, X), *w = unpack(c, W), *y = unpack(c, Y);
    for (int64_t pixel = 0; pixel < space_count(out->space); pixel++)
        for (int64_t tap = 0; tap < space_count(c->window.sizes); tap++) {
            int64_t source = window_pixel(&c->window, in, out, pixel, tap);
            for (int64_t n = 0; n < in->batch && source >= 0; n++)
                accumulate(c, x + (n * space_count(in->space) + source) * in->channels, w + tap * c->arrays[W].channels,
                           y + (n * space_count(out->space) + pixel) * out->channels);
        }

    const double *next = c->result == X ? x : c->result == W ? w : y;
    for (int64_t n = 0; n < result->batch; n++)
        for (int64_t pixel = 0; pixel < space_count(result->space); pixel++)
            for (int64_t channel = 0; channel < result->channels; channel++)
                PUT(result, *next++, n, channel, pixel);
}

static void *pointer_for(const Descriptor *pack, int64_t id) {
    for (int i = 0; i < ARRAYS; i++)
        if (VALUES(int64_t, pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, INT64, ARRAYS)[i] == id)
            return VALUES(void *, pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, VOID_PTR, ARRAYS)[i];
    violation(__func__, "the variant pack lacks a tensor");
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t executionPlan,
                                  cudnnBackendDescriptor_t variantPack) {
    ENTER();
    FAIL_IF_RUINED(CUDNN_STATUS_EXECUTION_FAILED);
    const Descriptor *plan = descriptor_check(executionPlan, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    const Descriptor *pack = descriptor_check(variantPack, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    if (plan->engine == ENGINE_FAILS)
        return CUDNN_STATUS_NOT_SUPPORTED;

    Convolution *c = work_new(sizeof(Convolution), "a convolution", run);
    work_set_owner(&c->work, executionPlan);
    read_operation(c, LINK(plan->graph, CUDNN_ATTR_OPERATIONGRAPH_OPS));
    for (int i = 0; i < ARRAYS; i++)
        c->arrays[i] = array_use(&c->work, c->arrays[i], pointer_for(pack, c->ids[i]), c->alignments[i]);
    for (int i = 0; i < ARRAYS; i++)
        REQUIRE(i == c->result || c->arrays[i].data != c->arrays[c->result].data, "the result is an operand");
    c->engine = plan->engine;
    if (ENGINE_WORKSPACE(c->engine) > 0) {
        c->workspace = VALUE(void *, pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, VOID_PTR);
        work_use(&c->work, c->workspace, ENGINE_WORKSPACE(c->engine), 16);
    }
    c->work.duration += c->engine == ENGINE_PLAIN;
    simulated_state()->slow_calls += c->engine == ENGINE_PLAIN;
    stream_add(dnn_stream(handle), &c->work, &simulated_state()->library_calls);
    return CUDNN_STATUS_SUCCESS;
}
