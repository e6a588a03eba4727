/* This task's shares of steps, running and recently ended, in the form in which tasks tell each other of them. */
#pragma once

#include "daemon/control/survey.h"

/* `id` is that of the one step wanted, or NULL for all. If there is a `survey`, it gains the tasks that those steps
 * span. */
int step_parts_collect(const Query *query, const int64_t *id, StepParts *parts, Survey *survey);
int step_id_parse(const char *text, int64_t *ret, Status *status);
