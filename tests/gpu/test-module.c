/* The module's own logic on the simulated device, and that the device catches what it should. */
#include <math.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "kernels/cuda/context.h"
#include "tests/gpu/simulated/simulator.h"
#include "tests/unit/unit.h"

#define MIB ((size_t)1 << 20)
#define OK(call) assert_ok(call, &status)

extern const GpuBackend flowd_gpu_backend;
static const GpuBackend *const gpu = &flowd_gpu_backend;
static GpuContext *context;
static GPtrArray *blocks, *routines;
static Status status;

/* Each block sums its share of `in` into one element of `out`. */
static const char block_sums[] = "struct Arguments { const float *in; float *out; };\n"
                                 "extern \"C\" __global__ void __launch_bounds__(256) kernel(Arguments a) {\n"
                                 "    __shared__ float sums[256];\n"
                                 "    sums[threadIdx.x] = fabs(a.in[blockIdx.x * blockDim.x + threadIdx.x]);\n"
                                 "    for (int half = 128; __syncthreads(), half > 0; half /= 2)\n"
                                 "        if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];\n"
                                 "    if (threadIdx.x == 0) a.out[blockIdx.x] = sums[0];\n"
                                 "}";

static void open_card(void) {
    g_setenv("SIMULATED_GPU_CARDS", "2", true);
    g_setenv("SIMULATED_GPU_MEMORY", "128", true);
    g_setenv("SIMULATED_GPU_CACHE", "tests/gpu/cache", true);
    ck_assert_ptr_nonnull(context = gpu->open(1, &status));
    blocks = g_ptr_array_new();
    routines = g_ptr_array_new();
}

static void close_card(void) {
    for (guint i = 0; i < blocks->len; i++)
        gpu->release(context, blocks->pdata[i]);
    for (guint i = 0; i < routines->len; i++)
        gpu->free_routine(context, routines->pdata[i]);
    gpu->close(context);
    g_ptr_array_unref(blocks);
    g_ptr_array_unref(routines);
    status_clear(&status);
    ck_assert_int_eq(simulated_state()->contexts, 0);
}

static void *on_card(const void *values, size_t size) {
    void *block = gpu->allocate(context, size, &status);
    ck_assert_msg(block, "%s", status.message);
    g_ptr_array_add(blocks, block);
    if (values)
        OK(gpu->upload(context, block, values, size, &status));
    return block;
}
#define FLOATS(...) on_card((float[]){__VA_ARGS__}, sizeof(float[]){__VA_ARGS__})

static void assert_floats(const void *block, const float *expected, size_t size) {
    g_autofree float *values = g_malloc(size);
    OK(gpu->download(context, values, block, size, &status));
    for (size_t i = 0; i < size / sizeof(float); i++)
        ck_assert_msg(isnan(expected[i]) ? isnan(values[i]) : fabsf(values[i] - expected[i]) < 1e-5F,
                      "element %zu is %g, not %g", i, values[i], expected[i]);
}
#define ASSERT_FLOATS(block, ...) assert_floats(block, (float[]){__VA_ARGS__}, sizeof(float[]){__VA_ARGS__})

static GpuCommand *command_new(GpuRoutine *routine, uint32_t n_blocks, void *const *pointers, size_t count) {
    ck_assert_msg(routine, "%s", status.message);
    g_ptr_array_add(routines, routine);
    GpuCommand *command = g_malloc0(sizeof(GpuCommand) + (count + 1) * sizeof(GpuWord));
    *command = (GpuCommand){routine, n_blocks, count};
    for (size_t i = 0; i < count; i++)
        command->words[i].pointer = pointers[i];
    return command;
}

static GpuCommand *sum_command(void *in, void *out, uint32_t n_blocks) {
    return command_new(gpu->compile(context, block_sums, (GpuHeader[]){{NULL}}, &status), n_blocks, (void *[]){in, out},
                       2);
}

static void call_library(GpuLibraryCall call, void *const *arrays, size_t count) {
    size_t workspace = 0;
    g_autofree GpuCommand *command = command_new(gpu->prepare(context, &call, &workspace, &status), 0, arrays, count);
    if (workspace > 0)
        command->words[count].pointer =
            (char *)on_card(NULL, workspace + GPU_LIBRARY_ALIGNMENT) + GPU_LIBRARY_ALIGNMENT;
    command->n_words++;
    simulated_state()->slow_calls = 0;
    OK(gpu->run(context, command, &status));
}
#define CALL(call, ...) call_library(call, (void *[]){__VA_ARGS__}, sizeof(void *[]){__VA_ARGS__} / sizeof(void *))

