/* Accepts connections on the main thread, has each caller judged, and hands the socket to the RPC server. */
#pragma once

#include <systemd/sd-event.h>

#include "daemon/rpc/admission.h"
#include "daemon/rpc/server.h"

typedef struct Listener Listener;

/* Takes the listening sockets in `fds`. A connection is dropped when its other host has been silent for so long. */
Listener *listener_new(sd_event *event, const GArray *fds, Admission *admission, RpcServer *server,
                       double silence_seconds, Status *status);
/* Closes the sockets. False if a caller is still being judged at `deadline`, and the listener was not freed. */
bool listener_stop(Listener *listener, int64_t deadline);
