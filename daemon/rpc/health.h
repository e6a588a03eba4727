/* grpc.health.v1. All of a task's services start and stop together, so their health changes once. */
#pragma once

#include "daemon/rpc/server.h"

/* An Object. */
typedef struct Health Health;

/* Adds the service to a server that has not started. */
Health *health_new(RpcServer *server);
/* Answers NOT_SERVING from now on, and ends each Watch with it. */
void health_stop(Health *health);