static float *filled(size_t count, float value) {
    float *values = g_new(float, count);
    for (size_t i = 0; i < count; i++)
        values[i] = value;
    return values;
}

START_TEST(copies_of_any_size_arrive) {
    open_card();
    size_t most = 35 * MIB + 12;
    g_autofree uint32_t *out = g_malloc(most), *back = g_malloc(most);
    void *block = on_card(NULL, most);
    const size_t sizes[] = {4, 64 << 10, (64 << 10) + 4, MIB, MIB + 4, most, most};
    for (size_t i = 0; i < G_N_ELEMENTS(sizes); i++) {
        for (size_t j = 0; j < sizes[i] / 4; j++)
            out[j] = j * 7 + i;
        if (i % 2 == 0) /* The card is busy. */
            OK(gpu->upload(context, block, &(int){0}, sizeof(int), &status));
        OK(gpu->upload(context, block, out, sizes[i], &status));
        OK(gpu->download(context, back, block, sizes[i], &status));
        ck_assert(memcmp(out, back, sizes[i]) == 0);
    }
    close_card();
}

START_TEST(an_upload_overlaps_earlier_commands_but_lands_after_them) {
    open_card();
    size_t count = 1 << 15;
    g_autofree float *ones = filled(count, 1), *twos = filled(count, 2);
    void *in = on_card(ones, count * sizeof(float)), *out = on_card(NULL, sizeof(float));
    g_autofree GpuCommand *command = sum_command(in, out, 1);
    OK(gpu->run(context, command, &status));
    OK(gpu->upload(context, in, twos, count * sizeof(float), &status));
    ck_assert_int_eq(simulated_state()->bytes_overlapped, count * sizeof(float));
    ck_assert_int_eq(simulated_state()->waits, 0);
    ASSERT_FLOATS(out, 256);
    ASSERT_FLOATS(in, 2);
    close_card();
}

START_TEST(a_recording_runs_only_when_replayed) {
    open_card();
    g_autofree float *values = filled(512, -1);
    void *in = on_card(values, 512 * sizeof(float)), *out = FLOATS(0, 0);
    g_autofree GpuCommand *command = sum_command(in, out, 2);
    GpuReplay *replay = gpu->record(context, (const GpuCommand *[]){command}, 1, &status);
    ASSERT_FLOATS(out, 0, 0);
    OK(gpu->upload(context, in, &(float){10}, sizeof(float), &status));
    OK(gpu->replay(context, replay, &status));
    ASSERT_FLOATS(out, 265, 256);
    ck_assert_int_eq(simulated_state()->kernels_launched, 0);
    gpu->free_replay(context, replay);
    close_card();
}

static const GpuLibraryCall dense = {GPU_PRODUCT, DT_FLOAT, .product = {2, 3, 2, 1, .bias = true, .relu = true}};

START_TEST(products_are_row_major_and_take_the_fastest_algorithm) {
    open_card();
    simulated_state()->candidates = true;
    void *a = FLOATS(1, 2, 3, 4), *b = FLOATS(1, 0, -1, 0, 10, 0), *c = on_card(NULL, 12 * sizeof(float));
    CALL(dense, a, b, c, FLOATS(0.5F, NAN, 2));
    ASSERT_FLOATS(c, 1.5F, NAN, 1, 3.5F, NAN, 0);
    ck_assert_int_eq(simulated_state()->slow_calls, 0);

    GpuLibraryCall call = {GPU_PRODUCT, DT_FLOAT, .product = {2, 3, 2, 1, .transpose_a = true, .transpose_b = true}};
    CALL(call, a, b, c, NULL);
    call.product.accumulate = true;
    CALL(call, a, b, c, NULL);
    ASSERT_FLOATS(c, 2, -2, 20, 4, -4, 40);

    call.product = (GpuProduct){1, 3, 2, 2, .shared_b = true};
    CALL(call, a, b, c, NULL);
    ASSERT_FLOATS(c, 1, 20, -1, 3, 40, -3);
    close_card();
}

