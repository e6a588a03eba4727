/* Convolution as matrix products. A patch is the input under one window, unrolled into a row. Patches are made a tile
 * at a time, so that they are still in the cache when they are multiplied. */
#include <string.h>

#include "kernels/dnn/convolution.h"
#include "kernels/dnn/gemm.h"
#include "kernels/math/elements.h"
#include "kernels/parallel.h"

/* In elements. A tile grows past the first figure only to have enough rows for an efficient product. */
#define TILE_SIZE (32 << 10)
#define TILE_MAX_SIZE (4 << 20)
#define TILE_MIN_ROWS 192

typedef struct Job {
    const Convolution *convolution;
    EpilogueJob *epilogue;
    FormulaLoop loop;
    int64_t element_size, group_in, group_out, patch_size, tile_rows;
    /* Each part takes a share of the units, which are runs of output pixels. */
    int64_t parts, units, unit_pixels;
    char *tiles;
    char *partial_filters; /* The sums of every part but the first, which uses the result. */
    int64_t filter_size;
} Job;

/* Moves `taps` adjacent pixels of a group, in the direction of the pass. `pixels` is NULL for padding. */
static inline char *transfer(const Job *job, char *patch, char *pixels, int64_t taps) {
    int64_t count = taps * job->group_in, bytes = count * job->element_size;
    if (count == 0)
        return patch;
    if (job->convolution->result == CONV_INPUT) {
        if (pixels)
            job->loop(FORMULA_ADD, pixels, pixels, patch, patch, count, 0);
    } else if (pixels) {
        memcpy(patch, pixels, bytes);
    } else {
        memset(patch, 0, bytes);
    }
    return patch + bytes;
}

static inline char *transfer_line(const Job *job, char *patch, char *line, int64_t start) {
    const ConvShape *shape = &job->convolution->shape;
    const WindowAxis *axis = &shape->window.axes[2];
    int64_t pixel_bytes = shape->window.channels * job->element_size;
    if (!line)
        return transfer(job, patch, NULL, axis->size);
    if (axis->dilation == 1 && shape->groups == 1) {
        int64_t first = CLAMP(-start, 0, axis->size), last = CLAMP(axis->in - start, first, axis->size);
        patch = transfer(job, patch, NULL, first);
        patch = transfer(job, patch, line + CLAMP(start, 0, axis->in) * pixel_bytes, last - first);
        return transfer(job, patch, NULL, axis->size - last);
    }
    for (int64_t tap = 0, x = start; tap < axis->size; tap++, x += axis->dilation)
        patch = transfer(job, patch, x >= 0 && x < axis->in ? line + x * pixel_bytes : NULL, 1);
    return patch;
}

/* Fills a tile from the input, or adds it to the input's gradient. */
static void transfer_tile(const Job *job, char *patch, int64_t first_pixel, int64_t rows, int64_t group) {
    const Window *window = &job->convolution->shape.window;
    const WindowAxis *depth = &window->axes[0], *height = &window->axes[1], *width = &window->axes[2];
    char *images = (char *)job->convolution->data[CONV_INPUT] + group * job->group_in * job->element_size;
    int64_t line_bytes = width->in * window->channels * job->element_size;
    for (WindowCursor cursor = window_cursor(window, first_pixel); rows > 0; rows--, window_advance(window, &cursor))
        for (int64_t i = 0, z = window_start(depth, cursor.at[0]); i < depth->size; i++, z += depth->dilation)
            for (int64_t j = 0, y = window_start(height, cursor.at[1]); j < height->size; j++, y += height->dilation) {
                bool inside = z >= 0 && z < depth->in && y >= 0 && y < height->in;
                char *line = inside ? images + ((cursor.image * depth->in + z) * height->in + y) * line_bytes : NULL;
                patch = transfer_line(job, patch, line, window_start(width, cursor.at[2]));
            }
}

/* The product that the pass needs, between `rows` patches, one group's filter and the matching output. */
static Gemm product(const Job *job, void *patches, void *filter, void *output, int64_t rows) {
    DType dtype = job->convolution->dtype;
    int64_t size = job->patch_size, channels = job->group_out, stride = job->convolution->shape.out_channels;
    switch (job->convolution->result) {
    case CONV_INPUT:
        return (Gemm){dtype, rows, size, channels, {output, stride}, {filter, stride, TRANSPOSED}, patches, size};
    case CONV_FILTER:
        return (Gemm){dtype, size, channels, rows, {patches, size, TRANSPOSED}, {output, stride}, filter, stride};
    default: return (Gemm){dtype, rows, channels, size, {patches, size}, {filter, stride}, output, stride};
    }
}

