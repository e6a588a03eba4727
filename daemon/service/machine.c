#include "daemon/service/machine.h"

#include <math.h>
#include <omp.h>
#include <unistd.h>

#include "common/macros.h"

#define CGROUP_ROOT "/sys/fs/cgroup"

/* The word at `position` in a file. Infinite if that is missing, "max" or -1. */
static double read_number(const char *directory, const char *name, guint position) {
    g_autofree char *path = g_build_filename(directory, name, NULL), *text = NULL;
    if (!g_file_get_contents(path, &text, NULL, NULL))
        return INFINITY;
    g_auto(GStrv) words = g_strsplit(text, " ", -1);
    double number = position < g_strv_length(words) ? g_ascii_strtod(words[position], NULL) : 0;
    return number > 0 ? number : INFINITY;
}

/* fmin() passes over the NaN that the other version's missing files give. */
static double cores_in(const char *cgroup) {
    return fmin(read_number(cgroup, "cpu.max", 0) / read_number(cgroup, "cpu.max", 1),
                read_number(cgroup, "cpu.cfs_quota_us", 0) / read_number(cgroup, "cpu.cfs_period_us", 0));
}

static double memory_in(const char *cgroup) {
    return fmin(read_number(cgroup, "memory.max", 0), read_number(cgroup, "memory.limit_in_bytes", 0));
}

/* In a container the mount may start below the root, so that only the last of the ancestors exists. */
static double least_on_path(const char *mount, char *path, double (*limit_in)(const char *cgroup)) {
    double least = limit_in(mount);
    for (char *slash; (slash = strrchr(path, '/')); *slash = '\0') {
        g_autofree char *cgroup = g_strconcat(mount, path, NULL);
        least = fmin(least, limit_in(cgroup));
    }
    return least;
}

static double least_in_cgroups(double least, const char *controller, double (*limit_in)(const char *cgroup)) {
    g_autofree char *text = NULL;
    g_auto(GStrv) lines = g_strsplit(g_file_get_contents("/proc/self/cgroup", &text, NULL, NULL) ? text : "", "\n", -1);
    for (char **line = lines; *line; line++) {
        g_auto(GStrv) fields = g_strsplit(*line, ":", 3); /* ID:CONTROLLERS:PATH, with no controllers in version 2. */
        if (g_strv_length(fields) != 3)
            continue;
        g_auto(GStrv) controllers = g_strsplit(fields[1], ",", -1);
        g_autofree char *mount = g_build_filename(CGROUP_ROOT, *fields[1] ? controller : NULL, NULL);
        if (!*fields[1] || g_strv_contains((const char *const *)controllers, controller))
            least = fmin(least, least_on_path(mount, fields[2], limit_in));
    }
    return least;
}

int64_t machine_cores(void) {
    return (int64_t)fmax(1, least_in_cgroups(omp_get_num_procs(), "cpu", cores_in));
}

int64_t machine_memory(void) {
    return (int64_t)least_in_cgroups((double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE), "memory",
                                     memory_in);
}
