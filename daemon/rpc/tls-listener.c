#include "daemon/rpc/tls-listener.h"

#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "daemon/log.h"
#include "daemon/rpc/listen-address.h"

/* gRPC keeps the certificates of each address apart. */
typedef struct Port {
    TlsListener *listener;
    bool is_current;
} Port;

struct TlsListener {
    GMutex lock;
    Tls *tls;
    size_t n_ports;
    Port ports[];
};

/* All of gRPC's listening sockets have one number. */
static atomic_int tls_port;

/* gRPC 1.51 never accepts on a socket again once this has failed, as it does when descriptors run out. Told instead
 * that nobody is waiting, it tries again at the next caller. Its call comes here, since a program's symbols take
 * precedence.
 */
int accept4(int fd, __SOCKADDR_ARG addr, socklen_t *addr_len, int flags) {
    int accepted = (int)syscall(SYS_accept4, fd, addr.__sockaddr__, addr_len, flags), error = errno;
    if (accepted < 0) {
        SocketAddress own = listen_address_of(fd);
        errno = port_of(&own) == tls_port && error != EINTR ? EAGAIN : error;
    }
    return accepted;
}

/* gRPC asks before each handshake. */
static grpc_ssl_certificate_config_reload_status fetch_certificates(void *context,
                                                                    grpc_ssl_server_certificate_config **ret) {
    Port *port = context;
    LOCKED(&port->listener->lock);
    if (port->is_current)
        return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_UNCHANGED;
    port->is_current = true;
    const TlsIdentity *identity = &port->listener->tls->identity;
    *ret = grpc_ssl_server_certificate_config_create(identity->authorities,
                                                     &(grpc_ssl_pem_key_cert_pair){identity->key, identity->chain}, 1);
    return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_NEW;
}

/* gRPC does not say why it cannot listen, so this tries it first. */
static int check_free(Ip ip, uint16_t number, Status *status) {
    g_autoptr(GArray) ips = g_array_new(FALSE, FALSE, sizeof(Ip)), fds = g_array_new(FALSE, FALSE, sizeof(int));
    g_array_append_val(ips, ip);
    TRY(listen_on(ips, &number, fds, status));
    close(g_array_index(fds, int, 0));
    return 0;
}

static int open_port(Port *port, RpcServer *server, int plaintext_socket, Status *status) {
    SocketAddress beside = listen_address_of(plaintext_socket);
    int number = port_of(&beside) + port->listener->tls->port_offset;
    if (number > UINT16_MAX)
        return status_invalid(status, "It would be %d, which is past 65535", number);
    TRY(check_free(ip_of(&beside.any), number, status));
    tls_port = number;

    g_autofree char *address = ip_format_with_port(ip_of(&beside.any), number);
    grpc_server_credentials *credentials =
        grpc_ssl_server_credentials_create_with_options(grpc_ssl_server_credentials_create_options_using_config_fetcher(
            GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY, fetch_certificates, port));
    bool listening = rpc_server_listen(server, address, credentials);
    grpc_server_credentials_release(credentials);
    if (!listening)
        return status_set(status, STATUS_UNAVAILABLE, "gRPC cannot listen on %s", address);
    log_info("Listening for mutual TLS on %s", address);
    return 0;
}

TlsListener *tls_listener_new(RpcServer *server, Tls *tls, const GArray *sockets, Status *status) {
    TlsListener *listener = g_malloc0(sizeof *listener + sockets->len * sizeof(Port));
    listener->tls = object_ref(tls);
    listener->n_ports = sockets->len;
    for (size_t i = 0; i < sockets->len; i++) {
        listener->ports[i].listener = listener;
        if (open_port(&listener->ports[i], server, g_array_index(sockets, int, i), status) < 0) {
            status_prefix(status, "The TLS port (--tls-port-offset)");
            tls_listener_free(listener);
            return NULL;
        }
    }
    return listener;
}

void tls_listener_free(TlsListener *listener) {
    if (listener)
        object_unref(listener->tls);
    g_free(listener);
}

void tls_listener_renew(TlsListener *listener, Tls *tls) {
    LOCKED(&listener->lock);
    _unref_ Tls *old = listener->tls;
    listener->tls = object_ref(tls);
    for (size_t i = 0; i < listener->n_ports; i++)
        listener->ports[i].is_current &= tls_identity_equal(&old->identity, &tls->identity);
}
