#include "common/memory.h"
#include "kernels/tensor.h"
#include "tests/unit/unit.h"

START_TEST(blocks_are_whole_and_accounted_for) {
    STATUS(status);
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    struct {
        uint8_t *block;
        size_t size;
    } live[32] = {0};
    for (int round = 0; round < 2000; round++) {
        uint8_t i = g_rand_int_range(random, 0, G_N_ELEMENTS(live));
        ck_assert(!live[i].block || (live[i].block[0] == i && live[i].block[live[i].size - 1] == i));
        memory_free(live[i].block, live[i].size);
        live[i].size = ((size_t)1 << g_rand_int_range(random, 1, 22)) + g_rand_int_range(random, -1, 2);
        live[i].block = memset(memory_alloc(live[i].size, &status), i, live[i].size);
        ck_assert_uint_eq((uintptr_t)live[i].block % MEMORY_ALIGNMENT, 0);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(live); i++)
        memory_free(live[i].block, live[i].size);
    memory_trim();
    ck_assert_uint_eq(memory_used(), 0);
}
END_TEST

START_TEST(pieces_do_not_overlap_and_give_their_blocks_back) {
    STATUS(status);
    g_autoptr(GRand) random = g_rand_new_with_seed(2);
    String *live[256] = {0};
    for (int round = 0; round < 20000; round++) {
        uint8_t i = g_rand_int_range(random, 0, G_N_ELEMENTS(live));
        ck_assert(!live[i] || (live[i]->data[0] == (char)i && live[i]->data[live[i]->size - 1] == (char)i));
        object_unref(live[i]);
        live[i] = string_new(NULL, g_rand_int_range(random, 1, 200), &status);
        memset(live[i]->data, i, live[i]->size);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(live); i++)
        object_unref(live[i]);
    memory_trim();
    ck_assert_uint_eq(memory_used(), 0);
}
END_TEST

START_TEST(the_limit_holds) {
    STATUS(status);
    memory_set_limit(3 << 20);
    void *first = memory_alloc(2 << 20, &status);
    ck_assert_ptr_nonnull(first);
    ck_assert_ptr_null(memory_alloc(2 << 20, &status));
    assert_error(&status, STATUS_RESOURCE_EXHAUSTED, "--memory-limit");
    ck_assert_ptr_null(memory_alloc(SIZE_MAX, &status));
    ck_assert_ptr_null(tensor_new(DT_COMPLEX128, SHAPE(1 << 30, 1 << 30), &status));
    memory_free(first, 2 << 20);
    void *second = memory_alloc(3 << 20, &status);
    ck_assert_ptr_nonnull(second);
    memory_free(second, 3 << 20);
}
END_TEST

UNIT_MAIN("memory", blocks_are_whole_and_accounted_for, pieces_do_not_overlap_and_give_their_blocks_back,
          the_limit_holds)
