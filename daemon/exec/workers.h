/* The threads that do work too slow for the thread that serves RPCs.
 *
 * libgomp gives every thread that starts a parallel region a team of its own, and stops spinning in all of them once
 * they outnumber the cores. So the first worker is preferred, and only it may use every core. */
#pragma once

#include <sys/queue.h>

#include "common/macros.h"

typedef struct Job {
    STAILQ_ENTRY(Job) link;
    void (*run)(struct Job *job);
} Job;

void workers_start(int cores);
/* Waits for the jobs and cancels the strands. False if some are still running at `deadline`, in monotonic microseconds.
 */
bool workers_stop(int64_t deadline);

void workers_post(Job *job);
/* For a job that only passes on a message. The first job that it posts waits for this worker, because on another it
 * would have to share the cores with this one. */
void workers_expect_to_finish(void);
/* For a job that is probably short: the RPC thread runs it itself once it has handled the current event. */
void workers_post_nearby(Job *job);

/* Makes the calling thread the one that workers_post_nearby() means. It must call workers_run_nearby() after each
 * event. What the thread before it has left goes to the workers. */
void workers_adopt_rpc_thread(void);
void workers_run_nearby(void);
bool workers_on_rpc_thread(void);

/* A job calls this before a long stretch of work. If it returns true, the job should post itself and return, because
 * another thread can do the work better. Otherwise the thread's share of the cores has been brought up to date. */
bool workers_should_move(void);
/* Lets the RPC thread's kernels use all cores for a job of about so many microseconds, unless it has none or the daemon
 * is busy. Then they go back to one, and the result is false. */
bool workers_lend_cores(int64_t now, int64_t microseconds);
/* Whether jobs are waiting for a worker. */
bool workers_contended(void);
/* Whether there are several cores and no job is running. */
bool workers_have_a_core_to_spare(void);
