/* The sockets that the task listens on. systemd keeps a copy of each and hands it to the next process, so that callers
 * wait during a restart instead of being refused. */
#pragma once

#include "daemon/settings.h"

typedef struct Sockets {
    char *configured; /* The task's address in the cluster when they were opened. */
    uint16_t configured_port;
    GArray *fds; /* For the listener to take. */
    char **names;
} Sockets;

/* Waits for the task's own name to resolve, and exits if it is told to stop meanwhile. */
int sockets_open(const Settings *settings, Sockets *sockets, Status *status);
void sockets_clear(Sockets *sockets);
