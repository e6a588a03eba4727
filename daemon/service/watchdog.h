/* Tells systemd that the task is alive for as long as its gRPC server answers a real call. */
#pragma once

#include <systemd/sd-event.h>

#include "daemon/rpc/server.h"

typedef struct Watchdog Watchdog;

/* Leaves NULL in `*ret` if systemd wants no watchdog. */
int watchdog_new(sd_event *event, RpcServer *server, Watchdog **ret, Status *status);
/* Hangs up, so that the server can stop. */
void watchdog_stop(Watchdog *watchdog);
/* After the RPC loop has stopped. */
void watchdog_free(Watchdog *watchdog);
