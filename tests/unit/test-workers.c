#include <pthread.h>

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

typedef struct Hold {
    Job job;
    GAsyncQueue *release;
} Hold;

static void hold_worker(Job *job) {
    g_async_queue_pop(((Hold *)job)->release);
}

START_TEST(a_job_waits_when_the_system_refuses_a_thread) {
    workers_start(2);
    pthread_attr_t usual, impossible;
    pthread_getattr_default_np(&usual);
    pthread_attr_init(&impossible);
    pthread_attr_setstacksize(&impossible, (size_t)1 << 60);
    ck_assert_int_eq(pthread_setattr_default_np(&impossible), 0);
    g_autoptr(GAsyncQueue) release = g_async_queue_new();
    Hold hold = {{.run = hold_worker}, release};
    Errand errand = {{.run = note_thread}};
    workers_post(&hold.job);
    workers_post(&errand.job);
    ck_assert(workers_contended());
    pthread_setattr_default_np(&usual);
    g_async_queue_push(release, &hold);
    stop_workers();
    ck_assert_ptr_nonnull(errand.ran_on);
}
END_TEST

UNIT_MAIN("workers", a_job_waits_when_the_system_refuses_a_thread, jobs_do_not_wait_for_a_replaced_rpc_thread,
          a_finishing_job_keeps_its_follower_on_its_worker)