static void run_part(const Job *job, int64_t part) {
    const Convolution *convolution = job->convolution;
    const ConvShape *shape = &convolution->shape;
    ConvTensor result = convolution->result;
    int64_t first_unit = job->units * part / job->parts, end_unit = job->units * (part + 1) / job->parts;
    int64_t begin = first_unit * job->unit_pixels, end = end_unit * job->unit_pixels;
    char *tile = job->tiles + part * job->tile_rows * job->patch_size * job->element_size;
    char *filter = convolution->data[CONV_FILTER];
    if (result == CONV_FILTER && part > 0)
        filter = job->partial_filters + (part - 1) * job->filter_size * job->element_size;
    if (result == CONV_INPUT) {
        int64_t image_bytes = window_in_pixels(&shape->window) * shape->window.channels * job->element_size;
        memset((char *)convolution->data[CONV_INPUT] + first_unit * image_bytes, 0,
               (end_unit - first_unit) * image_bytes);
    }

    for (int64_t pixel = begin; pixel < end; pixel += job->tile_rows) {
        int64_t rows = MIN(job->tile_rows, end - pixel);
        char *output = (char *)convolution->data[CONV_OUTPUT] + pixel * shape->out_channels * job->element_size;
        for (int64_t group = 0; group < shape->groups; group++) {
            int64_t offset = group * job->group_out * job->element_size;
            Gemm gemm = product(job, tile, filter + offset, output + offset, rows);
            gemm.accumulate = result == CONV_FILTER && pixel > begin;
            if (result != CONV_INPUT)
                transfer_tile(job, tile, pixel, rows, group);
            gemm_serial(&gemm);
            if (result == CONV_INPUT)
                transfer_tile(job, tile, pixel, rows, group);
        }
        if (result == CONV_OUTPUT)
            epilogue_job_run(job->epilogue, pixel, pixel + rows);
    }
}

static void run_parts(void *job, int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; part++)
        run_part(job, part);
}

static void sum_filters(void *context, int64_t begin, int64_t end) {
    const Job *job = context;
    char *sum = (char *)job->convolution->data[CONV_FILTER] + begin * job->element_size;
    for (int64_t part = 0; part < job->parts - 1; part++)
        elements_apply(FORMULA_ADD, job->convolution->dtype, sum, sum,
                       job->partial_filters + (part * job->filter_size + begin) * job->element_size, end - begin);
}

/* Whether the input, as it is stored, already is the matrix of patches. */
static bool is_pointwise(const ConvShape *shape) {
    for (int i = 0; i < WINDOW_AXES; i++) {
        const WindowAxis *axis = &shape->window.axes[i];
        if (axis->size != 1 || axis->stride != 1 || axis->in != axis->out)
            return false;
    }
    return shape->groups == 1;
}

int convolve_patches(Call *call, const Convolution *convolution, EpilogueJob *epilogue) {
    const ConvShape *shape = &convolution->shape;
    int64_t pixels = shape->window.batch * window_out_pixels(&shape->window);
    Job job = {
        .convolution = convolution,
        .epilogue = epilogue,
        .loop = formula_loop(convolution->dtype),
        .element_size = (int64_t)dtype_size(convolution->dtype),
        .group_in = shape->window.channels / shape->groups,
        .group_out = shape->out_channels / shape->groups,
        .patch_size = convolution_patch_size(shape),
    };
    job.filter_size = job.patch_size * shape->out_channels;
    if (MAX(job.patch_size, shape->out_channels) > GEMM_MAX_SIZE)
        return call_invalid(call, "A filter must have fewer than 2^31 output channels, and weights for each");
    if (is_pointwise(shape) && pixels <= GEMM_MAX_SIZE) {
        void *const *data = convolution->data;
        Gemm gemm = product(&job, data[CONV_INPUT], data[CONV_FILTER], data[CONV_OUTPUT], pixels);
        gemm_parallel(&gemm);
        epilogue_job_run_all(epilogue);
        return 0;
    }

    /* Windows overlap, so only one thread may add to the gradient of an image. */
    job.unit_pixels = convolution->result == CONV_INPUT ? window_out_pixels(&shape->window) : 1;
    job.units = pixels / job.unit_pixels;
    double nanoseconds = convolution_nanoseconds(shape);
    job.parts = MIN(parallel_threads(nanoseconds), job.units);
    job.tile_rows = MIN(MAX(TILE_SIZE / job.patch_size, TILE_MIN_ROWS), MAX(TILE_MAX_SIZE / job.patch_size, 1));
    job.tile_rows = MIN(job.tile_rows, pixels);
    if (!(job.tiles = call_scratch(call, job.parts * job.tile_rows * job.patch_size, job.element_size)))
        return -1;
    bool has_partial_sums = convolution->result == CONV_FILTER && job.parts > 1;
    if (has_partial_sums &&
        !(job.partial_filters = call_scratch(call, (job.parts - 1) * job.filter_size, job.element_size)))
        return -1;
    parallel_for(job.parts, nanoseconds / (double)job.parts, run_parts, &job);
    if (has_partial_sums)
        parallel_for(job.filter_size, 0.2 * (double)job.parts, sum_filters, &job);
    return 0;
}
