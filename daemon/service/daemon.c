#include "daemon/service/daemon.h"

#include <signal.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "common/memory.h"
#include "daemon/collective/collectives.h"
#include "daemon/collective/nccl-environment.h"
#include "daemon/exec/side-threads.h"
#include "daemon/exec/timer.h"
#include "daemon/link/window.h"
#include "daemon/log.h"
#include "daemon/task/step-view.h"
#include "kernels/io/data-dirs.h"
#include "kernels/isa.h"
#include "kernels/strings/print.h"

#define STOP_WITHIN_US 1500000
#define CROWD_PROCESSES 1000

static void log_printed(const char *node, const char *line) {
    log_info("Printed by %s: %s", node, line);
}

static void apply_reloadable(Daemon *daemon) {
    const Settings *settings = &daemon->settings;
    STATUS(already_checked);
    log_set_level(log_level_parse(settings->log_level ?: "info", &already_checked));
    admission_set_hosts(daemon->admission, settings->cluster, settings->allow);
}

int daemon_configure(Daemon *daemon, Status *status) {
    const Settings *settings = &daemon->settings;
    if (settings->self)
        log_set_task(settings->self->name);
    if (settings->isa)
        TRY(isa_select(settings->isa, status));
    if (settings->collective_leader && !collective_leader(settings->cluster, settings->collective_leader, status))
        return -1;
    if (settings->coordination.leader && !cluster_leader(settings->cluster, settings->coordination.leader, status))
        return -1;
    TRY(data_dirs_set(settings->data_dirs, status));
    TRY(tls_load(&settings->tls, settings->cluster, &daemon->tls, status));
    print_set_receiver(log_printed);
    limits = settings->limits;
    memory_set_limit(settings->memory_limit);
    memory_count_process();
    windows_allow(settings->shared_memory);
    daemon->admission = admission_new();
    apply_reloadable(daemon);
    return 0;
}

static int start_coordination(Daemon *daemon, Status *status) {
    const CoordinationSettings *settings = &daemon->settings.coordination;
    if (settings->jax_processes && (!daemon->state_dir.path || access(daemon->state_dir.path, W_OK) < 0))
        return status_set(status, STATUS_FAILED_PRECONDITION, "--jax-processes needs a writable --state-dir");
    daemon->leader = leader_new(daemon->state_dir.path);
    tf_coordination_add(daemon->leader, daemon->server, settings, daemon->task);
    jax_coordination_add(daemon->leader, daemon->server, settings);
    daemon->membership = membership_new(daemon->task, daemon->leader, daemon->server, &daemon->settings);
    daemon->task->job_memberships = daemon->job_memberships =
        job_memberships_new(daemon->task, daemon->leader, daemon->server);
    daemon->control.leader = daemon->leader;
    daemon->control.membership = daemon->membership;
    return leader_restore(daemon->leader, settings->jax_processes > 0, status);
}

static void log_lost_gpu(int index, const char *cause) {
    log_error("GPU %d has failed. Its variables are lost, and it is not offered again until flowd restarts: %s", index,
              cause);
}

static void log_refused_work(int index, const char *cause) {
    log_warning("GPU %d cannot do some work, which takes a slower way: %s", index, cause);
}

static void find_gpus(const Settings *settings) {
    STATUS(status);
    if (settings->gpus && *settings->gpus &&
        gpus_find(&(GpuOptions){settings->gpu_module ?: CUDA_MODULE_PATH, settings->gpus, settings->tf32, log_lost_gpu,
                                log_refused_work},
                  &status) < 0)
        log_warning("Running without GPUs: %s", status.message);
}

