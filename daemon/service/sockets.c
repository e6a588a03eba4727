#include "daemon/service/sockets.h"

#include <signal.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "common/text.h"
#include "daemon/cluster/address.h"
#include "daemon/log.h"
#include "daemon/rpc/listen-address.h"

#define RESOLVE_RETRY_SECONDS 1
#define STORE_NAME "FDNAME=listening"
#define STORE_TIMEOUT_US (10 * G_TIME_SPAN_SECOND)

/* A pod's own name may appear in DNS only after it has started. */
static GArray *resolve_patiently(const char *host) {
    sigset_t stop_signals;
    sigemptyset(&stop_signals);
    sigaddset(&stop_signals, SIGTERM);
    sigaddset(&stop_signals, SIGINT);
    for (bool told = false;; told = true) {
        STATUS(status);
        GArray *ips = ip_resolve(host, &status);
        if (ips)
            return ips;
        if (!told) {
            g_autofree char *cause = text_escape(status.message);
            log_warning("%s; trying again until it resolves (--listen avoids the look-up)", status.message);
            sd_notifyf(false, "STATUS=%s; trying again", cause);
        }
        if (sigtimedwait(&stop_signals, NULL, &(struct timespec){RESOLVE_RETRY_SECONDS}) > 0)
            exit(EXIT_SUCCESS);
    }
}

static GArray *choose_addresses(const Settings *settings, const char *host, Status *status) {
    g_autoptr(GArray) own = ip_of_interfaces(status);
    if (!own)
        return NULL;
    if (!settings->listen) {
        g_autoptr(GArray) resolved = host_is_localhost(host) ? NULL : resolve_patiently(host);
        return listen_addresses_for(host, resolved, own);
    }
    g_autoptr(GArray) ips = g_array_new(FALSE, FALSE, sizeof(Ip));
    for (char **name = settings->listen; *name; name++) {
        g_autoptr(GArray) named =
            host_is_localhost(*name) ? listen_addresses_for(*name, NULL, own) : ip_resolve(*name, status);
        if (!named) {
            status_prefix(status, "--listen");
            return NULL;
        }
        g_array_append_vals(ips, named->data, named->len);
    }
    if (ip_in_list(in6addr_any, ips))
        g_array_set_size(ips, 0);
    return g_steal_pointer(&ips);
}

/* Closes the stored sockets that the settings no longer ask for, and has systemd do so too: one may hold our port. */
static void inherit(const GArray *ips, uint16_t port, GArray *fds) {
    int count = sd_listen_fds(false);
    for (int fd = SD_LISTEN_FDS_START; fd < SD_LISTEN_FDS_START + count; fd++) {
        SocketAddress address = listen_address_of(fd);
        Ip ip = ip_of(&address.any);
        if (port_of(&address) == port && (ips->len ? ip_in_list(ip, ips) : ip_is_wildcard(ip)))
            g_array_append_val(fds, fd);
        else
            close(fd);
    }
    if ((int)fds->len < count) {
        sd_notify(false, "FDSTOREREMOVE=1\n" STORE_NAME);
        sd_notify_barrier(false, STORE_TIMEOUT_US);
    }
}

int sockets_open(const Settings *settings, Sockets *sockets, Status *status) {
    g_autofree char *host = NULL;
    uint16_t port;
    TRY(address_split(settings->self->address, &host, &port, status));
    *sockets = (Sockets){g_strdup(settings->self->address), port, g_array_new(FALSE, FALSE, sizeof(int))};
    g_autoptr(GArray) ips = choose_addresses(settings, host, status);
    if (!ips)
        return -1;
    inherit(ips, port, sockets->fds);
    TRY(listen_on(ips, &port, sockets->fds, status));
    /* systemd ignores a socket that it already has. */
    sd_pid_notify_with_fds(0, false, "FDSTORE=1\n" STORE_NAME, &g_array_index(sockets->fds, int, 0), sockets->fds->len);

    sockets->names = g_new0(char *, sockets->fds->len + 1);
    for (size_t i = 0; i < sockets->fds->len; i++) {
        SocketAddress address = listen_address_of(g_array_index(sockets->fds, int, i));
        sockets->names[i] = ip_format_with_port(ip_of(&address.any), port);
    }
    return 0;
}

void sockets_clear(Sockets *sockets) {
    g_free(sockets->configured);
    g_array_unref(sockets->fds);
    g_strfreev(sockets->names);
}
