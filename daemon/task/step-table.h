/* The rendezvous of each step that this process takes part in, by step id. Another task may ask for a tensor before the
 * step has started here, or after it has ended. Thread-safe. */
#pragma once

#include "daemon/exec/rendezvous.h"

typedef struct StepTable StepTable;

StepTable *step_table_new(void);
void step_table_free(StepTable *table);

/* Returns a new reference to the step's rendezvous, and keeps the step until step_table_leave(). `owner` is the session
 * that runs the step, an Object, or NULL for a caller that only collects a tensor. */
Rendezvous *step_table_enter(StepTable *table, int64_t id, void *owner);
/* A new reference, or NULL. */
void *step_table_owner(StepTable *table, int64_t id);
/* The step is forgotten once everyone has left and no tensor waits. */
void step_table_leave(StepTable *table, int64_t id, const Rendezvous *rendezvous);
/* Forgets the step now, and fails whatever waits in it. */
void step_table_close(StepTable *table, int64_t id, const Status *reason);
void step_table_close_owned(StepTable *table, const void *owner, const Status *reason);
