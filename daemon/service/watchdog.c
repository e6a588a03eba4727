/* The call goes over a socket pair, not the port: running out of connections must not cost a task its variables. The
 * main thread sends the calls and the pings, so those also show that it is free to accept connections. */
#include "daemon/service/watchdog.h"

#include <errno.h>
#include <stdatomic.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#define TICKS_PER_TIMEOUT 4

struct Watchdog {
    RpcServer *server;
    sd_event_source *timer;
    uint64_t interval_us;
    int ping_fd; /* sd_notify() opens a socket for each message, so it fails when descriptors have run out. */
    grpc_channel *channel;

    grpc_call *call;
    grpc_byte_buffer *request, *response;
    grpc_metadata_array metadata, trailers;
    grpc_status_code code;
    grpc_slice details;
    RpcEvent ended;
    atomic_bool waiting; /* While it is true, the call belongs to gRPC. */
};

static void on_ended(RpcEvent *event, bool ok) {
    container_of(event, Watchdog, ended)->waiting = false;
}

static void start_call(Watchdog *watchdog) {
    if (!watchdog->channel && !(watchdog->channel = rpc_server_connect(watchdog->server, "the watchdog")))
        return;
    grpc_slice empty = watchdog->details = grpc_empty_slice();
    watchdog->request = grpc_raw_byte_buffer_create(&empty, 1);
    watchdog->metadata = watchdog->trailers = (grpc_metadata_array){0};
    watchdog->code = GRPC_STATUS_UNKNOWN;
    watchdog->call = grpc_channel_create_call(watchdog->channel, NULL, 0, rpc_loop_queue(),
                                              grpc_slice_from_static_string(RPC_HEALTH_CHECK_PATH), NULL,
                                              gpr_inf_future(GPR_CLOCK_MONOTONIC), NULL);
    grpc_op ops[] = {
        {GRPC_OP_SEND_INITIAL_METADATA},
        {GRPC_OP_SEND_MESSAGE, .data.send_message.send_message = watchdog->request},
        {GRPC_OP_SEND_CLOSE_FROM_CLIENT},
        {GRPC_OP_RECV_INITIAL_METADATA, .data.recv_initial_metadata = {&watchdog->metadata}},
        {GRPC_OP_RECV_MESSAGE, .data.recv_message = {&watchdog->response}},
        {GRPC_OP_RECV_STATUS_ON_CLIENT,
         .data.recv_status_on_client = {&watchdog->trailers, &watchdog->code, &watchdog->details}},
    };
    watchdog->waiting = true;
    if (grpc_call_start_batch(watchdog->call, ops, G_N_ELEMENTS(ops), &watchdog->ended, NULL) != GRPC_CALL_OK)
        watchdog->waiting = false;
}

/* Whether there was a call, and it was answered. */
static bool finish_call(Watchdog *watchdog) {
    if (!watchdog->call)
        return false;
    grpc_byte_buffer_destroy(watchdog->request);
    grpc_byte_buffer_destroy(g_steal_pointer(&watchdog->response));
    grpc_metadata_array_destroy(&watchdog->metadata);
    grpc_metadata_array_destroy(&watchdog->trailers);
    grpc_slice_unref(watchdog->details);
    grpc_call_unref(g_steal_pointer(&watchdog->call));
    return watchdog->code == GRPC_STATUS_OK;
}

static void ping(const Watchdog *watchdog) {
    static const char message[] = "WATCHDOG=1";
    struct sockaddr_un address = {AF_UNIX};
    g_strlcpy(address.sun_path, g_getenv("NOTIFY_SOCKET") ?: "", sizeof address.sun_path);
    socklen_t size = SUN_LEN(&address);
    if (address.sun_path[0] == '@')
        address.sun_path[0] = '\0';
    sendto(watchdog->ping_fd, message, strlen(message), 0, (struct sockaddr *)&address, size);
}

static int on_tick(sd_event_source *timer, uint64_t now, void *context) {
    Watchdog *watchdog = context;
    if (!watchdog->waiting) {
        if (finish_call(watchdog))
            ping(watchdog);
        else
            g_clear_pointer(&watchdog->channel, grpc_channel_destroy);
        start_call(watchdog);
    }
    sd_event_source_set_time_relative(timer, watchdog->interval_us);
    return sd_event_source_set_enabled(timer, SD_EVENT_ONESHOT);
}

int watchdog_new(sd_event *event, RpcServer *server, Watchdog **ret, Status *status) {
    uint64_t timeout_us;
    if (sd_watchdog_enabled(false, &timeout_us) <= 0)
        return 0;
    g_autofree Watchdog *watchdog = g_new(Watchdog, 1);
    *watchdog = (Watchdog){server, .interval_us = timeout_us / TICKS_PER_TIMEOUT,
                           .ping_fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0), .ended = {on_ended}};
    int result = watchdog->ping_fd < 0 ? -errno
                                       : sd_event_add_time_relative(event, &watchdog->timer, CLOCK_MONOTONIC, 0,
                                                                    watchdog->interval_us / 8, on_tick, watchdog);
    if (result < 0) {
        close(watchdog->ping_fd);
        return status_set(status, STATUS_INTERNAL, "Cannot start the watchdog: %s", g_strerror(-result));
    }
    *ret = g_steal_pointer(&watchdog);
    return 0;
}

void watchdog_stop(Watchdog *watchdog) {
    if (!watchdog)
        return;
    sd_event_source_disable_unref(watchdog->timer);
    close(watchdog->ping_fd);
    g_clear_pointer(&watchdog->channel, grpc_channel_destroy);
}

void watchdog_free(Watchdog *watchdog) {
    if (watchdog)
        finish_call(watchdog);
    g_free(watchdog);
}