START_TEST(timing_stops_when_it_has_had_its_share) {
    open_card();
    simulated_state()->candidates = true;
    context->trials_paid_at = INT64_MAX;
    void *c = FLOATS(0);
    CALL(((GpuLibraryCall){GPU_PRODUCT, DT_FLOAT, .product = {1, 1, 2, 1}}), FLOATS(1, 2), FLOATS(3, 4), c, NULL);
    ASSERT_FLOATS(c, 11);
    ck_assert_int_eq(simulated_state()->graphs_recorded, 0);
    ck_assert_int_eq(simulated_state()->slow_calls, 1);
    close_card();
}

START_TEST(a_relu_that_drops_nan_is_refused) {
    open_card();
    simulated_state()->relu_drops_nan = true;
    ck_assert_ptr_null(gpu->prepare(context, &dense, &(size_t){0}, &status));
    assert_error(&status, STATUS_UNIMPLEMENTED, "NaN");
    close_card();
}

START_TEST(windows_have_their_channels_last) {
    open_card();
    simulated_state()->candidates = true;
    const GpuWindowAxis point = {1, 1, 1, 1, 1, 0}, pair = {3, 2, 2, 1, 1, 0};
    /* This is 1 in TF32 and in half. */
    float fine = 1 + 0x1p-13F;
    void *x = FLOATS(fine, 10, 2, 20, 3, 30), *w = FLOATS(1, 0, 0, 1), *y = FLOATS(0, 0, 0, 0);
    GpuLibraryCall call = {GPU_CONVOLUTION, DT_FLOAT,
                           .convolution = {1, 2, 1, 1, {point, point, pair}, GPU_CONV_OUTPUT}};
    CALL(call, x, w, y);
    ASSERT_FLOATS(y, 20 + fine, 32);
    call.tf32 = true;
    CALL(call, x, w, y);
    ASSERT_FLOATS(y, 21, 32);
    call.convolution.result = GPU_CONV_FILTER;
    CALL(call, x, w, FLOATS(1, 2));
    ASSERT_FLOATS(w, 5, 50, 8, 80);
    call.convolution.result = GPU_CONV_INPUT;
    CALL(call, x, w, FLOATS(1, 2));
    ASSERT_FLOATS(x, 5, 50, 18, 180, 16, 160);

    call = (GpuLibraryCall){GPU_POOLING, DT_FLOAT, .pooling = {1, 2, {point, point, {3, 2, 2, 2, 1, 0}}}};
    CALL(call, x, y);
    ASSERT_FLOATS(y, 18, 180, 16, 160);
    call.pooling.gradient = true;
    void *dx = on_card(NULL, 6 * sizeof(float));
    CALL(call, x, y, FLOATS(1, 2, 3, 4), dx);
    ASSERT_FLOATS(dx, 0, 0, 1, 2, 3, 4);
    close_card();
}

START_TEST(normalisation_is_by_channel) {
    open_card();
    simulated_state()->candidates = true;
    void *x = FLOATS(1, 0, 5, 0, 3, 4, 1, 8), *scale = FLOATS(1, 2, 3, 4), *y = on_card(NULL, 8 * sizeof(float));
    void *mean = FLOATS(0, 0, 0, 0), *inverse = FLOATS(0, 0, 0, 0), *dscale = FLOATS(0, 0, 0, 0);
    GpuLibraryCall call = {GPU_NORMALISATION, DT_FLOAT, .normalisation = {2, 4, 0}};
    CALL(call, x, scale, FLOATS(0, 0, 0, 10), y, mean, inverse);
    ASSERT_FLOATS(y, -1, -2, 3, 6, 1, 2, -3, 14);
    ASSERT_FLOATS(inverse, 1, 0.5F, 0.5F, 0.25F);
    call.normalisation.gradient = true;
    void *doffset = FLOATS(0, 0, 0, 0);
    CALL(call, x, scale, mean, inverse, FLOATS(1, 1, 1, 1, 2, 3, 4, 5), y, dscale, doffset);
    ASSERT_FLOATS(dscale, 1, 2, -3, 4);
    ASSERT_FLOATS(doffset, 3, 4, 5, 6);
    close_card();
}

