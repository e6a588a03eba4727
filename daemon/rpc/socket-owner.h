#pragma once

#include "daemon/rpc/ip.h"

/* Asks the kernel which user holds the other end of a TCP connection. NOT_FOUND if it is not in this network namespace.
 */
int socket_peer_owner(const SocketAddress *own, const SocketAddress *peer, uid_t *ret, Status *status);
