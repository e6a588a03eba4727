#include "ctl/file.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

int file_read(const char *path, size_t limit, Arena *arena, ProtobufCBinaryData *ret, Status *status) {
    struct stat about;
    if (stat(path, &about) < 0)
        return status_invalid(status, "Cannot read %s: %s", path, g_strerror(errno));
    if ((size_t)about.st_size > limit)
        return status_invalid(status, "%s has %zu bytes, and the limit is %zu", path, (size_t)about.st_size, limit);

    char *contents;
    size_t length;
    g_autoptr(GError) error = NULL;
    if (!g_file_get_contents(path, &contents, &length, &error))
        return status_invalid(status, "%s", error->message);
    TRY(arena_adopt(arena, contents, g_free, status));
    *ret = (ProtobufCBinaryData){length, (uint8_t *)contents};
    return 0;
}

static char *refuse_write(const char *path, const char *reason, Status *status) {
    status_invalid(status, "Cannot write %s: %s", path, reason);
    return NULL;
}

char *file_destination(const char *path, Status *status) {
    struct stat about;
    bool exists = stat(path, &about) == 0;
    /* Renaming over a device or a pipe would remove it. */
    if (exists ? !S_ISREG(about.st_mode) : errno == ENOENT && g_str_has_suffix(path, "/"))
        return refuse_write(path, "It is not a regular file", status);
    if (exists ? access(path, W_OK) < 0 : errno != ENOENT)
        return refuse_write(path, g_strerror(errno), status);

    g_autofree char *followed = exists ? realpath(path, NULL) : NULL;
    g_autofree char *parent = g_path_get_dirname(followed ?: path);
    g_autofree char *name = g_path_get_basename(followed ?: path);
    g_autofree char *directory = realpath(parent, NULL);
    if (!directory || access(directory, W_OK | X_OK) < 0)
        return refuse_write(path, g_strerror(errno), status);
    return g_build_filename(directory, name, NULL);
}

int file_replace(const char *path, ProtobufCBinaryData contents, Status *status) {
    g_autofree char *destination = file_destination(path, status);
    if (!destination)
        return -1;
    struct stat old;
    int mode = stat(destination, &old) == 0 ? old.st_mode & ACCESSPERMS : DEFFILEMODE;
    g_autoptr(GError) error = NULL;
    if (!g_file_set_contents_full(destination, (const char *)contents.data, (gssize)contents.len,
                                  G_FILE_SET_CONTENTS_CONSISTENT | G_FILE_SET_CONTENTS_ONLY_EXISTING, mode, &error))
        return status_set(status, STATUS_UNKNOWN, "%s", error->message);
    return 0;
}