static int start_services(Daemon *daemon, Status *status) {
    const Settings *settings = &daemon->settings;
    TRY(nccl_environment_set(daemon->sockets.fds, status));
    find_gpus(settings);
    timers_start();
    workers_start((int)settings->threads);
    RpcTraffic traffic = settings->coordination.jax_processes >= CROWD_PROCESSES ? RPC_CROWD : RPC_TENSORS;
    rpc_loop_start(traffic);
    daemon->task = task_new(settings->cluster, settings->job, settings->self->index, (int)settings->cpu_devices,
                            settings->peer_timeout);
    peers_set_tls(daemon->task->peers, daemon->tls);
    daemon->task->gpu_memory_fraction = settings->session.gpu_memory_fraction;
    /* NCCL's traffic is in the clear. */
    daemon->task->collectives =
        collectives_new(daemon->task, settings->collective_leader, settings->nccl && !daemon->tls);
    daemon->master = master_new(daemon->task, settings->session, settings->idle_timeout);
    daemon->worker = (WorkerService){daemon->task, worker_sessions_new(daemon->task)};
    daemon->contexts = contexts_new(daemon->task);
    daemon->control =
        (Control){daemon->task,          daemon->master,         daemon->worker.sessions, daemon->contexts,
                  daemon->sockets.names, (int)settings->threads, g_get_monotonic_time()};
    daemon->server = rpc_server_new(traffic);
    typeof(rpc_server_add_service) *add_for_steps =
        traffic == RPC_CROWD ? rpc_server_add_rare_service : rpc_server_add_service;
    add_for_steps(daemon->server, master_methods, daemon->master);
    add_for_steps(daemon->server, worker_methods, &daemon->worker);
    add_for_steps(daemon->server, eager_methods, daemon->contexts);
    add_for_steps(daemon->server, collective_methods, daemon->task->collectives);
    rpc_server_add_rare_service(daemon->server, control_methods, &daemon->control);
    TRY(start_coordination(daemon, status));
    daemon->health = health_new(daemon->server);
    daemon->links = link_server_new(daemon->server);
    if (daemon->tls &&
        !(daemon->tls_listener = tls_listener_new(daemon->server, daemon->tls, daemon->sockets.fds, status)))
        return -1;
    if (settings->metrics &&
        !(daemon->metrics = metrics_start(settings->metrics, &daemon->control, daemon->admission, status)))
        return -1;
    rpc_server_start(daemon->server);
    membership_update(daemon->membership);
    return 0;
}

/* Changes nothing if it fails. */
static int renew_tls(Daemon *daemon, const Settings *fresh, Status *status) {
    TlsSettings settings = fresh->tls;
    settings.port_offset = daemon->settings.tls.port_offset;
    Tls *tls;
    TRY(tls_load(&settings, fresh->cluster, &tls, status));
    if (!tls != !daemon->tls) {
        object_unref(tls);
        return status_invalid(status, "Turning TLS on or off takes a restart");
    }
    if (tls) {
        tls_listener_renew(daemon->tls_listener, tls);
        peers_set_tls(daemon->task->peers, tls);
    }
    object_unref(daemon->tls);
    daemon->tls = tls;
    return 0;
}

/* Whatever can fail comes first. */
static int reload(Daemon *daemon, Status *status) {
    _cleanup_(settings_clear) Settings fresh = {0};
    TRY(settings_load(&fresh, daemon->argv, status));
    if (!g_str_equal(fresh.self->name, daemon->task->name))
        return status_invalid(status, "This task is %s, and cannot become %s", daemon->task->name, fresh.self->name);
    if (!cluster_leader(fresh.cluster, daemon->settings.coordination.leader, status))
        return -1;
    TRY(renew_tls(daemon, &fresh, status));

    g_autofree char *unapplied = settings_take_reloadable(&daemon->settings, &fresh);
    apply_reloadable(daemon);
    task_set_cluster(daemon->task, daemon->settings.cluster);
    membership_update(daemon->membership);
    if (unapplied)
        log_warning("These changes take effect only at a restart: %s", unapplied);
    bool moved = !g_str_equal(daemon->settings.self->address, daemon->sockets.configured);
    status_line_set_notice(daemon->status_line, unapplied || moved ? "some changes wait for a restart" : NULL);
    if (moved)
        log_warning("This task moves from %s to %s only at a restart", daemon->sockets.configured,
                    daemon->settings.self->address);
    return 0;
}

static int on_hangup(sd_event_source *source, const struct signalfd_siginfo *info, void *context) {
    Daemon *daemon = context;
    STATUS(status);
    sd_notify(false, "RELOADING=1");
    if (reload(daemon, &status) < 0) {
        log_error("Cannot reload, so the old settings stay in force: %s", status.message);
        status_line_set_notice(daemon->status_line, "the last reload failed");
    } else {
        log_info("Reloaded the settings and the cluster");
    }
    sd_notify(false, "READY=1");
    return 0;
}

