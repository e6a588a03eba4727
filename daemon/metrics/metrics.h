/* Serves GET /metrics to those whom the task admits. Each connection has a thread, since judging a caller may block. */
#pragma once

#include "daemon/control/control.h"
#include "daemon/rpc/admission.h"

typedef struct Metrics Metrics;

/* Fails unless `address` is HOST:PORT, or PORT for localhost. */
int metrics_check_address(const char *address, Status *status);
Metrics *metrics_start(const char *address, Control *control, Admission *admission, Status *status);
/* Waits for the requests under way, and frees. */
void metrics_stop(Metrics *metrics);
