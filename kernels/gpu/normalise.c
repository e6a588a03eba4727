/* Batch normalisation. Training is cuDNN's. With given statistics it is elementwise. */
#include "kernels/gpu/dnn.h"
#include "kernels/gpu/map.h"
#include "kernels/gpu/reduce.h"

static int64_t count_samples(const Normalising *job) {
    return job->x->count / job->scale->count;
}

static Tensor *new_floats(const Tensor *like) {
    return launch_failure()->code ? NULL : tensor_new_on(like->gpu, DT_FLOAT, &like->shape, launch_failure());
}

static void run_library(Launch *launch, const Normalising *job, bool gradient) {
    GpuLibraryCall call;
    launch_describe(launch, GPU_NORMALISATION, job->x->dtype, &call);
    call.normalisation.samples = count_samples(job);
    call.normalisation.channels = job->scale->count;
    call.normalisation.epsilon = job->epsilon;
    call.normalisation.gradient = gradient;
    launch_library(launch, &call);
}

void gpu_normalise(const Normalising *job, const Tensor *offset, Tensor *y) {
    Gpu *gpu = y->gpu;
    if (job->training && count_samples(job) == 1) {
        launch_decline("normalise a single sample");
    } else if (job->training) {
        Launch launch;
        launch_begin(&launch, gpu);
        launch_read_aligned(&launch, job->x);
        launch_read_aligned(&launch, job->scale);
        launch_read_aligned(&launch, offset);
        launch_write(&launch, y);
        launch_write(&launch, job->mean);
        launch_write(&launch, job->variance);
        run_library(&launch, job, false);
        /* The library leaves 1 / sqrt(variance + epsilon). The gradient may run on a CPU, which needs the variance. */
        MAP(gpu, "v0 = as_float::formula_RELU(1 / (v0 * v0) - v1, 0, 0, 0);", {job->variance, MAP_UPDATE},
            MAP_SCALAR(DT_FLOAT, job->epsilon));
    } else {
        MAP(gpu, "v0 = (v1 - v2) * (v3 / sqrt(v4 + v5)) + v6;", {y, MAP_WRITE}, {job->x, MAP_READ},
            {job->mean, MAP_READ}, {job->scale, MAP_READ}, {job->variance, MAP_READ},
            MAP_SCALAR(DT_FLOAT, job->epsilon), {offset, MAP_READ});
    }
}

void gpu_normalise_gradient(const Normalising *job, const Tensor *dy, Tensor *dx, Tensor *dscale, Tensor *doffset) {
    Gpu *gpu = dx->gpu;
    if (job->training && count_samples(job) == 1)
        launch_decline("normalise a single sample");
    _cleanup_(tensor_unrefp) Tensor *inverse = new_floats(dscale);
    if (!inverse)
        return;
    MAP(gpu, "v0 = 1 / sqrt(v1 + v2);", {inverse, MAP_WRITE}, {job->variance, MAP_READ},
        MAP_SCALAR(DT_FLOAT, job->epsilon));
    if (job->training) {
        Launch launch;
        launch_begin(&launch, gpu);
        const Tensor *inputs[] = {job->x, job->scale, job->mean, inverse, dy};
        for (size_t i = 0; i < G_N_ELEMENTS(inputs); i++)
            launch_read_aligned(&launch, inputs[i]);
        launch_write(&launch, dx);
        launch_write(&launch, dscale);
        launch_write(&launch, doffset);
        run_library(&launch, job, true);
        return;
    }
    _cleanup_(tensor_unrefp) Tensor *terms = new_floats(dx);
    if (!terms)
        return;
    MAP(gpu, "v0 = v2 * v3 * v4; v1 = v2 * (v5 - v6) * v4;", {dx, MAP_WRITE}, {terms, MAP_WRITE}, {dy, MAP_READ},
        {job->scale, MAP_READ}, {inverse, MAP_READ}, {job->x, MAP_READ}, {job->mean, MAP_READ});
    AxesFold sum = {FORMULA_ADD, .axes = ~(1U << (dx->shape.rank - 1))};
    gpu_fold(&sum, terms, 1, false, dscale);
    gpu_fold(&sum, dy, 1, false, doffset);
}
