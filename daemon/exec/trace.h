#pragma once

#include "daemon/exec/step.h"
#include "proto/config.pb-c.h"

/* The timings of a traced step that has ended, by device. The arena keeps the step's plan alive. */
StepStats *trace_export(const Step *step, Arena *arena, Status *status);
