/* One line on standard error for each message. Whatever the arguments hold is escaped, so it cannot forge a line. */
#pragma once

#include "common/macros.h"

void log_line(const char *level, const char *format, ...) _printf_(2, 3);

#define log_info(...) log_line("", __VA_ARGS__)
#define log_warning(...) log_line("warning: ", __VA_ARGS__)
#define log_error(...) log_line("error: ", __VA_ARGS__)
