#include "daemon/exec/workers.h"
#include "tests/unit/unit.h"

typedef struct Errand {
    Job job;
    Job *follower;
    GThread *ran_on;
} Errand;

static void note_thread(Job *job) {
    Errand *errand = (Errand *)job;
    errand->ran_on = g_thread_self();
    workers_expect_to_finish();
    if (errand->follower)
        workers_post(errand->follower);
}

static void stop_workers(void) {
    ck_assert(workers_stop(g_get_monotonic_time() + G_TIME_SPAN_MINUTE));
}

static void *take_over(void *unused) {
    workers_adopt_rpc_thread();
    return NULL;
}

START_TEST(jobs_do_not_wait_for_a_replaced_rpc_thread) {
    workers_start(2);
    workers_adopt_rpc_thread();
    Errand before = {{.run = note_thread}}, after = before;
    workers_post_nearby(&before.job);
    ck_assert_ptr_null(before.ran_on);
    g_thread_join(g_thread_new("successor", take_over, NULL));
    workers_post_nearby(&after.job);
    stop_workers();
    ck_assert(before.ran_on && after.ran_on);
}
END_TEST

START_TEST(a_finishing_job_keeps_its_follower_on_its_worker) {
    workers_start(2);
    Errand second = {{.run = note_thread}}, first = {{.run = note_thread}, &second.job};
    workers_post(&first.job);
    stop_workers();
    ck_assert_ptr_nonnull(second.ran_on);
    ck_assert_ptr_eq(second.ran_on, first.ran_on);
}
END_TEST

UNIT_MAIN("workers", jobs_do_not_wait_for_a_replaced_rpc_thread, a_finishing_job_keeps_its_follower_on_its_worker)
