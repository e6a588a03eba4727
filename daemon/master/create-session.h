#pragma once

#include "daemon/master/master.h"

/* The handler of CreateSession: finds the devices, places the graph, and opens a worker session on each other task. */
int create_session(void *service, RpcCall *call, const void *message, Status *status);
