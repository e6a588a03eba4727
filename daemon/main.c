#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sysexits.h>
#include <unistd.h>
#ifdef __x86_64__
#include <pmmintrin.h>
#endif

#include "common/memory.h"
#include "daemon/cluster/address.h"
#include "daemon/control/control.h"
#include "daemon/exec/timer.h"
#include "daemon/log.h"
#include "daemon/rpc/listen-address.h"
#include "daemon/rpc/listener.h"
#include "daemon/state-dir.h"
#include "daemon/worker/worker.h"
#include "kernels/io/data-dirs.h"
#include "kernels/isa.h"
#include "kernels/strings/print.h"

#define STOP_WITHIN_US 1500000
#define RESOLVE_RETRY_SECONDS 1
/* About 100 microseconds: enough to bridge the gap between two kernels of a step. */
#define OPENMP_SPIN_COUNT "5000"

typedef struct Daemon {
    Settings settings;
    sigset_t stop_signals;
    uint16_t configured_port;
    GArray *sockets;
    StateDir state_dir;
    Admission *admission;
    Task *task;
    Master *master;
    WorkerService worker;
    Control control;
    RpcServer *server;
    sd_event *event;
    Listener *listener;
} Daemon;

/* By default idle OpenMP threads spin for milliseconds, on cores that the client and other tasks need. libgomp reads
 * its settings when it is loaded, so changing them takes a fresh start. */
static void restart_with_short_spin(char **argv) {
    if (g_getenv("GOMP_SPINCOUNT") || g_getenv("OMP_WAIT_POLICY"))
        return;
    g_autofree char *self = g_file_read_link("/proc/self/exe", NULL);
    g_setenv("GOMP_SPINCOUNT", OPENMP_SPIN_COUNT, TRUE);
    if (self)
        execv(self, argv);
}

/* As TensorFlow does: optimiser moments decay into denormals, which are slow. Later threads inherit this. */
static void flush_denormals(void) {
#ifdef __x86_64__
    _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
    _MM_SET_DENORMALS_ZERO_MODE(_MM_DENORMALS_ZERO_ON);
#endif
}

/* A pod's own name may appear in DNS only after it has started. */
static GArray *resolve_patiently(const Daemon *daemon, const char *host) {
    for (bool told = false;; told = true) {
        STATUS(status);
        GArray *ips = ip_resolve(host, &status);
        if (ips)
            return ips;
        if (!told)
            log_warning("%s; trying again until it resolves (--listen avoids the look-up)", status.message);
        if (sigtimedwait(&daemon->stop_signals, NULL, &(struct timespec){RESOLVE_RETRY_SECONDS}) > 0)
            exit(EXIT_SUCCESS);
    }
}

