/* IP addresses. An IPv4 address is held in its IPv6-mapped form, so one comparison serves both families. */
#pragma once

#include <netinet/in.h>

#include "common/status.h"

typedef struct in6_addr Ip;

typedef union SocketAddress {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} SocketAddress;

typedef struct IpRange {
    Ip ip;
    int bits;
} IpRange;

Ip ip_of(const struct sockaddr *address);
uint16_t port_of(const SocketAddress *address);
SocketAddress ip_socket_address(Ip ip, uint16_t port);
/* No other socket ever has the same, whereas a descriptor is soon used again. 0 for what is no socket. */
uint64_t socket_cookie(int fd);
bool ip_is_loopback(Ip ip);
bool ip_in_list(Ip ip, const GArray *ips);
char *ip_format(Ip ip);
char *ip_format_with_port(Ip ip, uint16_t port);

/* "10.0.0.0/8", "fd00::/8" or a single address. False if it is none of those. */
bool ip_range_parse(const char *text, IpRange *ret);
bool ip_in_range(Ip ip, IpRange range);

/* Arrays of Ip. Resolving a name may block, and is NOT_FOUND only if it certainly has no address. */
GArray *ip_resolve(const char *host, Status *status);
GArray *ip_of_interfaces(Status *status);
