/* How flowctl reaches a task. One transport is chosen before dispatch, and no verb knows which. */
#pragma once

#include "common/tls-identity.h"
#include "ctl/message.h"

#define SERVICE_CONTROL "flowd.Control"
#define SERVICE_MASTER "tensorflow.MasterService"

typedef struct Method {
    const char *service, *name;
    const ProtobufCMessageDescriptor *response;
} Method;

typedef struct Transport Transport;
struct Transport {
    /* Returns the response, which lives in `arena`. UNAVAILABLE means that the task cannot be reached. */
    void *(*call)(Transport *transport, const Method *method, const ProtobufCMessage *request, Arena *arena,
                  Status *status);
};

/* `host` is HOST:PORT. Each call may take `timeout_seconds`, or for ever if that is 0. It is
 * plaintext if `tls` names no file. Lives in `arena`. */
Transport *transport_grpc_new(const char *host, const TlsFiles *tls, double timeout_seconds, Arena *arena,
                              Status *status);
/* The same over the system bus. `instance` is such as "worker-2", or NULL for the only one. INVALID_ARGUMENT means that
 * the user must name another. */
Transport *transport_bus_new(const char *instance, double timeout_seconds, Arena *arena, Status *status);
/* The instances on the system bus, sorted. Release them with g_strfreev(). */
char **transport_bus_instances(Status *status);
