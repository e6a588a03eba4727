#include "daemon/collective/manager.h"
#include "tests/unit/unit.h"

DEFINE_CLEANUP(Manager, manager_free)
#define MANAGER(name) _cleanup_(manager_freep) Manager *name = manager_new()

static void adopt(Manager *manager, int64_t graph_key, int64_t step_id) {
    StepSequence sequence = STEP_SEQUENCE__INIT;
    sequence.graph_key = graph_key;
    sequence.next_step_id = step_id;
    GetStepSequenceResponse response = GET_STEP_SEQUENCE_RESPONSE__INIT;
    response.n_step_sequence = 1;
    response.step_sequence = (StepSequence *[]){&sequence};
    manager_adopt(manager, &response);
}

START_TEST(a_step_has_one_executor_until_it_is_cleaned_up) {
    MANAGER(manager);
    Executor *dropped = manager_find_or_create(manager, 20);
    object_unref(dropped);
    _unref_ Executor *again = manager_find_or_create(manager, 20), *other = manager_find_or_create(manager, 21);
    ck_assert_ptr_eq(again, dropped);
    ck_assert_ptr_ne(again, other);
    manager_clean_up(manager, 20);
    ck_assert_int_eq(again->object.refs, 1);
    _unref_ Executor *fresh = manager_find_or_create(manager, 20);
    ck_assert_ptr_ne(fresh, again);
}

START_TEST(ids_are_invalid_until_refreshed) {
    MANAGER(manager);
    manager_retire_step_id(manager, 5, STEP_ID_INVALID);
    ck_assert_int_eq(manager_next_step_id(manager, 5), STEP_ID_INVALID);
    manager_refresh(manager, 5);
    int64_t id = manager_next_step_id(manager, 5);
    ck_assert_int_ge(id, 0);
    ck_assert_int_eq(manager_next_step_id(manager, 5), id);
    ck_assert_int_eq(manager_next_step_id(manager, 9), STEP_ID_INVALID);
}

START_TEST(only_retiring_its_own_id_advances_a_key) {
    MANAGER(manager);
    adopt(manager, 5, STEP_SEQUENCE_MASK - 1);
    manager_retire_step_id(manager, 9, STEP_SEQUENCE_MASK - 1);
    manager_retire_step_id(manager, 5, 3);
    ck_assert_int_eq(manager_next_step_id(manager, 5), STEP_SEQUENCE_MASK - 1);
    manager_retire_step_id(manager, 5, STEP_SEQUENCE_MASK - 1);
    ck_assert_int_eq(manager_next_step_id(manager, 5), STEP_SEQUENCE_MASK);
    manager_retire_step_id(manager, 5, STEP_SEQUENCE_MASK);
    ck_assert_int_eq(manager_next_step_id(manager, 5), 0);
}

START_TEST(a_refresh_jumps) {
    MANAGER(manager);
    int64_t before = manager_step_sequence(manager, 5);
    manager_refresh(manager, 5);
    ck_assert_int_gt(llabs(manager_next_step_id(manager, 5) - before), 100);
}

START_TEST(the_leaders_sequence_is_stable_and_the_others_adopt_it) {
    MANAGER(leader);
    MANAGER(follower);
    for (int64_t key = 1; key <= 2; key++) {
        int64_t id = manager_step_sequence(leader, key);
        ck_assert_int_ge(id, 0);
        ck_assert_int_eq(manager_step_sequence(leader, key), id);
        ck_assert_int_eq(manager_next_step_id(follower, key), STEP_ID_INVALID);
        adopt(follower, key, id);
        ck_assert_int_eq(manager_next_step_id(follower, key), manager_next_step_id(leader, key));
    }
}

UNIT_MAIN("collective-manager", a_step_has_one_executor_until_it_is_cleaned_up, ids_are_invalid_until_refreshed,
          only_retiring_its_own_id_advances_a_key, a_refresh_jumps,
          the_leaders_sequence_is_stable_and_the_others_adopt_it)
