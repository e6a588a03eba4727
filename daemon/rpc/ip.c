#include "daemon/rpc/ip.h"

#include <arpa/inet.h>
#include <errno.h>
#include <ifaddrs.h>
#include <netdb.h>

#define MAPPED_PREFIX_BITS 96

Ip ip_of(const struct sockaddr *address) {
    if (address->sa_family == AF_INET6)
        return ((const struct sockaddr_in6 *)address)->sin6_addr;
    return (Ip){.s6_addr32 = {0, 0, htonl(0xffff), ((const struct sockaddr_in *)address)->sin_addr.s_addr}};
}

uint16_t port_of(const SocketAddress *address) {
    return ntohs(address->any.sa_family == AF_INET6 ? address->v6.sin6_port : address->v4.sin_port);
}

SocketAddress ip_socket_address(Ip ip, uint16_t port) {
    if (IN6_IS_ADDR_V4MAPPED(&ip))
        return (SocketAddress){.v4 = {AF_INET, htons(port), {ip.s6_addr32[3]}}};
    return (SocketAddress){.v6 = {AF_INET6, htons(port), 0, ip}};
}

uint64_t socket_cookie(int fd) {
    uint64_t cookie = 0;
    socklen_t size = sizeof cookie;
    getsockopt(fd, SOL_SOCKET, SO_COOKIE, &cookie, &size);
    return cookie;
}

bool ip_is_loopback(Ip ip) {
    return IN6_IS_ADDR_V4MAPPED(&ip) ? ip.s6_addr[12] == IN_LOOPBACKNET : IN6_IS_ADDR_LOOPBACK(&ip);
}

bool ip_in_list(Ip ip, const GArray *ips) {
    for (size_t i = 0; i < ips->len; i++)
        if (IN6_ARE_ADDR_EQUAL(&ip, &g_array_index(ips, Ip, i)))
            return true;
    return false;
}

char *ip_format(Ip ip) {
    char text[INET6_ADDRSTRLEN];
    bool is_v4 = IN6_IS_ADDR_V4MAPPED(&ip);
    return g_strdup(inet_ntop(is_v4 ? AF_INET : AF_INET6, ip.s6_addr + (is_v4 ? 12 : 0), text, sizeof text));
}

char *ip_format_with_port(Ip ip, uint16_t port) {
    g_autofree char *text = ip_format(ip);
    return g_strdup_printf(IN6_IS_ADDR_V4MAPPED(&ip) ? "%s:%u" : "[%s]:%u", text, port);
}

bool ip_range_parse(const char *text, IpRange *ret) {
    g_auto(GStrv) parts = g_strsplit(text, "/", 2);
    SocketAddress address = {0};
    if (parts[0] && inet_pton(AF_INET, parts[0], &address.v4.sin_addr) == 1)
        address.any.sa_family = AF_INET;
    else if (parts[0] && inet_pton(AF_INET6, parts[0], &address.v6.sin6_addr) == 1)
        address.any.sa_family = AF_INET6;
    else
        return false;
    int implied = address.any.sa_family == AF_INET ? MAPPED_PREFIX_BITS : 0;
    guint64 bits = 128 - implied;
    if (parts[1] && !g_ascii_string_to_unsigned(parts[1], 10, 0, 128 - implied, &bits, NULL))
        return false;
    *ret = (IpRange){ip_of(&address.any), implied + (int)bits};
    return true;
}

bool ip_in_range(Ip ip, IpRange range) {
    if (IN6_IS_ADDR_V4MAPPED(&ip) && range.bits < MAPPED_PREFIX_BITS)
        return false; /* An IPv6 range does not cover IPv4 by accident. */
    int whole = range.bits / 8, rest = range.bits % 8;
    return memcmp(ip.s6_addr, range.ip.s6_addr, whole) == 0 &&
           (rest == 0 || (ip.s6_addr[whole] ^ range.ip.s6_addr[whole]) >> (8 - rest) == 0);
}

static void add(GArray *ips, const struct sockaddr *address) {
    if (!address || (address->sa_family != AF_INET && address->sa_family != AF_INET6))
        return;
    Ip ip = ip_of(address);
    if (!ip_in_list(ip, ips))
        g_array_append_val(ips, ip);
}

GArray *ip_resolve(const char *host, Status *status) {
    struct addrinfo *found;
    int error = getaddrinfo(host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (error) {
        status_set(status, error == EAI_NONAME || error == EAI_NODATA ? STATUS_NOT_FOUND : STATUS_UNAVAILABLE,
                   "Cannot resolve '%s': %s", host, gai_strerror(error));
        return NULL;
    }
    GArray *ips = g_array_new(FALSE, FALSE, sizeof(Ip));
    for (const struct addrinfo *entry = found; entry; entry = entry->ai_next)
        add(ips, entry->ai_addr);
    freeaddrinfo(found);
    return ips;
}

GArray *ip_of_interfaces(Status *status) {
    struct ifaddrs *found;
    if (getifaddrs(&found) < 0) {
        status_set(status, STATUS_INTERNAL, "Cannot list this host's addresses: %s", g_strerror(errno));
        return NULL;
    }
    GArray *ips = g_array_new(FALSE, FALSE, sizeof(Ip));
    for (const struct ifaddrs *entry = found; entry; entry = entry->ifa_next)
        add(ips, entry->ifa_addr);
    freeifaddrs(found);
    return ips;
}
