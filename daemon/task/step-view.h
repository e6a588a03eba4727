/* This task's share of a step, as operators see it, whether the task is its master or one of its workers. */
#pragma once

#include "daemon/cluster/cluster.h"
#include "daemon/exec/step.h"
#include "daemon/rpc/fanout.h"

/* All of it is borrowed. */
typedef struct StepView {
    int64_t id, started_at;
    const char *session;
    Cluster *cluster;
    const char *task; /* This one, as `cluster` names it. */
    Step *step;       /* NULL on a master that has nothing to run itself. */
    const char *master_task;

    /* Only on the master. */
    const StepSpec *spec;
    Fanout *remote; /* After success, the answers to RunGraph. */
    int n_remote;
} StepView;

/* Counts the step, remembers it if it was slow or has failed, and shows it to the watchers. */
void step_view_ended(const StepView *view, int64_t microseconds, const Status *outcome);
/* Its fetches and targets in a few words, or "" on a worker. */
char *step_view_work(const StepView *view);

/* A step that took at least this long is remembered. */
#define SLOW_STEP_US G_TIME_SPAN_SECOND

typedef struct EndedStep {
    int64_t id, ended_at, microseconds;
    bool on_master;
    char *session, *task, *master_task, *work;
    char *error; /* NULL after success. */
    /* The op that was blocked longest. `kernel` is NULL if none was for long. */
    Kernel *kernel;
    char *waited_for;
    int64_t waited_microseconds;
} EndedStep;

/* The latest slow steps and the latest failed ones. `visit` runs under a lock. */
void ended_steps_visit(void (*visit)(void *context, const EndedStep *step), void *context);
void ended_steps_clear(void);

typedef enum StepWatch { WATCH_NOTHING, WATCH_THIS_TASK, WATCH_ALL_TASKS } StepWatch;

typedef struct StepWatcher {
    StepWatch scope;
    /* For each step that succeeds, under one lock. Only those that began after the watcher came have timings. */
    void (*see)(struct StepWatcher *watcher, const StepView *view, int64_t microseconds);
    LIST_ENTRY(StepWatcher) link;
} StepWatcher;

/* Where the ops of a step that begins now must be timed. */
extern _Atomic StepWatch step_watch;

void step_watcher_add(StepWatcher *watcher);
/* It is not called once this has returned. */
void step_watcher_remove(StepWatcher *watcher);
