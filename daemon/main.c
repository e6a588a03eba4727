#include <signal.h>
#include <stdio.h>
#include <sysexits.h>
#include <unistd.h>
#ifdef __x86_64__
#include <pmmintrin.h>
#endif

#include "daemon/check/graph-check.h"
#include "daemon/log.h"
#include "daemon/service/daemon.h"
#include "daemon/service/openmp.h"

/* As TensorFlow does: optimiser moments decay into denormals, which are slow. Later threads inherit this. */
static void flush_denormals(void) {
#ifdef __x86_64__
    _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
    _MM_SET_DENORMALS_ZERO_MODE(_MM_DENORMALS_ZERO_ON);
#endif
}

/* The event loop reads them. Every thread must inherit the mask. */
static void block_signals(void) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGHUP);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
}

static _Noreturn void fail(const Status *status, int exit_status) {
    log_error("%s", status->message);
    _exit(exit_status);
}

static int check_graph(const char *path) {
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    STATUS(status);
    if (graph_check_print(path, &status) < 0)
        fail(&status, EXIT_FAILURE);
    return EXIT_SUCCESS;
}

int main(int argc, char **argv) {
    openmp_restart_if_needed(argv);
    flush_denormals();
    block_signals();

    static Daemon daemon;
    STATUS(status);
    daemon.argv = argv;
    if (settings_load(&daemon.settings, argv, &status) < 0)
        fail(&status, EX_CONFIG);
    if (daemon.settings.show_version) {
        puts(PACKAGE_STRING);
        return EXIT_SUCCESS;
    }
    if (daemon.settings.check_graph)
        return check_graph(daemon.settings.check_graph);
    if (daemon_configure(&daemon, &status) < 0)
        fail(&status, EX_CONFIG);
    if (daemon.settings.check_config) {
        log_info("The configuration is valid");
        return EXIT_SUCCESS;
    }
    if (daemon_start(&daemon, &status) < 0 || daemon_run(&daemon, &status) < 0)
        fail(&status, EXIT_FAILURE);
    if (!daemon_stop(&daemon))
        _exit(EXIT_SUCCESS);
    daemon_release(&daemon);
    return EXIT_SUCCESS;
}
