/* Method calls from the bus: who may make them, and their way to the handlers that gRPC uses and back. For the bus
 * thread only. */
#pragma once

#include <systemd/sd-event.h>

#include "daemon/bus/arguments.h"
#include "daemon/rpc/server.h"

typedef struct BusMethod {
    const RpcMethod *rpc;
    void *service;
    Arguments in, out;
    bool open_to_all;
    bool computes; /* So it belongs on a worker. */
} BusMethod;

typedef struct BusCalls BusCalls;

/* NULL with `status` set on failure. */
BusCalls *bus_calls_new(sd_event *event, Status *status);
void bus_calls_free(BusCalls *calls);

/* Answers `message`, now or later. */
void bus_calls_start(BusCalls *calls, const BusMethod *method, sd_bus_message *message);
/* Cancels the open calls, and forgets their callers. For when the bus is gone. */
void bus_calls_hang_up(BusCalls *calls);
/* Refuses new calls, and ends the event loop once the open ones are answered. */
void bus_calls_finish(BusCalls *calls);
