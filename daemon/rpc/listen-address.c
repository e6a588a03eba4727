#include "daemon/rpc/listen-address.h"

#include <errno.h>
#include <unistd.h>

bool host_is_localhost(const char *host) {
    g_autofree char *name = g_ascii_strdown(host, -1);
    if (g_str_has_suffix(name, "."))
        name[strlen(name) - 1] = '\0';
    return g_str_equal(name, "localhost") || g_str_has_suffix(name, ".localhost") ||
           g_str_has_prefix(name, "localhost.") || g_str_equal(name, "ip6-localhost");
}

GArray *listen_addresses_for(const char *host, const GArray *resolved, const GArray *own) {
    GArray *ips = g_array_new(FALSE, FALSE, sizeof(Ip));
    if (host_is_localhost(host)) {
        Ip v4 = {.s6_addr32 = {0, 0, htonl(0xffff), htonl(INADDR_LOOPBACK)}}, v6 = IN6ADDR_LOOPBACK_INIT;
        g_array_append_val(ips, v4);
        if (ip_in_list(v6, own))
            g_array_append_val(ips, v6);
        return ips;
    }
    bool is_literal = g_hostname_is_ip_address(host), has_outward = false;
    for (size_t i = 0; i < resolved->len; i++) {
        Ip ip = g_array_index(resolved, Ip, i);
        bool outward = !ip_is_loopback(ip) && ip_in_list(ip, own);
        if (is_literal || outward || ip_is_loopback(ip))
            g_array_append_val(ips, ip);
        has_outward |= outward;
    }
    if (!is_literal && !has_outward)
        g_array_set_size(ips, 0);
    return ips;
}

/* Returns a socket, or a negative errno value. */
static int listen_at(Ip ip, uint16_t *port) {
    SocketAddress address = ip_socket_address(ip, *port);
    socklen_t size = sizeof address;
    int fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), on = 1, off = 0;
    if (fd < 0)
        return -errno;
    if (address.any.sa_family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
    if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) < 0 || bind(fd, &address.any, size) < 0 ||
        listen(fd, SOMAXCONN) < 0 || getsockname(fd, &address.any, &size) < 0) {
        int error = errno;
        close(fd);
        return -error;
    }
    *port = port_of(&address);
    return fd;
}

bool ip_is_wildcard(Ip ip) {
    return IN6_IS_ADDR_UNSPECIFIED(&ip) || (IN6_IS_ADDR_V4MAPPED(&ip) && ip.s6_addr32[3] == INADDR_ANY);
}

SocketAddress listen_address_of(int fd) {
    SocketAddress address = {0};
    socklen_t size = sizeof address;
    getsockname(fd, &address.any, &size);
    return address;
}

static bool listens_at(const GArray *fds, Ip ip) {
    for (size_t i = 0; i < fds->len; i++) {
        SocketAddress address = listen_address_of(g_array_index(fds, int, i));
        Ip bound = ip_of(&address.any);
        if (IN6_ARE_ADDR_EQUAL(&bound, &ip))
            return true;
    }
    return false;
}

int listen_on(const GArray *ips, uint16_t *port, GArray *fds, Status *status) {
    for (size_t i = 0; i < MAX(ips->len, 1); i++) {
        Ip ip = ips->len ? g_array_index(ips, Ip, i) : in6addr_any;
        if (ips->len ? listens_at(fds, ip) : fds->len > 0)
            continue;
        int fd = listen_at(ip, port);
        if (fd == -EAFNOSUPPORT && ips->len == 0) /* A kernel without IPv6. */
            fd = listen_at(ip = (Ip){.s6_addr32 = {0, 0, htonl(0xffff), INADDR_ANY}}, port);
        if (fd < 0) {
            g_autofree char *address = ip_format_with_port(ip, *port);
            return status_set(status, STATUS_UNAVAILABLE, "Cannot listen on %s: %s%s", address, g_strerror(-fd),
                              fd == -EADDRNOTAVAIL ? " (if it is forwarded to this host, use --listen)" : "");
        }
        g_array_append_val(fds, fd);
    }
    return 0;
}
