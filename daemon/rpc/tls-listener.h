/* The TLS port. gRPC accepts its connections itself, and the certificate alone admits a caller. */
#pragma once

#include "daemon/rpc/server.h"
#include "daemon/rpc/tls.h"

typedef struct TlsListener TlsListener;

/* Listens beside each of the plaintext `sockets`. The server must not have started, and must be freed first. */
TlsListener *tls_listener_new(RpcServer *server, Tls *tls, const GArray *sockets, Status *status);
void tls_listener_free(TlsListener *listener);
/* For later handshakes. Open connections stay as they are. */
void tls_listener_renew(TlsListener *listener, Tls *tls);
