/* A 3 by 3 convolution by Winograd's method, which takes 16 multiplications for a tile of 2 by 2 outputs instead of 36.
 * oneDNN has it only for AVX-512 and blocked layouts.
 *
 * This is the smallest form, whose factors are 1 and 1/2, so it rounds about as the plain sum does and an output
 * depends only on its own window. But it turns an infinity into NaN, and then the work is left to a plain method. */
#include "kernels/dnn/convolution.h"
#include "kernels/dnn/gemm.h"
#include "kernels/dnn/primitive.h"
#include "kernels/dnn/winograd-loops.h"
#include "kernels/math/elements.h"
#include "kernels/parallel.h"

#define FILTER_SIDE 3
#define TILE_SIDE 2
#define CACHE_LINE_FLOATS 16
/* Below these, the transforms of the images or of the filter cost what the products save. */
#define MIN_CHANNELS 16
#define MIN_TILES 128
#define MAX_CHANNELS 1024
/* Enough rows for an efficient product, and for narrow layers few enough for the second-level cache. */
#define BLOCK_TILES 48
/* Keeps the planes out of each other's sets in the cache. */
#define PLANE_GAP CACHE_LINE_FLOATS

/* The pixels that the tiles read or write, and their part in a block of tiles. */
typedef struct Images {
    float *data;
    int64_t height, width, channels;
    int64_t top, left; /* Where the first tile starts. */
    int64_t plane;
} Images;

/* The gradient of the input is the convolution of the output's gradient with the filter turned round. So that is
 * `wide`, which is read in squares of 4 by 4, and the input is `narrow`. In the other passes it is the reverse. */
typedef struct Job {
    ConvTensor result;
    Images wide, narrow;
    EpilogueJob *epilogue;
    int64_t tiles, tiles_down, tiles_across, parts;
    float *filter;
    int64_t filter_size, filter_plane; /* For one tap or point. */
    float *filter_points;              /* For its gradient, each part has its own. */
    float *blocks;
    int64_t block_size;
    atomic_bool not_finite;
} Job;

/* `outside` stands for the pixels that the images lack. */
static inline void transform_tiles(Job *job, WinogradTransform transform, const Images *images, int64_t first,
                                   int64_t count, float *points, float *outside) {
    int64_t across = first % job->tiles_across, down = first / job->tiles_across % job->tiles_down;
    int64_t line = images->width * images->channels;
    float *image = images->data + first / job->tiles_across / job->tiles_down * images->height * line;
    int side = transform == WINOGRAD_FROM_INPUT ? WINOGRAD_SIDE : TILE_SIDE;
    for (int64_t i = 0; i < count; i++, points += images->channels) {
        float *pixels[WINOGRAD_POINTS], **next = pixels;
        int64_t top = images->top + down * TILE_SIDE, left = images->left + across * TILE_SIDE;
        for (int64_t y = top; y < top + side; y++)
            for (int64_t x = left; x < left + side; x++)
                *next++ = (uint64_t)y < (uint64_t)images->height && (uint64_t)x < (uint64_t)images->width
                              ? image + y * line + x * images->channels
                              : outside;
        /* What the tile below adds. The runs are too short for the processor's own prefetcher. */
        const float *below = image + (top + side) * line + (left + side - TILE_SIDE) * images->channels;
        for (int64_t c = 0; c < TILE_SIDE * images->channels; c += CACHE_LINE_FLOATS) {
            __builtin_prefetch(below + c);
            __builtin_prefetch(below + line + c);
        }
        if (!ISA_PICK(winograd_loops).of[transform](pixels, points, images->plane, images->channels))
            job->not_finite = true;
        if (++across == job->tiles_across) {
            across = 0;
            down = down + 1 == job->tiles_down ? 0 : down + 1;
            image += down == 0 ? images->height * line : 0;
        }
    }
}

