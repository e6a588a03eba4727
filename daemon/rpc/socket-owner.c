#include "daemon/rpc/socket-owner.h"

#include <errno.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <unistd.h>

typedef struct Query {
    struct nlmsghdr header;
    struct inet_diag_req_v2 body;
} Query;

typedef struct Answer {
    struct nlmsghdr header;
    union {
        struct inet_diag_msg socket;
        struct nlmsgerr error;
        char attributes[1024];
    };
} Answer;

static Query query_for(const SocketAddress *own, const SocketAddress *peer) {
    Ip source = ip_of(&peer->any), destination = ip_of(&own->any);
    bool is_v4 = IN6_IS_ADDR_V4MAPPED(&source);
    Query query = {
        {sizeof query, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST},
        {is_v4 ? AF_INET : AF_INET6, IPPROTO_TCP, .idiag_states = ~0U,
         .id = {htons(port_of(peer)), htons(port_of(own)), .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}},
    };
    size_t skipped = is_v4 ? 12 : 0;
    memcpy(query.body.id.idiag_src, source.s6_addr + skipped, sizeof source - skipped);
    memcpy(query.body.id.idiag_dst, destination.s6_addr + skipped, sizeof destination - skipped);
    if (peer->any.sa_family == AF_INET6)
        query.body.id.idiag_if = peer->v6.sin6_scope_id;
    return query;
}

/* Returns an errno value. */
static int ask_kernel(const Query *query, Answer *answer) {
    int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    if (fd < 0)
        return errno;
    ssize_t size = send(fd, query, sizeof *query, 0) < 0 ? -1 : recv(fd, answer, sizeof *answer, 0);
    int error = size < 0 ? errno : answer->header.nlmsg_type == NLMSG_ERROR ? -answer->error.error : 0;
    close(fd);
    return error == 0 && (size_t)size < NLMSG_LENGTH(sizeof answer->socket) ? EBADMSG : error;
}

int socket_peer_owner(const SocketAddress *own, const SocketAddress *peer, uid_t *ret, Status *status) {
    Query query = query_for(own, peer);
    Answer answer = {0};
    int error = ask_kernel(&query, &answer);
    /* Without a matching connection, the kernel answers with a socket that listens on the port. */
    if (error == ENOENT || (!error && answer.socket.idiag_state == TCP_LISTEN))
        return status_set(status, STATUS_NOT_FOUND, "the kernel knows no such connection");
    if (error)
        return status_set(status,
                          error == EMFILE || error == ENFILE || error == ENOMEM || error == ENOBUFS
                              ? STATUS_RESOURCE_EXHAUSTED
                              : STATUS_INTERNAL,
                          "socket diagnostics failed: %s", g_strerror(error));
    /* A socket that its process has closed has no inode, and is reported as root's. */
    if (answer.socket.idiag_inode == 0)
        return status_set(status, STATUS_INTERNAL, "it has closed its socket");
    *ret = answer.socket.idiag_uid;
    return 0;
}
