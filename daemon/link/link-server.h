/* The other end of a link. Each request on it is handled as a gRPC call to the same method would be. */
#pragma once

#include "daemon/rpc/server.h"

typedef struct LinkServer LinkServer;

/* Adds its method to `server`, so a link is admitted, and encrypted, like any other call. */
LinkServer *link_server_new(RpcServer *server);
/* Ends every link once the answers so far have gone out, since gRPC would wait for them. */
void link_server_stop(LinkServer *links);
void link_server_free(LinkServer *links);
