/* The syntax of flowd.conf(5). What its keys mean is up to the caller. GKeyFile cannot say on which line a key is. */
#pragma once

#include "common/status.h"

typedef struct ConfigLine {
    int number;
    char *section; /* NULL before the first header. */
    char *key;     /* In lower case, with hyphens for underscores. */
    char *value;   /* NULL if the key stands alone. */
} ConfigLine;

/* Appends to an array from config_lines_new(). */
int config_file_read(const char *path, GArray *lines, Status *status);
GArray *config_lines_new(void);
