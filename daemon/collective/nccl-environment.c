#include "daemon/collective/nccl-environment.h"

#include <errno.h>
#include <ifaddrs.h>
#include <string.h>

#include "daemon/rpc/listen-address.h"

/* An outward address if there is one. */
static Ip widest_address(const GArray *fds) {
    Ip ip = in6addr_loopback;
    for (size_t i = 0; i < fds->len && ip_is_loopback(ip); i++) {
        SocketAddress address = listen_address_of(g_array_index(fds, int, i));
        ip = ip_of(&address.any);
    }
    return ip;
}

static const char *interface_with(Ip ip, const struct ifaddrs *entry) {
    for (; entry; entry = entry->ifa_next) {
        if (!entry->ifa_addr || (entry->ifa_addr->sa_family != AF_INET && entry->ifa_addr->sa_family != AF_INET6))
            continue;
        Ip own = ip_of(entry->ifa_addr);
        if (memcmp(&own, &ip, sizeof ip) == 0)
            return entry->ifa_name;
    }
    return "lo";
}

int nccl_environment_set(const GArray *listening_fds, Status *status) {
    /* An operator's own choice stands for these. The first is a status port that any local user could query. The second
     * makes a failure to connect show at set-up, when the members can still go through the host. */
    g_setenv("NCCL_RAS_ENABLE", "0", FALSE);
    g_setenv("NCCL_RUNTIME_CONNECT", "0", FALSE);
    /* One would make calls wait for a dead member, and the other would give all groups the same id. */
    g_setenv("NCCL_COMM_BLOCKING", "0", TRUE);
    g_unsetenv("NCCL_COMM_ID");

    Ip ip = widest_address(listening_fds);
    if (ip_is_wildcard(ip))
        return 0;
    struct ifaddrs *interfaces;
    if (getifaddrs(&interfaces) < 0)
        return status_set(status, STATUS_INTERNAL, "Cannot list this host's interfaces: %s", g_strerror(errno));
    g_autofree char *exactly = g_strconcat("=", interface_with(ip, interfaces), NULL);
    g_setenv("NCCL_SOCKET_IFNAME", exactly, FALSE);
    freeifaddrs(interfaces);
    return 0;
}
