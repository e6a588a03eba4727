#include "daemon/rpc/listener.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/resource.h>
#include <unistd.h>

#include "daemon/log.h"
#include "daemon/rpc/stranger.h"

#define MAX_ADMITTED 65536
#define MAX_REFUSED 64
#define MAX_UNJUDGED 1024
#define JUDGING_THREADS 8
#define RESERVED_DESCRIPTORS 128
#define ACCEPT_PAUSE_US 100000
#define CROWD_PAUSE_US 100000
#define PROBE_SECONDS_MAX 32767

/* gRPC closes a connection without telling us. A descriptor whose socket cookie has changed was closed. */
typedef struct OpenSocket {
    int fd;
    uint64_t cookie;
} OpenSocket;

typedef struct SocketCount {
    GArray *sockets;
    size_t limit;
} SocketCount;

struct Listener {
    Admission *admission;
    RpcServer *server;
    double silence_seconds;
    GPtrArray *sources;
    /* Callers from other hosts can be slow to judge, and must not hold up local ones. */
    GThreadPool *local_judges, *remote_judges;

    GMutex lock;
    GCond judged;
    SocketCount admitted, refused;
    int n_unjudged;
    int64_t admitted_at;
};

typedef struct Arrival {
    int fd;
    SocketAddress peer;
    int64_t at;
} Arrival;

static bool count_socket(SocketCount *count, int fd) {
    if (count->sockets->len >= count->limit)
        for (guint i = count->sockets->len; i-- > 0;) {
            OpenSocket known = g_array_index(count->sockets, OpenSocket, i);
            if (socket_cookie(known.fd) != known.cookie)
                g_array_remove_index_fast(count->sockets, i);
        }
    if (count->sockets->len >= count->limit)
        return false;
    g_array_append_vals(count->sockets, &(OpenSocket){fd, socket_cookie(fd)}, 1);
    return true;
}

static bool has_hung_up(int fd) {
    return poll(&(struct pollfd){fd, POLLRDHUP}, 1, 0) > 0;
}

/* The steps of a client whose host has vanished would wait for hours, and take elements that others should get. The
 * client's kernel answers the probes, so a program that is merely busy keeps its calls. */
static void tune(int fd, double silence_seconds) {
    int idle = (int)CLAMP(silence_seconds / 2, 1, PROBE_SECONDS_MAX);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &idle, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &(int){MAX(idle / 10, 1)}, sizeof(int));
    /* Unlike a count of probes, this also holds while an answer is on its way. */
    setsockopt(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, &(int){(int)(silence_seconds * 1000)}, sizeof(int));
}

static void judge(void *item, void *context) {
    g_autofree Arrival *arrival = item;
    Listener *listener = context;
    SocketAddress own = {0};
    socklen_t size = sizeof own;
    getsockname(arrival->fd, &own.any, &size);
    tune(arrival->fd, listener->silence_seconds);

    STATUS(refusal);
    g_autofree char *client = NULL;
    admission_check_since(listener->admission, &own, &arrival->peer, arrival->at, &client, &refusal);

    g_mutex_lock(&listener->lock);
    if (!refusal.code && !count_socket(&listener->admitted, arrival->fd))
        status_set(&refusal, STATUS_RESOURCE_EXHAUSTED, "flowd already has %zu connections", listener->admitted.limit);
    bool keep =
        !refusal.code || (refusal.code == STATUS_PERMISSION_DENIED && count_socket(&listener->refused, arrival->fd));
    if (!refusal.code)
        listener->admitted_at = g_get_monotonic_time();
    g_mutex_unlock(&listener->lock);

    if (!refusal.code)
        log_debug("Admitted %s", client);
    /* A port probe has hung up by now, and is not worth a warning. Nor is a caller that we keep, which may only want a
     * health check. */
    if (!keep && !has_hung_up(arrival->fd))
        log_refusal(client, refusal.message);
    if (keep && refusal.code)
        stranger_watch(arrival->fd);
    if (keep)
        rpc_server_adopt(listener->server, arrival->fd, client, refusal.message);
    else
        close(arrival->fd);
    LOCKED(&listener->lock);
    listener->n_unjudged--;
    g_cond_signal(&listener->judged);
}

