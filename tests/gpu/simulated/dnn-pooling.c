/* cuDNN's pooling. The gradient of a maximum goes to the first element that equals it. */
#include <math.h>

#include "tests/gpu/simulated/dnn.h"

#define POOLING "pooling descriptor"

struct cudnnPoolingStruct {
    cudnnPoolingMode_t mode;
    cudnnNanPropagation_t nan;
    int rank;
    Window window;
};

typedef struct Pooling {
    Work work;
    struct cudnnPoolingStruct how;
    Array x, y, dy, dx;
} Pooling;

cudnnStatus_t cudnnCreatePoolingDescriptor(cudnnPoolingDescriptor_t *poolingDesc) {
    ENTER();
    *poolingDesc = handle_new(POOLING, sizeof **poolingDesc, false);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroyPoolingDescriptor(cudnnPoolingDescriptor_t poolingDesc) {
    ENTER();
    handle_free(poolingDesc, POOLING);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetPoolingNdDescriptor(cudnnPoolingDescriptor_t poolingDesc, cudnnPoolingMode_t mode,
                                          cudnnNanPropagation_t maxpoolingNanOpt, int nbDims, const int windowDimA[],
                                          const int paddingA[], const int strideA[]) {
    ENTER();
    handle_check(poolingDesc, POOLING);
    REQUIRE(nbDims == 2 || nbDims == 3, "a window of rank %d", nbDims);
    REQUIRE(mode == CUDNN_POOLING_MAX || mode == CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING, "not simulated");
    Window window = {{1}, {1}, {1, 1, 1}};
    for (int i = 0; i < nbDims; i++) {
        REQUIRE(windowDimA[i] > 0 && strideA[i] > 0 && paddingA[i] >= 0, "a bad window");
        if (paddingA[i] >= windowDimA[i])
            return CUDNN_STATUS_NOT_SUPPORTED;
        window.sizes[SPACE - nbDims + i] = windowDimA[i];
        window.strides[SPACE - nbDims + i] = strideA[i];
        window.paddings[SPACE - nbDims + i] = paddingA[i];
    }
    *poolingDesc = (struct cudnnPoolingStruct){mode, maxpoolingNanOpt, nbDims, window};
    return CUDNN_STATUS_SUCCESS;
}

static int64_t find_pixels(const Pooling *p, int64_t pixel, int64_t *found) {
    int64_t count = 0;
    for (int64_t tap = 0; tap < space_count(p->how.window.sizes); tap++)
        count += (found[count] = window_pixel(&p->how.window, &p->x, &p->y, pixel, tap)) >= 0;
    REQUIRE(count > 0, "a window lies wholly in the padding");
    return count;
}

static void run_forward(const Work *work) {
    const Pooling *p = container_of(work, Pooling, work);
    g_autofree int64_t *pixels = g_new(int64_t, space_count(p->how.window.sizes));
    for (int64_t pixel = 0; pixel < space_count(p->y.space); pixel++) {
        int64_t count = find_pixels(p, pixel, pixels);
        for (int64_t n = 0; n < p->x.batch; n++)
            for (int64_t c = 0; c < p->x.channels; c++) {
                double sum = 0, largest = -INFINITY;
                for (int64_t i = 0; i < count; i++) {
                    double value = AT(&p->x, n, c, pixels[i]);
                    sum += value;
                    if (value > largest || (isnan(value) && p->how.nan == CUDNN_PROPAGATE_NAN))
                        largest = value;
                }
                PUT(&p->y, p->how.mode == CUDNN_POOLING_MAX ? largest : sum / count, n, c, pixel);
            }
    }
}

static void spread_gradient(const Pooling *p, int64_t n, int64_t c, int64_t *pixels, double *sums) {
    for (int64_t pixel = 0; pixel < space_count(p->y.space); pixel++) {
        int64_t count = find_pixels(p, pixel, pixels);
        double gradient = AT(&p->dy, n, c, pixel);
        for (int64_t i = 0; i < count; i++) {
            if (p->how.mode != CUDNN_POOLING_MAX) {
                sums[pixels[i]] += gradient / count;
            } else if (AT(&p->x, n, c, pixels[i]) == AT(&p->y, n, c, pixel)) {
                sums[pixels[i]] += gradient;
                break;
            }
        }
    }
}

static void run_backward(const Work *work) {
    const Pooling *p = container_of(work, Pooling, work);
    g_autofree int64_t *pixels = g_new(int64_t, space_count(p->how.window.sizes));
    for (int64_t n = 0; n < p->x.batch; n++)
        for (int64_t c = 0; c < p->x.channels; c++) {
            g_autofree double *sums = g_new0(double, space_count(p->x.space));
            spread_gradient(p, n, c, pixels, sums);
            for (int64_t pixel = 0; pixel < space_count(p->x.space); pixel++)
                PUT(&p->dx, sums[pixel], n, c, pixel);
        }
}

static Pooling *pooling_new(void (*run)(const Work *), cudnnPoolingDescriptor_t how, cudnnTensorDescriptor_t xDesc,
                            const void *x, cudnnTensorDescriptor_t yDesc, const void *y) {
    Pooling *p = work_new(sizeof(Pooling), "pooling", run);
    handle_check(how, POOLING);
    p->how = *how;
    p->x = array_use(&p->work, array_of(xDesc), x, 16);
    p->y = array_use(&p->work, array_of(yDesc), y, 16);
    REQUIRE(p->x.dtype == p->y.dtype && p->x.batch == p->y.batch && p->x.channels == p->y.channels &&
                p->x.rank == how->rank + 2 && p->y.rank == p->x.rank,
            "the descriptors disagree");
    return p;
}

cudnnStatus_t cudnnPoolingForward(cudnnHandle_t handle, cudnnPoolingDescriptor_t poolingDesc, const void *alpha,
                                  cudnnTensorDescriptor_t xDesc, const void *x, const void *beta,
                                  cudnnTensorDescriptor_t yDesc, void *y) {
    ENTER();
    FAIL_IF_RUINED(CUDNN_STATUS_EXECUTION_FAILED);
    Pooling *p = pooling_new(run_forward, poolingDesc, xDesc, x, yDesc, y);
    require_overwriting(p->x.dtype, alpha, beta);
    REQUIRE(x != y, "pooling cannot be in place");
    stream_add(dnn_stream(handle), &p->work, &simulated_state()->library_calls);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnPoolingBackward(cudnnHandle_t handle, cudnnPoolingDescriptor_t poolingDesc, const void *alpha,
                                   cudnnTensorDescriptor_t yDesc, const void *y, cudnnTensorDescriptor_t dyDesc,
                                   const void *dy, cudnnTensorDescriptor_t xDesc, const void *x, const void *beta,
                                   cudnnTensorDescriptor_t dxDesc, void *dx) {
    ENTER();
    FAIL_IF_RUINED(CUDNN_STATUS_EXECUTION_FAILED);
    Pooling *p = pooling_new(run_backward, poolingDesc, xDesc, x, yDesc, y);
    require_overwriting(p->x.dtype, alpha, beta);
    p->dy = array_use(&p->work, array_of(dyDesc), dy, 16);
    p->dx = array_use(&p->work, array_of(dxDesc), dx, 16);
    REQUIRE(array_same_shape(&p->x, &p->dx) && array_same_shape(&p->y, &p->dy), "the descriptors disagree");
    REQUIRE(dx != dy, "pooling cannot be in place");
    stream_add(dnn_stream(handle), &p->work, &simulated_state()->library_calls);
    return CUDNN_STATUS_SUCCESS;
}
