#include "daemon/state-dir.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "daemon/log.h"

/* The address is part of the name because two clusters on one host usually both have a worker 0. */
static char *default_path(const Settings *settings) {
    if (settings->instance && g_getenv("STATE_DIRECTORY")) /* From the unit. */
        return g_strdup(g_getenv("STATE_DIRECTORY"));
    g_autofree char *name = g_strdup_printf("%s-%d@%s", settings->job, settings->self->index, settings->self->address);
    return g_build_filename(g_get_user_state_dir(), "flowd", name, NULL);
}

int state_dir_open(const Settings *settings, uint16_t configured_port, StateDir *ret, Status *status) {
    *ret = (StateDir){NULL, -1};
    if (!settings->state_dir && configured_port == 0) /* Such a task cannot be told from the next one. */
        return 0;
    g_autofree char *path = g_strdup(settings->state_dir) ?: default_path(settings);
    int fd = g_mkdir_with_parents(path, 0700) < 0 ? -1 : open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0) {
        log_warning("Cannot use the state directory %s, so running without one: %s", path, g_strerror(errno));
        return 0;
    }
    if (flock(fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK) {
        close(fd);
        return status_set(status, STATUS_FAILED_PRECONDITION, "The state directory %s is in use by another flowd",
                          path);
    }
    *ret = (StateDir){g_steal_pointer(&path), fd};
    return 0;
}

void state_dir_close(StateDir *dir) {
    if (dir->path)
        close(dir->lock_fd);
    g_free(dir->path);
}
