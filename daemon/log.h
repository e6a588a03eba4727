/* One line on standard error for each message, or one entry with fields if standard error is the journal. Whatever the
 * arguments hold is escaped, so it cannot forge a line. Thread-safe. */
#pragma once

#include <syslog.h>

#include "common/status.h"

/* `task` goes with every entry in the journal. Call this before there are threads. */
void log_set_task(const char *task);
/* The syslog priority for "error", "warning", "info" or "debug". */
int log_level_parse(const char *name, Status *status);
void log_set_level(int priority);

void log_line(int priority, const char *format, ...) _printf_(2, 3);

#define log_debug(...) log_line(LOG_DEBUG, __VA_ARGS__)
#define log_info(...) log_line(LOG_INFO, __VA_ARGS__)
#define log_warning(...) log_line(LOG_WARNING, __VA_ARGS__)
#define log_error(...) log_line(LOG_ERR, __VA_ARGS__)

/* A warning that anyone who can reach a port can cause. At most one a second is logged. */
void log_refusal(const char *who, const char *reason);

/* A client can fail thousands of steps a second, so these are rate-limited. The routine ends of a step, OUT_OF_RANGE
 * and CANCELLED, are only for debugging. */
void log_failed_step(const char *session, int64_t step, const Status *cause);