/* Where the row of tiles that has `tile` starts. */
static int64_t first_pixel(const Job *job, const Images *images, int64_t tile) {
    int64_t row = tile / job->tiles_across;
    return (row / job->tiles_down * images->height + row % job->tiles_down * TILE_SIDE) * images->width;
}

static Gemm product(const Job *job, int64_t tiles, float *wide, float *filter, float *narrow) {
    int64_t k = job->wide.channels, n = job->narrow.channels;
    switch (job->result) {
    case CONV_INPUT: return (Gemm){DT_FLOAT, tiles, n, k, {wide, k}, {filter, k, TRANSPOSED}, narrow, n};
    case CONV_FILTER: return (Gemm){DT_FLOAT, k, n, tiles, {wide, k, TRANSPOSED}, {narrow, n}, filter, n};
    default: return (Gemm){DT_FLOAT, tiles, n, k, {wide, k}, {filter, n}, narrow, n};
    }
}

static void run_part(Job *job, int64_t part) {
    bool for_filter = job->result == CONV_FILTER;
    float *wide = job->blocks + part * job->block_size, *narrow = wide + WINOGRAD_POINTS * job->wide.plane;
    float *filter = job->filter_points + (for_filter ? part * WINOGRAD_POINTS * job->filter_plane : 0);
    float zeros[MAX_CHANNELS] = {0}, unwanted[MAX_CHANNELS];
    int64_t tile_rows = job->tiles / job->tiles_across;
    int64_t begin = tile_rows * part / job->parts * job->tiles_across,
            end = tile_rows * (part + 1) / job->parts * job->tiles_across;
    for (int64_t first = begin; first < end && !job->not_finite; first += BLOCK_TILES) {
        int64_t count = MIN(BLOCK_TILES, end - first);
        transform_tiles(job, WINOGRAD_FROM_INPUT, &job->wide, first, count, wide, zeros);
        if (for_filter)
            transform_tiles(job, WINOGRAD_FROM_OUTPUT, &job->narrow, first, count, narrow, zeros);
        for (int64_t i = 0; i < WINOGRAD_POINTS; i++) {
            Gemm gemm = product(job, count, wide + i * job->wide.plane, filter + i * job->filter_plane,
                                narrow + i * job->narrow.plane);
            gemm.accumulate = for_filter && first > begin;
            gemm_serial(&gemm);
        }
        if (!for_filter)
            transform_tiles(job, WINOGRAD_TO_OUTPUT, &job->narrow, first, count, narrow, unwanted);
        if (job->result == CONV_OUTPUT)
            epilogue_job_run(job->epilogue, first_pixel(job, &job->narrow, first),
                             first_pixel(job, &job->narrow, first + count));
    }
}

static void run_parts(void *job, int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; part++)
        run_part(job, part);
}

/* Takes a range of the filter's input channels. */
static void transform_filter(void *context, int64_t begin, int64_t end) {
    enum { TAPS = FILTER_SIDE * FILTER_SIDE };
    Job *job = context;
    int64_t row = job->result == CONV_INPUT ? job->wide.channels : job->narrow.channels;
    int64_t count = (end - begin) * row;
    float *taps[TAPS], *points = job->filter_points + begin * row;
    for (int i = 0; i < TAPS; i++)
        taps[job->result == CONV_INPUT ? TAPS - 1 - i : i] = job->filter + i * job->filter_size + begin * row;
    bool gathers = job->result == CONV_FILTER;
    for (int64_t plane = WINOGRAD_POINTS; gathers && plane < WINOGRAD_POINTS * job->parts; plane++) {
        float *sum = points + plane % WINOGRAD_POINTS * job->filter_plane;
        elements_apply(FORMULA_ADD, DT_FLOAT, sum, sum, points + plane * job->filter_plane, count);
    }
    if (!ISA_PICK(winograd_loops)
             .of[gathers ? WINOGRAD_TO_FILTER : WINOGRAD_FROM_FILTER](taps, points, job->filter_plane, count))
        job->not_finite = true;
}

