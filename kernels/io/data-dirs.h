/* Which paths a graph may touch: those beneath a data directory and outside the state directory. */
#pragma once

#include "kernels/object.h"

/* Call before any op runs. Without `dirs`, the working directory serves unless it is / or a home directory. */
int data_dirs_set(char *const *dirs, Status *status);
/* NULL for none. */
void data_dirs_exclude(const char *state_dir);
bool data_dirs_has(const char *resolved);

/* The local path that a graph's string names, pointing into the string. */
const char *data_path_from_string(const String *string, Status *status);
/* The absolute form of an allowed path, free of links, `.` and `..`. It need not exist. Whoever opens it must refuse
 * links, since one may appear in the meantime. Release it with g_free(). */
char *data_path_resolve(const char *path, Status *status);
