/* Flow control bounds requests, but not headers: gRPC 1.51 gathers one of any length, outside its quota, and copies all
 * of it again for each frame. */
#include "daemon/rpc/stranger.h"

#include <fcntl.h>
#include <linux/tcp.h>
#include <unistd.h>

#include "daemon/exec/timer.h"
#include "daemon/rpc/ip.h"

#define ALLOWED_BYTES (1 << 20)
#define RECEIVE_BUFFER_BYTES (32 << 10)
#define LOOK_EVERY_MS 10

typedef struct Stranger {
    int fd;
    uint64_t cookie;
} Stranger;

static gboolean look(void *context) {
    const Stranger *stranger = context;
    struct tcp_info info = {0};
    getsockopt(stranger->fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    if (info.tcpi_bytes_received <= ALLOWED_BYTES)
        return socket_cookie(stranger->fd) == stranger->cookie;
    /* gRPC cannot close this one, and so cannot put another caller's socket in its place. */
    int held = fcntl(stranger->fd, F_DUPFD_CLOEXEC, 0);
    if (held < 0)
        return G_SOURCE_CONTINUE;
    if (socket_cookie(held) == stranger->cookie) {
        setsockopt(held, SOL_SOCKET, SO_LINGER, &(struct linger){true, 0}, sizeof(struct linger));
        shutdown(held, SHUT_RDWR);
    }
    close(held);
    return G_SOURCE_REMOVE;
}

void stranger_watch(int fd) {
    setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &(int){RECEIVE_BUFFER_BYTES}, sizeof(int));
    g_source_unref(
        timer_new(LOOK_EVERY_MS, look, g_memdup2(&(Stranger){fd, socket_cookie(fd)}, sizeof(Stranger)), g_free));
}
