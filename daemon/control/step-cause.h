/* Follows a step's waits from task to task until it comes to one that no other explains. */
#pragma once

#include "daemon/control/survey.h"

/* The parts of one step. The first is the master's, if that is known. */
typedef struct PartList {
    StepPart **items;
    size_t count;
} PartList;

/* Returns the root cause in one sentence, and adds the waits on the way there to the chain of `detail`. `survey` tells
 * which tasks could not be asked. */
const char *step_find_cause(const Query *query, PartList parts, const Survey *survey, StepDetail *detail);
