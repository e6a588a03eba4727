#include "daemon/metrics/metrics.h"

#include <dlfcn.h>
#include <microhttpd.h>

#include "common/memory.h"
#include "daemon/cluster/address.h"
#include "daemon/log.h"
#include "daemon/metrics/exposition.h"
#include "daemon/rpc/listen-address.h"

#define LIBRARY "libmicrohttpd.so.12"
#define CONNECTIONS_MAX 64
#define CONNECTIONS_PER_HOST_MAX 16
#define IDLE_SECONDS 10

#define FOR_EACH_FUNCTION(X) \
    X(start_daemon) \
    X(stop_daemon) \
    X(get_connection_info) X(create_response_from_buffer) X(add_response_header) X(queue_response) X(destroy_response)

/* The library brings GnuTLS with it, so only a task that serves metrics loads it. */
static struct {
#define DECLARE(name) typeof(MHD_##name) *(name);
    FOR_EACH_FUNCTION(DECLARE)
} mhd;

struct Metrics {
    Exposition *exposition;
    Admission *admission;
    GPtrArray *servers; /* One for each address. */
};

static int load_library(Status *status) {
    void *library = dlopen(LIBRARY, RTLD_NOW);
#define LOAD(name) &&(mhd.name = dlsym(library, "MHD_" #name))
    return library FOR_EACH_FUNCTION(LOAD) ? 0 : status_set(status, STATUS_FAILED_PRECONDITION, "%s", dlerror());
}

static enum MHD_Result respond(struct MHD_Connection *connection, unsigned code, const char *text) {
    struct MHD_Response *response = mhd.create_response_from_buffer(strlen(text), (char *)text, MHD_RESPMEM_MUST_COPY);
    if (!response)
        return MHD_NO;
    mhd.add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE,
                            code == MHD_HTTP_OK ? EXPOSITION_CONTENT_TYPE : "text/plain; charset=utf-8");
    if (code == MHD_HTTP_METHOD_NOT_ALLOWED)
        mhd.add_response_header(response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD");
    enum MHD_Result result = mhd.queue_response(connection, code, response);
    mhd.destroy_response(response);
    return result;
}

static int admit(Metrics *metrics, struct MHD_Connection *connection, Status *status) {
    int fd = mhd.get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    SocketAddress own = listen_address_of(fd), peer = {0};
    if (getpeername(fd, &peer.any, &(socklen_t){sizeof peer}) < 0)
        return status_set(status, STATUS_PERMISSION_DENIED, "The caller has gone");
    g_autofree char *client = NULL;
    return admission_check(metrics->admission, &own, &peer, &client, status);
}

/* An answer at the first call, before any body is read, also closes the connection. */
static enum MHD_Result on_request(void *context, struct MHD_Connection *connection, const char *path,
                                  const char *method, const char *version, const char *body, size_t *body_size,
                                  void **request) {
    Metrics *metrics = context;
    STATUS(status);
    if (admit(metrics, connection, &status) < 0)
        return respond(connection, MHD_HTTP_FORBIDDEN, status.message);
    if (!g_str_equal(path, "/metrics"))
        return respond(connection, MHD_HTTP_NOT_FOUND, "The metrics are at /metrics\n");
    if (!g_str_equal(method, MHD_HTTP_METHOD_GET) && !g_str_equal(method, MHD_HTTP_METHOD_HEAD))
        return respond(connection, MHD_HTTP_METHOD_NOT_ALLOWED, "Use GET\n");
    memory_allow_reserve(true);
    g_autofree char *text = exposition_render(metrics->exposition, &status);
    memory_trim_thread();
    return text ? respond(connection, MHD_HTTP_OK, text)
                : respond(connection, MHD_HTTP_SERVICE_UNAVAILABLE, status.message);
}

static int parse_address(const char *text, char **ret_host, uint16_t *ret_port, Status *status) {
    bool is_port = !text[strspn(text, "0123456789")];
    g_autofree char *address = g_strconcat(is_port ? "localhost:" : "", text, NULL);
    return address_split(address, ret_host, ret_port, status);
}

int metrics_check_address(const char *address, Status *status) {
    g_autofree char *host = NULL;
    uint16_t port;
    return parse_address(address, &host, &port, status);
}

static int open_sockets(const char *address, GArray *fds, Status *status) {
    g_autofree char *host = NULL;
    uint16_t port;
    TRY(parse_address(address, &host, &port, status));
    g_autoptr(GArray) own = ip_of_interfaces(status);
    if (!own)
        return -1;
    g_autoptr(GArray) ips = host_is_localhost(host) ? listen_addresses_for(host, NULL, own) : ip_resolve(host, status);
    return ips ? listen_on(ips, &port, fds, status) : -1;
}

static int serve(Metrics *metrics, const char *address, Status *status) {
    g_autoptr(GArray) fds = g_array_new(FALSE, FALSE, sizeof(int));
    TRY(load_library(status));
    TRY(open_sockets(address, fds, status));
    for (size_t i = 0; i < fds->len; i++) {
        int fd = g_array_index(fds, int, i);
        SocketAddress own = listen_address_of(fd);
        g_autofree char *name = ip_format_with_port(ip_of(&own.any), port_of(&own));
        struct MHD_Daemon *server =
            mhd.start_daemon(MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_THREAD_PER_CONNECTION | MHD_USE_ITC, 0, NULL, NULL,
                             on_request, metrics, MHD_OPTION_LISTEN_SOCKET, fd, MHD_OPTION_CONNECTION_LIMIT,
                             CONNECTIONS_MAX, MHD_OPTION_PER_IP_CONNECTION_LIMIT, CONNECTIONS_PER_HOST_MAX,
                             MHD_OPTION_CONNECTION_TIMEOUT, IDLE_SECONDS, MHD_OPTION_END);
        if (!server)
            return status_set(status, STATUS_INTERNAL, "Cannot serve HTTP on %s", name);
        g_ptr_array_add(metrics->servers, server);
        log_info("Metrics are at http://%s/metrics", name);
    }
    return 0;
}

Metrics *metrics_start(const char *address, Control *control, Admission *admission, Status *status) {
    Metrics *metrics = g_new(Metrics, 1);
    *metrics = (Metrics){exposition_new(control), admission, g_ptr_array_new()};
    if (serve(metrics, address, status) == 0)
        return metrics;
    status_prefix(status, "--metrics");
    metrics_stop(metrics);
    return NULL;
}

void metrics_stop(Metrics *metrics) {
    if (!metrics)
        return;
    for (size_t i = 0; i < metrics->servers->len; i++)
        mhd.stop_daemon(metrics->servers->pdata[i]);
    g_ptr_array_unref(metrics->servers);
    exposition_free(metrics->exposition);
    g_free(metrics);
}
