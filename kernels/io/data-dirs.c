#include "kernels/io/data-dirs.h"

#include <errno.h>
#include <limits.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* As in the kernel. */
#define MAX_LINKS 40

/* All are resolved. */
static char **roots, *excluded;

static bool is_beneath(const char *path, const char *directory) {
    size_t length = g_str_equal(directory, "/") ? 0 : strlen(directory);
    return strncmp(path, directory, length) == 0 && (path[length] == '/' || path[length] == '\0');
}

static bool resolves_to(const char *path, const char *resolved) {
    g_autofree char *real = path ? realpath(path, NULL) : NULL;
    return real && g_str_equal(real, resolved);
}

static bool is_too_wide(const char *directory) {
    const struct passwd *user = getpwuid(geteuid());
    g_autofree char *parent = g_path_get_dirname(directory);
    return g_str_equal(directory, "/") || resolves_to(g_getenv("HOME"), directory) ||
           resolves_to(user ? user->pw_dir : NULL, directory) || resolves_to("/root", directory) ||
           resolves_to("/home", directory) || resolves_to("/home", parent);
}

int data_dirs_set(char *const *dirs, Status *status) {
    g_autoptr(GStrvBuilder) found = g_strv_builder_new();
    if (!dirs || !*dirs) {
        g_autofree char *working = realpath(".", NULL);
        if (working && !is_too_wide(working))
            g_strv_builder_add(found, working);
    }
    for (; dirs && *dirs; dirs++) {
        g_autofree char *real = realpath(*dirs, NULL);
        if (!real || !g_file_test(real, G_FILE_TEST_IS_DIR))
            return status_invalid(status, "Cannot use --data-dir=%s: %s", *dirs, g_strerror(real ? ENOTDIR : errno));
        g_strv_builder_add(found, real);
    }
    g_strfreev(roots);
    roots = g_strv_builder_end(found);
    return 0;
}

void data_dirs_exclude(const char *state_dir) {
    g_free(excluded);
    excluded = state_dir ? realpath(state_dir, NULL) : NULL;
}

bool data_dirs_has(const char *resolved) {
    return roots && g_strv_contains((const char *const *)roots, resolved);
}

static const char *refuse(Status *status, const char *cause) {
    status_invalid(status, "A file name %s", cause);
    return NULL;
}

const char *data_path_from_string(const String *string, Status *status) {
    const char *path = string_data(string);
    if (string_size(string) >= PATH_MAX)
        return refuse(status, "must be shorter than " G_STRINGIFY(PATH_MAX) " bytes");
    if (strlen(path) != string_size(string))
        return refuse(status, "cannot hold a zero byte");
    size_t scheme = strspn(path, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "+-._");
    if (scheme == 0 || !g_str_has_prefix(path + scheme, "://"))
        return path;
    if (g_ascii_strncasecmp(path, "file://", strlen("file://")) != 0) {
        status_set(status, STATUS_UNIMPLEMENTED, "File system scheme '%.*s' is not implemented, only local files: %s",
                   (int)scheme, path, path);
        return NULL;
    }
    path += strlen("file://");
    if (g_str_has_prefix(path, "localhost/"))
        path += strlen("localhost");
    return *path == '/' ? path : refuse(status, "that starts with file:// must go on with an absolute path");
}

/* Unlike realpath(), this also resolves what does not exist yet, and so says nothing of what exists elsewhere. */
static bool follow(GString *resolved, const char *path, int *links_left) {
    if (*path == '/')
        g_string_truncate(resolved, 0);
    g_auto(GStrv) names = g_strsplit(path, "/", -1);
    for (char **name = names; *name; name++) {
        size_t parent = resolved->len;
        if (g_str_equal(*name, "..")) {
            g_string_truncate(resolved, parent ? strrchr(resolved->str, '/') - resolved->str : 0);
        } else if (**name && !g_str_equal(*name, ".")) {
            g_string_append(g_string_append_c(resolved, '/'), *name);
            g_autofree char *target = g_file_read_link(resolved->str, NULL);
            if (target && (--*links_left < 0 || !follow(g_string_truncate(resolved, parent), target, links_left)))
                return false;
        }
    }
    return true;
}

static int check_allowed(const char *path, const char *resolved, Status *status) {
    if (excluded && is_beneath(resolved, excluded))
        return status_set(status, STATUS_PERMISSION_DENIED,
                          "%s is in flowd's own --state-dir, which no --data-dir opens to graphs", path);
    if (!roots || !*roots)
        return status_set(status, STATUS_PERMISSION_DENIED,
                          "Cannot use %s: this task has no data directory; start flowd with --data-dir=DIR", path);
    for (char **root = roots; *root; root++)
        if (is_beneath(resolved, *root))
            return 0;
    g_autofree char *list = g_strjoinv(", ", roots);
    return status_set(status, STATUS_PERMISSION_DENIED,
                      "%s leads outside the data directories (%s); add its directory with --data-dir=DIR", path, list);
}

char *data_path_resolve(const char *path, Status *status) {
    g_autofree char *working = *path == '/' ? g_strdup("") : getcwd(NULL, 0);
    if (!working) {
        status_set(status, STATUS_NOT_FOUND, "%s is relative, and flowd's working directory is gone", path);
        return NULL;
    }
    g_autoptr(GString) resolved = g_string_new(g_str_equal(working, "/") ? "" : working);
    int links_left = MAX_LINKS;
    bool ended = follow(resolved, path, &links_left);
    if (resolved->len == 0)
        g_string_append_c(resolved, '/');
    if (check_allowed(path, resolved->str, status) < 0)
        return NULL;
    if (!ended) {
        status_set(status, STATUS_FAILED_PRECONDITION, "Cannot use %s: %s", path, g_strerror(ELOOP));
        return NULL;
    }
    return g_string_free(g_steal_pointer(&resolved), FALSE);
}
