/* The module on NVIDIA's own libraries, as far as they go without a card. */
#include <elf.h>

#include "kernels/cuda/compile.h"
#include "kernels/cuda/library.h"
#include "tests/unit/unit.h"

extern const GpuBackend flowd_gpu_backend;

static const GpuHeader headers[] = {{"a/twice.h", "inline double twice(double x) { return 2 * x; }"}, {NULL}};

START_TEST(says_why_there_is_no_card) {
    STATUS(status);
    ck_assert_int_lt(flowd_gpu_backend.count(&status), 0);
    assert_error(&status, STATUS_UNAVAILABLE, "NVIDIA driver");
}

START_TEST(compiles_to_machine_code) {
    STATUS(status);
    g_autoptr(GBytes) cubin = compile_to_cubin(
        "#include \"a/twice.h\"\n"
        "struct Arguments { double *x; };\n"
        "extern \"C\" __global__ void kernel(Arguments a) { a.x[threadIdx.x] = twice(exp(a.x[threadIdx.x])); }",
        headers, 9, 0, &status);
    ck_assert_msg(cubin, "%s", status.message);
    ck_assert_int_eq(((const Elf64_Ehdr *)g_bytes_get_data(cubin, NULL))->e_machine, EM_CUDA);

    ck_assert_ptr_null(compile_to_cubin("int f() { return undeclared; }", headers, 9, 0, &status));
    assert_error(&status, STATUS_UNIMPLEMENTED, "\"undeclared\" is undefined");
}

/* Each kind describes its call to the library before it asks for a handle, which is the first thing to need a card. */
static void assert_described(const LibraryKind *kind, GpuLibraryCall call, const char *first_failure) {
    STATUS(status);
    g_autofree LibraryRoutine *routine = g_malloc0(kind->size);
    routine->call = call;
    GpuContext context = {0};
    ck_assert_int_lt(kind->set_up(&context, routine, &status), 0);
    ck_assert_msg(g_str_has_prefix(status.message, first_failure), "%s", status.message);
    kind->clear(routine);
}

START_TEST(the_libraries_accept_the_descriptors) {
    const DType dtypes[] = {DT_FLOAT, DT_DOUBLE, DT_HALF, DT_BFLOAT16};
    const GpuWindowAxis point = {1, 1, 1, 1, 1, 0}, strided = {9, 5, 3, 2, 1, 1}, dilated = {8, 4, 3, 1, 2, 0};
    for (size_t i = 0; i < 2 * G_N_ELEMENTS(dtypes); i++) {
        GpuLibraryCall call = {.dtype = dtypes[i / 2], .tf32 = i % 2};
        GpuWindowAxis first = i % 2 ? strided : point;
        call.product = (GpuProduct){5, 7, 3, i % 2 ? 1 : 4, .transpose_a = true, .bias = i % 2, .relu = i % 2};
        assert_described(&product_kind, call, "cublasLtCreate");
        for (GpuConvResult result = 0; result <= GPU_CONV_OUTPUT; result++) {
            call.convolution = (GpuConvolution){2, 6, 4, 1 + i % 2, {first, strided, dilated}, result};
            assert_described(&convolution_kind, call, "cudnnCreate:");
        }
        call.pooling = (GpuPooling){2, 3, {first, strided, {8, 4, 3, 2, 1, 0}}, .average = i % 2};
        assert_described(&pooling_kind, call, "cudnnCreate:");
        call.normalisation = (GpuNormalisation){1 << 20, 64, 1e-3F};
        assert_described(&normalisation_kind, call, "cudnnCreate:");
    }
}

/* cublasLtCreate() leaks when it finds no card. */
const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void) {
    return "leak:libcublasLt.so";
}

__attribute__((constructor)) static void hide_cards(void) {
    g_setenv("CUDA_VISIBLE_DEVICES", "", true);
}

UNIT_MAIN("libraries", says_why_there_is_no_card, compiles_to_machine_code, the_libraries_accept_the_descriptors)