static GArray *choose_addresses(const Daemon *daemon, const char *host, Status *status) {
    g_autoptr(GArray) own = ip_of_interfaces(status);
    if (!own)
        return NULL;
    if (!daemon->settings.listen) {
        g_autoptr(GArray) resolved = host_is_localhost(host) ? NULL : resolve_patiently(daemon, host);
        return listen_addresses_for(host, resolved, own);
    }
    g_autoptr(GArray) ips = g_array_new(FALSE, FALSE, sizeof(Ip));
    for (char **name = daemon->settings.listen; *name; name++) {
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

static int open_sockets(Daemon *daemon, Status *status) {
    g_autofree char *host = NULL;
    TRY(address_split(daemon->settings.self->address, &host, &daemon->configured_port, status));
    g_autoptr(GArray) ips = choose_addresses(daemon, host, status);
    uint16_t port = daemon->configured_port;
    daemon->sockets = g_array_new(FALSE, FALSE, sizeof(int));
    if (!ips || listen_on(ips, &port, daemon->sockets, status) < 0)
        return -1;
    daemon->control.listening = g_new0(char *, daemon->sockets->len + 1);
    for (size_t i = 0; i < daemon->sockets->len; i++)
        daemon->control.listening[i] = ip_format_with_port(ips->len ? g_array_index(ips, Ip, i) : in6addr_any, port);
    return 0;
}

static void log_printed(const char *node, const char *line) {
    log_info("Printed by %s: %s", node, line);
}

static int configure(Daemon *daemon, int argc, char **argv, Status *status) {
    Settings *settings = &daemon->settings;
    TRY(settings_parse(settings, argc, argv, status));
    if (settings->show_version) {
        puts(PACKAGE_STRING);
        exit(EXIT_SUCCESS);
    }
    if (settings->isa)
        TRY(isa_select(settings->isa, status));
    TRY(data_dirs_set(settings->data_dirs, status));
    print_set_receiver(log_printed);
    memory_set_limit(settings->memory_limit);
    return (daemon->admission = admission_new(settings->cluster, settings->allow, status)) ? 0 : -1;
}

static void start_services(Daemon *daemon) {
    const Settings *settings = &daemon->settings;
    timers_start();
    workers_start((int)settings->threads);
    rpc_loop_start();
    daemon->task = task_new(settings->cluster, settings->job, settings->self->index, (int)settings->cpu_devices,
                            settings->peer_timeout);
    daemon->master = master_new(daemon->task, settings->session);
    daemon->worker = (WorkerService){daemon->task, worker_sessions_new(daemon->task)};
    daemon->control =
        (Control){daemon->task,           daemon->master,        daemon->worker.sessions, daemon->control.listening,
                  (int)settings->threads, g_get_monotonic_time()};
    daemon->server = rpc_server_new();
    rpc_server_add_service(daemon->server, master_methods, daemon->master);
    rpc_server_add_service(daemon->server, worker_methods, &daemon->worker);
    rpc_server_add_service(daemon->server, control_methods, &daemon->control);
    rpc_server_start(daemon->server);
}

static int serve(Daemon *daemon, Status *status) {
    TRY(open_sockets(daemon, status));
    TRY(state_dir_open(&daemon->settings, daemon->configured_port, &daemon->state_dir, status));
    data_dirs_exclude(daemon->state_dir.path);
    start_services(daemon);

    /* A signal source without a handler ends the loop. */
    int result;
    if ((result = sd_event_default(&daemon->event)) < 0 ||
        (result = sd_event_add_signal(daemon->event, NULL, SIGTERM, NULL, NULL)) < 0 ||
        (result = sd_event_add_signal(daemon->event, NULL, SIGINT, NULL, NULL)) < 0)
        return status_set(status, STATUS_INTERNAL, "Cannot set up the event loop: %s", g_strerror(-result));
    if (!(daemon->listener = listener_new(daemon->event, daemon->sockets, daemon->admission, daemon->server, status)))
        return -1;
    g_autofree char *addresses = g_strjoinv(" and ", daemon->control.listening);
    log_info("Serving %s on %s", daemon->task->name, addresses);
    if ((result = sd_event_loop(daemon->event)) < 0)
        return status_set(status, STATUS_INTERNAL, "The event loop failed: %s", g_strerror(-result));
    return 0;
}

/* False if something, such as a long kernel, is still running when the time is up. */
static bool stop(Daemon *daemon) {
    int64_t now = g_get_monotonic_time();
    STATUS(reason);
    status_set(&reason, STATUS_UNAVAILABLE, "%s is shutting down", daemon->task->name);
    log_info("Stopping");
    master_stop(daemon->master, &reason);
    worker_sessions_close_all(daemon->worker.sessions, &reason);
    bool stopped = listener_stop(daemon->listener, now + STOP_WITHIN_US / 8);
    stopped &= peers_stop(daemon->task->peers, now + STOP_WITHIN_US / 3);
    return rpc_server_stop(daemon->server, now + STOP_WITHIN_US) && stopped && workers_stop(now + STOP_WITHIN_US) &&
           rpc_loop_stop(now + STOP_WITHIN_US);
}

static void release(Daemon *daemon) {
    timers_stop();
    rpc_server_free(daemon->server);
    master_free(daemon->master);
    worker_sessions_free(daemon->worker.sessions);
    task_free(daemon->task);
    admission_free(daemon->admission);
    sd_event_unref(daemon->event);
    state_dir_close(&daemon->state_dir);
    g_strfreev(daemon->control.listening);
    g_array_unref(daemon->sockets);
    settings_clear(&daemon->settings);
}

int main(int argc, char **argv) {
    restart_with_short_spin(argv);
    flush_denormals();
    static Daemon daemon;
    sigemptyset(&daemon.stop_signals);
    sigaddset(&daemon.stop_signals, SIGTERM);
    sigaddset(&daemon.stop_signals, SIGINT);
    sigprocmask(SIG_BLOCK, &daemon.stop_signals, NULL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);

    STATUS(status);
    bool configured = configure(&daemon, argc, argv, &status) == 0;
    if (!configured || serve(&daemon, &status) < 0) {
        log_error("%s", status.message);
        _exit(configured ? EXIT_FAILURE : EX_CONFIG);
    }
    if (!stop(&daemon))
        _exit(EXIT_SUCCESS);
    release(&daemon);
    return EXIT_SUCCESS;
}
