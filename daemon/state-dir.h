#pragma once

#include "daemon/settings.h"

typedef struct StateDir {
    char *path; /* NULL if the task runs without one. */
    int lock_fd;
} StateDir;

/* Creates and locks the task's state directory. Only a directory that another flowd holds is an error. */
int state_dir_open(const Settings *settings, uint16_t configured_port, StateDir *ret, Status *status);
void state_dir_close(StateDir *dir);
