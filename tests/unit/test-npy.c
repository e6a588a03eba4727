#include <string.h>

#include "ctl/npy.h"
#include "tests/unit/unit.h"

#define BYTES(literal) ((ProtobufCBinaryData){sizeof(literal) - 1, (uint8_t *)(literal)})
#define DICTIONARY(type, order, shape) "{'descr': '" type "', 'fortran_order': " order ", 'shape': " shape ", }"

static Arena arena;
static Status status;
static Array array;

static void release(void) {
    arena_clear(&arena);
    status_clear(&status);
}

/* A block of exactly this size, so that AddressSanitizer sees a read past its end. */
static ProtobufCBinaryData copy_of(const void *data, size_t size) {
    uint8_t *copy = g_memdup2(data, size);
    ck_assert_int_eq(arena_adopt(&arena, copy, g_free, &status), 0);
    return (ProtobufCBinaryData){size, copy};
}

static ProtobufCBinaryData make_file(uint8_t major, const char *dictionary, ProtobufCBinaryData elements) {
    g_autoptr(GString) file = g_string_new("\x93NUMPY");
    uint32_t length = strlen(dictionary);
    g_string_append_len(file, (char[]){(char)major, 0}, 2);
    g_string_append_len(file, (char *)&length, major == 1 ? 2 : 4);
    g_string_append(file, dictionary);
    g_string_append_len(file, (char *)elements.data, (gssize)elements.len);
    return copy_of(file->str, file->len);
}

static void decode(ProtobufCBinaryData file) {
    int result = npy_decode(file, &arena, &array, &status);
    ck_assert_msg(result == 0, "%s", status.message);
}

static void assert_bytes(ProtobufCBinaryData actual, ProtobufCBinaryData expected) {
    ck_assert_uint_eq(actual.len, expected.len);
    ck_assert_mem_eq(actual.data, expected.data, expected.len);
}

START_TEST(reads_every_version) {
    decode(make_file(_i, DICTIONARY("<i2", "False", "(2,)"), BYTES("\1\0\2\0")));
    ck_assert(array.dtype == DT_INT16 && array.rank == 1 && array.dims[0] == 2);
    ck_assert_mem_eq(array.numbers, "\1\0\2\0", 4);
}
END_TEST

START_TEST(reads_headers_of_other_writers) {
    decode(make_file(1, "{\"shape\":(1L,2L),\n \"fortran_order\":False,\"descr\":\"u1\"}\n", BYTES("ab")));
    ck_assert(array.dtype == DT_UINT8 && array.rank == 2 && array.dims[0] == 1 && array.dims[1] == 2);
}
END_TEST

START_TEST(reorders_fortran_arrays) {
    decode(make_file(1, DICTIONARY("|u1", "True", "(2, 3, 2)"), BYTES("agciekbhdjfl")));
    ck_assert_mem_eq(array.numbers, "abcdefghijkl", 12);
}
END_TEST

START_TEST(swaps_each_part_of_a_complex_number) {
    decode(make_file(1, DICTIONARY(">c8", "False", "()"), BYTES("abcdefgh")));
    ck_assert_mem_eq(array.numbers, "dcbahgfe", 8);
}
END_TEST

START_TEST(reads_strings) {
    decode(make_file(1, DICTIONARY("|S3", "False", "(2,)"), BYTES("a\0b\0\0\0")));
    assert_bytes(array.strings[0], BYTES("a\0b"));
    assert_bytes(array.strings[1], BYTES(""));
    decode(make_file(1, DICTIONARY(">U3", "False", "()"), BYTES("\0\0\0\xe9\0\x01\xf6\x42\0\0\0\0")));
    assert_bytes(array.strings[0], BYTES("\xc3\xa9\xf0\x9f\x99\x82"));
}
END_TEST

static const struct {
    const char *dictionary, *elements, *cause;
} bad_files[] = {
    {DICTIONARY("<f4", "False", "(2,)"), "1234", "cut short"},
    {DICTIONARY("<f4", "False", "()"), "12345", "1 more bytes"},
    {DICTIONARY("<f4", "False", "(4611686018427387904,)"), "", "cut short"},
    {DICTIONARY("<f4", "False", "(4294967296, 4294967296)"), "", "too many elements"},
    {DICTIONARY("<f4", "False", "(99999999999999999999,)"), "", "a dimension"},
    {DICTIONARY("<f4", "False", "(-1,)"), "", "a dimension"},
    {DICTIONARY("<f4", "False", "(1 1)"), "1234", "',' or ')'"},
    {DICTIONARY("<f4", "0", "()"), "1234", "True or False"},
    {DICTIONARY("|O", "False", "()"), "", "pickled"},
    {DICTIONARY("<M8[s]", "False", "()"), "12345678", "'<M8[s]'"},
    {DICTIONARY("", "False", "()"), "", "No tensor type"},
    {DICTIONARY("<U1", "False", "()"), "\xff\xff\xff\xff", "U+FFFFFFFF"},
    {"{'descr': [('a', '<f4')]}", "", "records"},
    {"{'descr': '<f4', 'shape': ()}", "1234", "lacks 'fortran_order'"},
    {"{'colour': 1}", "", "'colour'"},
    {"{'descr", "", "a key"},
};