/* When a large job connects all at once, the kernel's queue holds the rest. A flood of strangers earns no such pause.
 */
static void let_judges_catch_up(Listener *listener) {
    LOCKED(&listener->lock);
    if (listener->n_unjudged >= MAX_UNJUDGED / 2)
        g_cond_wait_until(&listener->judged, &listener->lock, listener->admitted_at + CROWD_PAUSE_US);
}

static int on_connection(sd_event_source *source, int fd, uint32_t events, void *context) {
    Listener *listener = context;
    let_judges_catch_up(listener);
    Arrival arrival = {0};
    socklen_t size = sizeof arrival.peer;
    if ((arrival.fd = accept4(fd, &arrival.peer.any, &size, SOCK_NONBLOCK | SOCK_CLOEXEC)) < 0) {
        if (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS)
            g_usleep(ACCEPT_PAUSE_US); /* The socket stays readable, so returning at once would spin. */
        return 0;
    }
    arrival.at = g_get_monotonic_time();
    bool local = ip_is_loopback(ip_of(&arrival.peer.any));
    LOCKED(&listener->lock);
    if (listener->n_unjudged >= MAX_UNJUDGED * (local ? 2 : 1)) {
        close(arrival.fd);
        return 0;
    }
    listener->n_unjudged++;
    g_thread_pool_push(local ? listener->local_judges : listener->remote_judges, g_memdup2(&arrival, sizeof arrival),
                       NULL);
    return 0;
}

static size_t connection_limit(void) {
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    return CLAMP(files.rlim_cur, 2 * (rlim_t)RESERVED_DESCRIPTORS, MAX_ADMITTED) - RESERVED_DESCRIPTORS;
}

static void source_free(void *source) {
    sd_event_source_disable_unref(source);
}

Listener *listener_new(sd_event *event, const GArray *fds, Admission *admission, RpcServer *server,
                       double silence_seconds, Status *status) {
    Listener *listener = g_new0(Listener, 1);
    listener->admission = admission;
    listener->server = server;
    listener->silence_seconds = silence_seconds;
    listener->sources = g_ptr_array_new_with_free_func(source_free);
    listener->local_judges = g_thread_pool_new(judge, listener, JUDGING_THREADS, FALSE, NULL);
    listener->remote_judges = g_thread_pool_new(judge, listener, JUDGING_THREADS, FALSE, NULL);
    listener->admitted = (SocketCount){g_array_new(FALSE, FALSE, sizeof(OpenSocket)), connection_limit()};
    listener->refused = (SocketCount){g_array_new(FALSE, FALSE, sizeof(OpenSocket)), MAX_REFUSED};
    for (size_t i = 0; i < fds->len; i++) {
        sd_event_source *source;
        int result = sd_event_add_io(event, &source, g_array_index(fds, int, i), EPOLLIN, on_connection, listener);
        if (result < 0) {
            status_set(status, STATUS_INTERNAL, "Cannot watch the listening socket: %s", g_strerror(-result));
            listener_stop(listener, 0);
            return NULL;
        }
        sd_event_source_set_io_fd_own(source, true);
        g_ptr_array_add(listener->sources, source);
    }
    return listener;
}

bool listener_stop(Listener *listener, int64_t deadline) {
    g_ptr_array_unref(listener->sources);
    {
        LOCKED(&listener->lock);
        while (listener->n_unjudged > 0)
            if (!g_cond_wait_until(&listener->judged, &listener->lock, deadline))
                return false;
    }
    g_thread_pool_free(listener->local_judges, FALSE, TRUE);
    g_thread_pool_free(listener->remote_judges, FALSE, TRUE);
    g_array_unref(listener->admitted.sockets);
    g_array_unref(listener->refused.sockets);
    g_free(listener);
    return true;
}