/* A signal source without a handler ends the loop. */
static int make_event_loop(Daemon *daemon, Status *status) {
    int result;
    if ((result = sd_event_default(&daemon->event)) < 0 ||
        (result = sd_event_add_signal(daemon->event, NULL, SIGTERM, NULL, NULL)) < 0 ||
        (result = sd_event_add_signal(daemon->event, NULL, SIGINT, NULL, NULL)) < 0 ||
        (result = sd_event_add_signal(daemon->event, NULL, SIGHUP, on_hangup, daemon)) < 0)
        return status_set(status, STATUS_INTERNAL, "Cannot set up the event loop: %s", g_strerror(-result));
    return 0;
}

static int join_bus(Daemon *daemon, Status *status) {
    g_autofree char *instance = g_strdup_printf("%s-%d", daemon->settings.job, daemon->settings.self->index);
    return !daemon->settings.bus || (daemon->bus = bus_start(&daemon->control, instance, status)) ? 0 : -1;
}

int daemon_start(Daemon *daemon, Status *status) {
    TRY(sockets_open(&daemon->settings, &daemon->sockets, status));
    TRY(state_dir_open(&daemon->settings, daemon->sockets.configured_port, &daemon->state_dir, status));
    data_dirs_exclude(daemon->state_dir.path);
    TRY(make_event_loop(daemon, status));
    TRY(start_services(daemon, status));
    TRY(join_bus(daemon, status));
    if (!(daemon->listener = listener_new(daemon->event, daemon->sockets.fds, daemon->admission, daemon->server,
                                          daemon->settings.client_timeout, status)))
        return -1;
    TRY(watchdog_new(daemon->event, daemon->server, &daemon->watchdog, status));
    TRY(status_line_new(daemon->event, &daemon->control, &daemon->status_line, status));

    g_autofree char *addresses = g_strjoinv(" and ", daemon->sockets.names);
    log_info("Serving %s on %s", daemon->task->name, addresses);
    sd_notify(false, "READY=1");
    return 0;
}

int daemon_run(Daemon *daemon, Status *status) {
    int result = sd_event_loop(daemon->event);
    return result < 0 ? status_set(status, STATUS_INTERNAL, "The event loop failed: %s", g_strerror(-result)) : 0;
}

bool daemon_stop(Daemon *daemon) {
    int64_t now = g_get_monotonic_time();
    STATUS(reason);
    status_set(&reason, STATUS_UNAVAILABLE, "%s is shutting down", daemon->task->name);
    log_info("Stopping");
    sd_notify(false, "STOPPING=1\nSTATUS=Stopping");
    watchdog_stop(daemon->watchdog);
    health_stop(daemon->health);
    collectives_stop(daemon->task->collectives, &reason);
    job_memberships_stop(daemon->job_memberships, &reason);
    membership_stop(daemon->membership, &reason);
    leader_stop(daemon->leader, &reason);
    master_stop(daemon->master, &reason);
    worker_sessions_close_all(daemon->worker.sessions, &reason);
    contexts_stop(daemon->contexts, &reason);
    bool stopped = listener_stop(daemon->listener, now + STOP_WITHIN_US / 8);
    stopped &= peers_stop(daemon->task->peers, now + STOP_WITHIN_US / 3);
    stopped &= bus_stop(daemon->bus, now + STOP_WITHIN_US / 2);
    link_server_stop(daemon->links);
    return rpc_server_stop(daemon->server, now + STOP_WITHIN_US) && stopped &&
           side_threads_drain(now + STOP_WITHIN_US) && workers_stop(now + STOP_WITHIN_US) &&
           rpc_loop_stop(now + STOP_WITHIN_US) && !leader_is_slow_to_free(daemon->leader);
}

void daemon_release(Daemon *daemon) {
    metrics_stop(daemon->metrics);
    timers_stop();
    status_line_free(daemon->status_line);
    watchdog_free(daemon->watchdog);
    rpc_server_free(daemon->server);
    leader_free(daemon->leader);
    tls_listener_free(daemon->tls_listener);
    link_server_free(daemon->links);
    object_unref(daemon->health);
    object_unref(daemon->tls);
    master_free(daemon->master);
    worker_sessions_free(daemon->worker.sessions);
    contexts_free(daemon->contexts);
    ended_steps_clear();
    object_unref(daemon->membership);
    collectives_free(daemon->task->collectives);
    task_free(daemon->task);
    gpus_release();
    job_memberships_free(daemon->job_memberships);
    admission_free(daemon->admission);
    sd_event_unref(daemon->event);
    state_dir_close(&daemon->state_dir);
    sockets_clear(&daemon->sockets);
    settings_clear(&daemon->settings);
}
