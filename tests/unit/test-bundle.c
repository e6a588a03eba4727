#include <string.h>

#include "kernels/io/checksum.h"
#include "kernels/io/slice.h"
#include "tests/unit/unit.h"

#define BYTES(literal) ((Bytes){sizeof(literal) - 1, (uint8_t *)(literal)})

static Arena arena;
static Status status;

static void release(void) {
    arena_clear(&arena);
    status_clear(&status);
}

START_TEST(checksums_are_crc32c) {
    ck_assert_uint_eq(checksum_extend(checksum_extend(0, "1234", 4), "56789", 5), 0xe3069283);
}
END_TEST

/* A block of exactly its size, so that AddressSanitizer sees a read past its end. */
static Bytes encode(const Table *table) {
    BUFFER(out, &status);
    ck_assert_int_eq(table_encode(table, &out), 0);
    Bytes file = {out.size, g_memdup2(out.data, out.size)};
    ck_assert_int_eq(arena_adopt(&arena, file.data, g_free, &status), 0);
    return file;
}

START_TEST(finds_what_was_written) {
    TableRow rows[] = {{BYTES(""), BYTES("header")}, {BYTES("\0a"), BYTES("")}, {BYTES("b"), BYTES("2")}};
    Table table;
    ck_assert_int_eq(table_decode(encode(&(Table){rows, 3}), &arena, &table, &status), 0);
    for (int i = 0; i < 3; i++)
        ck_assert_int_eq(table_compare_keys(table_find(&table, rows[i].key)->value, rows[i].value), 0);
    ck_assert_ptr_null(table_find(&table, BYTES("\0")));
}
END_TEST

START_TEST(refuses_unsorted_keys) {
    TableRow rows[] = {{BYTES("b"), BYTES("1")}, {BYTES("a"), BYTES("2")}};
    Table table;
    ck_assert_int_lt(table_decode(encode(&(Table){rows, 2}), &arena, &table, &status), 0);
    ck_assert_ptr_nonnull(strstr(status.message, "out of order"));
}
END_TEST

/* The checksum is made right again, so the damage reaches the decoder. */
START_TEST(stays_within_a_malformed_block) {
    TableRow rows[] = {{BYTES("aa"), BYTES("1")}, {BYTES("ab"), BYTES("2")}};
    const size_t block_size = 2 * (3 + 2 + 1) + 3 * 4;
    int refused = 0;
    for (size_t position = 0; position < block_size; position++)
        for (int byte = 0; byte < 256; byte++) {
            Bytes file = encode(&(Table){rows, 2});
            file.data[position] = byte;
            memcpy(file.data + block_size + 1,
                   &(uint32_t){checksum_mask(checksum_extend(0, file.data, block_size + 1))}, 4);
            Table table = {0};
            if (table_decode(file, &arena, &table, &status) < 0) {
                ck_assert(status.code == STATUS_DATA_LOSS && !strstr(status.message, "checksum"));
                refused++;
            }
            for (size_t i = 0; i < table.count; i++)
                ck_assert(table.rows[i].value.data + table.rows[i].value.len <= file.data + block_size);
            release();
        }
    ck_assert_int_gt(refused, 0);
}
END_TEST

static int parse(const char *text, Slice *ret) {
    _unref_ String *spec = string_new(text, strlen(text), &status);
    return slice_parse(spec, ret, &status);
}

START_TEST(writes_large_numbers_in_slice_keys) {
    Slice slice;
    Bytes key;
    ck_assert_int_eq(parse("9223372036854775807 1 4611686018427387904,64:-", &slice), 0);
    ck_assert_int_eq(slice_key(&slice, BYTES("v"), &arena, &key, &status), 0);
    ck_assert_int_eq(table_compare_keys(key, BYTES("\0v\0\1\1\2\xff\xc0\x40\0\0\0\0\0\0\0\xc0\x40\x80\x7f")), 0);
}
END_TEST

static const char *const bad_slices[] = {
    "4",
    "-",
    "4 ",
    "4 -:-",
    "4 4 -",
    "4 3,2",
    "4 -1,2",
    "4 1",
    "4 1,",
    "-4 -",
    "4 1,9223372036854775807",
    "99999999999999999999 -",
    "4294967296 4294967296 -:-",
    "1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 -",
};

START_TEST(refuses_bad_slices) {
    Slice slice;
    ck_assert_int_lt(parse(bad_slices[_i], &slice), 0);
    ck_assert_int_eq(status.code, STATUS_INVALID_ARGUMENT);
}
END_TEST

int main(void) {
    TCase *tests = tcase_create("bundle");
    tcase_add_checked_fixture(tests, NULL, release);
    tcase_add_test(tests, checksums_are_crc32c);
    tcase_add_test(tests, finds_what_was_written);
    tcase_add_test(tests, refuses_unsorted_keys);
    tcase_add_test(tests, stays_within_a_malformed_block);
    tcase_add_test(tests, writes_large_numbers_in_slice_keys);
    tcase_add_loop_test(tests, refuses_bad_slices, 0, G_N_ELEMENTS(bad_slices));
    return unit_run("bundle", tests);
}
