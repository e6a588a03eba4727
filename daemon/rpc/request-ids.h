/* Clients resend a request after a broken connection. If the first copy did arrive, running the second would apply an
 * update twice or wait for a tensor that is gone, so a request id that was seen recently is refused. Thread-safe. */
#pragma once

#include "common/status.h"

typedef struct RequestIds RequestIds;

RequestIds *request_ids_new(void);
void request_ids_free(RequestIds *ids);
/* 0 means that the client sent no id. */
int request_ids_add(RequestIds *ids, int64_t id, const char *method, Status *status);