START_TEST(names_the_cause) {
    ProtobufCBinaryData elements = {strlen(bad_files[_i].elements), (uint8_t *)bad_files[_i].elements};
    ck_assert_int_lt(npy_decode(make_file(1, bad_files[_i].dictionary, elements), &arena, &array, &status), 0);
    ck_assert_msg(strstr(status.message, bad_files[_i].cause), "%s", status.message);
}
END_TEST

START_TEST(refuses_every_truncation) {
    ProtobufCBinaryData file = make_file(_i, DICTIONARY(">U1", "True", "(1, 2)"), BYTES("\0\0\0a\0\0\0b"));
    for (size_t size = 0; size < file.len; size++)
        ck_assert_int_lt(npy_decode(copy_of(file.data, size), &arena, &array, &status), 0);
    decode(file);
}
END_TEST

START_TEST(round_trips_through_file_and_wire) {
    g_autoptr(GRand) random = g_rand_new_with_seed(_i);
    Array original = {.rank = g_rand_int_range(random, 0, 5)};
    while (!dtype_table[original.dtype].numpy)
        original.dtype = g_rand_int_range(random, 0, DT_COUNT);
    for (size_t i = 0; i < original.rank; i++)
        original.dims[i] = g_rand_int_range(random, 0, 5);
    ck_assert_int_eq(array_count(&original, &status), 0);
    uint8_t numbers[4 * 4 * 4 * 4 * 16];
    for (size_t i = 0; i < sizeof numbers; i++)
        numbers[i] = g_rand_int(random);
    original.numbers = numbers;

    ProtobufCBinaryData file;
    TensorProto *proto;
    ck_assert_int_eq(npy_encode(&original, &arena, &file, &status), 0);
    decode(file);
    ck_assert_uint_eq((array.numbers - file.data) % 64, 0);
    ck_assert_int_eq(array_to_proto(&array, &arena, &proto, &status), 0);
    ck_assert_int_eq(array_from_proto(proto, &arena, &array, &status), 0);
    ck_assert(array.dtype == original.dtype && array.rank == original.rank);
    ck_assert_mem_eq(array.dims, original.dims, original.rank * sizeof *original.dims);
    ck_assert_mem_eq(array.numbers, numbers, original.count * dtype_size(original.dtype));
}
END_TEST

START_TEST(refuses_a_string_that_numpy_would_shorten) {
    Array strings = {.dtype = DT_STRING, .count = 1, .strings = &BYTES("a\0")};
    ProtobufCBinaryData file;
    ck_assert_int_lt(npy_encode(&strings, &arena, &file, &status), 0);
    ck_assert_ptr_nonnull(strstr(status.message, "zero byte"));
}
END_TEST

START_TEST(checks_the_lengths_in_a_string_tensor) {
    TensorProto proto = TENSOR_PROTO__INIT;
    proto.dtype = DT_STRING;
    proto.tensor_content = BYTES("\2hi");
    ck_assert_int_eq(array_from_proto(&proto, &arena, &array, &status), 0);
    assert_bytes(array.strings[0], BYTES("hi"));
    const ProtobufCBinaryData wrong[] = {BYTES(""), BYTES("\3hi"), BYTES("\1hi"), BYTES("\x80")};
    for (size_t i = 0; i < G_N_ELEMENTS(wrong); i++) {
        proto.tensor_content = copy_of(wrong[i].data, wrong[i].len);
        ck_assert_int_lt(array_from_proto(&proto, &arena, &array, &status), 0);
    }
}
END_TEST

int main(void) {
    TCase *tests = tcase_create("npy");
    tcase_add_checked_fixture(tests, NULL, release);
    tcase_add_loop_test(tests, reads_every_version, 1, 4);
    tcase_add_test(tests, reads_headers_of_other_writers);
    tcase_add_test(tests, reorders_fortran_arrays);
    tcase_add_test(tests, swaps_each_part_of_a_complex_number);
    tcase_add_test(tests, reads_strings);
    tcase_add_loop_test(tests, names_the_cause, 0, G_N_ELEMENTS(bad_files));
    tcase_add_loop_test(tests, refuses_every_truncation, 1, 4);
    tcase_add_loop_test(tests, round_trips_through_file_and_wire, 0, 50);
    tcase_add_test(tests, refuses_a_string_that_numpy_would_shorten);
    tcase_add_test(tests, checks_the_lengths_in_a_string_tensor);
    return unit_run("npy", tests);
}
