/* Decides where to listen, and binds the sockets. */
#pragma once

#include "daemon/rpc/ip.h"

/* Such a name means loopback whatever DNS says, and needs no look-up. */
bool host_is_localhost(const char *host);

/* The addresses for a task whose cluster entry names `host`: those of `own` that it resolves to. An empty array means
 * all interfaces, and is the answer only for a name that resolves to no outward address of this host. */
GArray *listen_addresses_for(const char *host, const GArray *resolved, const GArray *own);

/* Whether a socket with this address listens on all interfaces. */
bool ip_is_wildcard(Ip ip);
SocketAddress listen_address_of(int fd);

/* Appends listening sockets to `fds` for those of `ips` that it has none for, all on one port. With `*port` 0 the
 * system picks it. */
int listen_on(const GArray *ips, uint16_t *port, GArray *fds, Status *status);