START_TEST(a_full_card_still_works) {
    open_card();
    void *a = FLOATS(1, 2), *b = FLOATS(3, 4), *c = FLOATS(0);
    on_card(NULL, 128 * MIB - simulated_state()->bytes_held - 2048);
    ck_assert_ptr_null(gpu->allocate(context, MIB, &status));
    assert_error(&status, STATUS_RESOURCE_EXHAUSTED, "out of memory");
    CALL(((GpuLibraryCall){GPU_PRODUCT, DT_FLOAT, .product = {1, 1, 2, 1}}), a, b, c, NULL);
    ASSERT_FLOATS(c, 11);
    ck_assert_int_eq(simulated_state()->library_calls, 1);
    close_card();
}

START_TEST(only_a_ruined_context_is_lost) {
    open_card();
    ck_assert_ptr_null(gpu->compile(context, "nonsense", (GpuHeader[]){{NULL}}, &status));
    assert_error(&status, STATUS_UNIMPLEMENTED, "nonsense");
    g_autofree GpuCommand *command = sum_command(on_card(NULL, 1024), FLOATS(0), 1);

    simulated_state()->fatal = 1 << 1;
#define ASSERT_LOST(failed) \
    status_clear(&status); \
    ck_assert(failed); \
    assert_error(&status, STATUS_INTERNAL, "cudaErrorIllegalAddress")
    ASSERT_LOST(!gpu->prepare(context, &dense, &(size_t){0}, &status));
    ASSERT_LOST(!gpu->compile(context, block_sums, (GpuHeader[]){{NULL}}, &status));
    ASSERT_LOST(!gpu->record(context, (const GpuCommand *[]){command}, 1, &status));
    ASSERT_LOST(!gpu->allocate(context, 1, &status));
    ASSERT_LOST(gpu->run(context, command, &status) < 0);
    close_card();
}

static void touch_on_host(void *in, void *out) {
    *(volatile char *)in = 0;
}

static void run_and_wait(void *in, void *out, uint32_t n_blocks, void *released) {
    gpu->run(context, sum_command(in, out, n_blocks), &status);
    if (released)
        gpu->release(context, released);
    gpu->wait(context, &status);
}

static void overrun(void *in, void *out) {
    run_and_wait(in, out, 2, NULL);
}

static void release_early(void *in, void *out) {
    run_and_wait(in, out, 1, in);
}

static void pass_host_pointer(void *in, void *out) {
    run_and_wait(in, &(float){0}, 1, NULL);
}

static void misalign(void *in, void *out) {
    run_and_wait((char *)in + 1, out, 1, NULL);
}

static void use_other_card(void *in, void *out) {
    context = gpu->open(0, &status);
    run_and_wait(in, out, 1, NULL);
}

static void leak(void *in, void *out) {
    gpu->close(context);
}

static void exit_at_once(int signal) {
    _exit(signal == SIGTRAP ? SIGILL : signal);
}

START_TEST(mistakes_are_caught) {
    const struct {
        void (*make)(void *in, void *out);
        int signal;
    } mistakes[] = {
        {touch_on_host, SIGSEGV}, {overrun, SIGABRT},        {release_early, SIGABRT}, {pass_host_pointer, SIGABRT},
        {misalign, SIGILL},       {use_other_card, SIGABRT}, {leak, SIGABRT}};
    open_card();
    void *in = on_card(NULL, 2048), *out = on_card(NULL, sizeof(float));
    for (size_t i = 0; i < G_N_ELEMENTS(mistakes); i++) {
        pid_t child = fork();
        if (child == 0) {
            for (const int *number = (int[]){SIGSEGV, SIGABRT, SIGILL, SIGTRAP, 0}; *number; number++)
                signal(*number, exit_at_once);
            mistakes[i].make(in, out);
            _exit(0);
        }
        int result;
        waitpid(child, &result, 0);
        ck_assert_msg(WEXITSTATUS(result) == mistakes[i].signal, "mistake %zu ended with %d", i, WEXITSTATUS(result));
    }
    close_card();
}

UNIT_MAIN("module", copies_of_any_size_arrive, an_upload_overlaps_earlier_commands_but_lands_after_them,
          a_recording_runs_only_when_replayed, products_are_row_major_and_take_the_fastest_algorithm,
          timing_stops_when_it_has_had_its_share, a_relu_that_drops_nan_is_refused, windows_have_their_channels_last,
          normalisation_is_by_channel, a_full_card_still_works, only_a_ruined_context_is_lost, mistakes_are_caught)