static bool is_suitable(const Convolution *convolution) {
    const ConvShape *shape = &convolution->shape;
    const WindowAxis *axes = shape->window.axes;
    for (int i = 1; i < WINDOW_AXES; i++)
        if (axes[i].size != FILTER_SIDE || axes[i].stride != 1 || axes[i].dilation != 1 ||
            MIN(axes[i].in, axes[i].out) < TILE_SIDE)
            return false;
    return convolution->dtype == DT_FLOAT && shape->groups == 1 && axes[0].in == 1 && axes[0].out == 1 &&
           axes[0].size == 1 && MIN(shape->window.channels, shape->out_channels) >= MIN_CHANNELS &&
           MAX(shape->window.channels, shape->out_channels) <= MAX_CHANNELS;
}

static void lay_out(Job *job, const Convolution *convolution) {
    const ConvShape *shape = &convolution->shape;
    const WindowAxis *rows = &shape->window.axes[1], *columns = &shape->window.axes[2];
    Images input = {convolution->data[CONV_INPUT], rows->in, columns->in, shape->window.channels};
    Images output = {convolution->data[CONV_OUTPUT], rows->out, columns->out, shape->out_channels};
    bool backwards = job->result == CONV_INPUT;
    job->wide = backwards ? output : input;
    job->narrow = backwards ? input : output;
    job->wide.top = backwards ? rows->before - (FILTER_SIDE - 1) : -rows->before;
    job->wide.left = backwards ? columns->before - (FILTER_SIDE - 1) : -columns->before;
    job->wide.plane = BLOCK_TILES * job->wide.channels + PLANE_GAP;
    job->narrow.plane = BLOCK_TILES * job->narrow.channels + PLANE_GAP;
    job->block_size = WINOGRAD_POINTS * (job->wide.plane + job->narrow.plane);
    job->tiles_down = (job->narrow.height + 1) / TILE_SIDE;
    job->tiles_across = (job->narrow.width + 1) / TILE_SIDE;
    job->tiles = shape->window.batch * job->tiles_down * job->tiles_across;
    job->filter_size = input.channels * output.channels;
    job->filter_plane = job->filter_size + PLANE_GAP;
}

int convolve_winograd(Call *call, const Convolution *convolution, EpilogueJob *epilogue) {
    if (!is_suitable(convolution))
        return PRIMITIVE_UNAVAILABLE;
    Job job = {convolution->result, .epilogue = epilogue, .filter = convolution->data[CONV_FILTER]};
    lay_out(&job, convolution);
    /* An odd size leaves half a tile. */
    int64_t wanted = job.narrow.height * job.narrow.width,
            made = job.tiles_down * job.tiles_across * TILE_SIDE * TILE_SIDE;
    if (job.tiles < MIN_TILES || 2 * made > 3 * wanted)
        return PRIMITIVE_UNAVAILABLE;
    double nanoseconds = convolution_nanoseconds(&convolution->shape) / 2;
    job.parts = MIN(parallel_threads(nanoseconds), MIN(job.tiles / BLOCK_TILES, job.tiles / job.tiles_across));
    bool for_filter = job.result == CONV_FILTER;
    if (!(job.blocks = call_scratch(call, job.parts * job.block_size, sizeof(float))) ||
        !(job.filter_points =
              call_scratch(call, (for_filter ? job.parts : 1) * WINOGRAD_POINTS * job.filter_plane, sizeof(float))))
        return -1;
    int64_t filter_rows = convolution->shape.window.channels;
    double each_row = 3 * (double)convolution->shape.out_channels;
    if (!for_filter)
        parallel_for(filter_rows, each_row, transform_filter, &job);
    parallel_for(job.parts, nanoseconds / (double)job.parts, run_parts, &job);
    if (for_filter)
        parallel_for(filter_rows, each_row * (double)job.parts, transform_filter, &job);
    return job.not_finite ? PRIMITIVE_UNAVAILABLE : 0;
}
