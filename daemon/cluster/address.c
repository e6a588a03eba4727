#include "daemon/cluster/address.h"

#include <string.h>

int address_split(const char *address, char **ret_host, uint16_t *ret_port, Status *status) {
    const char *colon = strrchr(address, ':');
    if (!colon || strchr(colon, ']'))
        return status_invalid(status, "The address '%s' has no port; write it as HOST:PORT", address);
    guint64 port = 0;
    if (!g_ascii_string_to_unsigned(colon + 1, 10, 0, UINT16_MAX, &port, NULL))
        return status_invalid(status, "The address '%s' has the port '%s', which is not a number from 0 to 65535",
                              address, colon + 1);
    bool bracketed = *address == '[' && colon[-1] == ']';
    g_autofree char *host = g_strndup(address + bracketed, colon - address - 2 * (size_t)bracketed);
    if (!*host || strpbrk(host, " \t\r\n/|,;[]"))
        return status_invalid(status, "The address '%s' does not start with a host name or an IP address", address);
    if (!bracketed && strchr(host, ':'))
        return status_invalid(status, "The IPv6 address in '%s' needs brackets, as in [::1]:2222", address);
    *ret_host = g_steal_pointer(&host);
    *ret_port = (uint16_t)port;
    return 0;
}
