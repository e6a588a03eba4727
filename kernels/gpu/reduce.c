#include "kernels/gpu/reduce.h"

#include "kernels/gpu/launch.h"
#include "kernels/gpu/statement.h"

#define WARP_THREADS 32
/* About as many as a large card runs at once. */
#define MANY_BLOCKS 1024
/* The most values that one thread folds: few enough to keep a sum accurate, or to fill the card. */
#define LONG_RUN 256
#define SHORT_RUN 32

/* As in crew.cuh. */
typedef struct Crews {
    int64_t outer, length, inner, chunk, chunks, across, down;
} Crews;

static int64_t crews_blocks(const Crews *crews) {
    return blocks_for(crews->outer * crews->chunks * blocks_for(crews->inner, crews->across),
                      GPU_BLOCK_THREADS / (crews->across * crews->down));
}

static Crews crews_along(const Shape *shape, int axis) {
    int64_t length = shape->dims[axis], inner = shape_product(shape, axis + 1, shape->rank);
    int across = threads_for(inner, WARP_THREADS),
        down = threads_for(blocks_for(length, 4), GPU_BLOCK_THREADS / across);
    return (Crews){shape_product(shape, 0, axis), length, inner, length, 1, across, down};
}

static void launch_crews(Launch *launch, const Crews *crews, GString *source, const Tensor *input, const Tensor *output,
                         const char *file) {
    const int64_t words[] = {crews->outer,  crews->length, crews->inner, crews->chunk,
                             crews->chunks, crews->across, crews->down};
    for (size_t i = 0; i < G_N_ELEMENTS(words); i++)
        launch_integer(launch, words[i]);
    g_string_append_printf(source,
                           "\n#define IN %s\n#define OUT %s\n#define WORKING %s\n#include \"kernels/gpu/device/%s\"\n",
                           device_type_name(input->dtype), device_type_name(output->dtype),
                           input->dtype == DT_DOUBLE ? "double" : "float", file);
    launch_kernel(launch, source->str, crews_blocks(crews));
}

static void fold_pass(const AxesFold *how, const Crews *crews, const Tensor *in, double divisor, bool root,
                      Tensor *out) {
    Launch launch;
    launch_begin(&launch, out->gpu);
    launch_read(&launch, in);
    launch_write(&launch, out);
    launch_word(&launch, (GpuWord){.real = divisor});
    launch_integer(&launch, how->squares);
    launch_integer(&launch, root);
    g_autoptr(GString) source = g_string_new("#define FOLD ");
    statement_function(source, how->fold, how->working);
    g_string_append(source, "\n#define IDENTITY ");
    g_string_append(source, how->fold == FORMULA_ADD   ? "-0.0"
                            : how->fold == FORMULA_MUL ? "1"
                            : how->fold == FORMULA_MIN ? "INFINITY"
                                                       : "-INFINITY");
    launch_crews(&launch, crews, source, in, out, "fold.cu");
}

void gpu_fold(const AxesFold *how, const Tensor *input, double divisor, bool root, Tensor *output) {
    Shape shape = {0};
    AxesFold pass = {how->fold, how->squares, input->dtype == DT_DOUBLE ? DT_DOUBLE : DT_FLOAT,
                     fold_merge_axes(&input->shape, how->axes, &shape)};
    _cleanup_(tensor_unrefp) Tensor *partial = NULL;
    while (!launch_failure()->code) {
        int axis = fold_next_axis(&shape, pass.axes);
        Crews crews = crews_along(&shape, axis);
        crews.chunk = crews.down * (crews_blocks(&crews) < MANY_BLOCKS ? SHORT_RUN : LONG_RUN);
        shape.dims[axis] = crews.chunks = blocks_for(crews.length, crews.chunk);
        if (crews.chunks == 1)
            pass.axes &= ~(1U << axis);
        if (!pass.axes) {
            fold_pass(&pass, &crews, partial ?: input, divisor, root, output);
            return;
        }
        Tensor *next = tensor_new_on(output->gpu, pass.working, &shape, launch_failure());
        if (next)
            fold_pass(&pass, &crews, partial ?: input, 1, false, next);
        tensor_unref(partial);
        partial = next;
        pass.squares = false;
    }
}

void gpu_arg_extreme(const Tensor *input, int axis, bool lowest, Tensor *output) {
    Crews crews = crews_along(&input->shape, axis);
    Launch launch;
    launch_begin(&launch, input->gpu);
    launch_read(&launch, input);
    launch_write(&launch, output);
    launch_integer(&launch, lowest ? -1 : 1);
    g_autoptr(GString) source = g_string_new("");
    launch_crews(&launch, &crews, source, input, output, "arg-extreme.cu");
}

void gpu_softmax(SoftmaxKind kind, const Tensor *logits, const Tensor *labels, Tensor *result, Tensor *losses) {
    static const char *const kinds[] = {[SOFTMAX] = "PLAIN",
                                        [SOFTMAX_LOG] = "LOGARITHM",
                                        [SOFTMAX_DENSE_LOSS] = "DENSE_LOSS",
                                        [SOFTMAX_SPARSE_LOSS] = "SPARSE_LOSS"};
    Crews crews = crews_along(&result->shape, result->shape.rank - 1);
    Launch launch;
    launch_begin(&launch, result->gpu);
    launch_read(&launch, logits);
    launch_read(&launch, labels);
    launch_write(&launch, result);
    (losses ? launch_write : launch_read)(&launch, losses);
    g_autoptr(GString) source = g_string_new("");
    g_string_printf(source, "#define KIND %s\n#define LABEL %s", kinds[kind],
                    device_type_name((labels ?: logits)->dtype));
    launch_crews(&launch, &crews, source, logits, result, "softmax.cu");
}
