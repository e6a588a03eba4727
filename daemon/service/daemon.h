/* The life of the process: configure, start, run, perhaps reload, stop, release. All of it is on the main thread. */
#pragma once

#include "daemon/bus/bus.h"
#include "daemon/control/control.h"
#include "daemon/coordination/job-membership.h"
#include "daemon/coordination/membership.h"
#include "daemon/coordination/services.h"
#include "daemon/eager/eager.h"
#include "daemon/link/link-server.h"
#include "daemon/metrics/metrics.h"
#include "daemon/rpc/health.h"
#include "daemon/rpc/listener.h"
#include "daemon/rpc/tls-listener.h"
#include "daemon/service/sockets.h"
#include "daemon/service/status-line.h"
#include "daemon/service/watchdog.h"
#include "daemon/state-dir.h"
#include "daemon/worker/worker.h"

typedef struct Daemon {
    char **argv;
    Settings settings;
    Sockets sockets;
    StateDir state_dir;
    Admission *admission;
    Tls *tls; /* NULL without TLS. */
    Task *task;
    Master *master;
    WorkerService worker;
    Contexts *contexts;
    LinkServer *links;
    Control control;
    Bus *bus;
    Leader *leader;
    ClusterMembership *membership;
    JobMemberships *job_memberships;
    RpcServer *server;
    Health *health;
    Metrics *metrics;
    TlsListener *tls_listener;
    sd_event *event;
    Listener *listener;
    Watchdog *watchdog;
    StatusLine *status_line;
} Daemon;

/* Checks and applies `settings`, without a trace outside the process. --check-config ends after this. */
int daemon_configure(Daemon *daemon, Status *status);
int daemon_start(Daemon *daemon, Status *status);
/* Until SIGTERM or SIGINT. SIGHUP reloads the files, and changes nothing if that fails. */
int daemon_run(Daemon *daemon, Status *status);
/* False if something, such as a long kernel, is still running when the time is up, or if releasing would take
 * too long. Then nothing may be released. */
bool daemon_stop(Daemon *daemon);
void daemon_release(Daemon *daemon);
