/* Which task an error came from. That is part of its text, so it survives a stock task on the way. */
#pragma once

#include "common/status.h"

/* Says that an error happened on the task `name`, unless it already says where. Returns -1. */
int status_blame_task(Status *status, const char *name);
/* The error of a call to the task `name` that ended with `code` and `details`. */
void status_from_call(Status *status, const char *name, const char *address, StatusCode code, const char *details);
/* The task that an error came from, or that could not be reached. NULL if it says neither. */
char *status_blamed_task(const Status *status);
