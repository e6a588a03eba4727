#include "kernels/io/file.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "kernels/io/data-dirs.h"
#include "kernels/io/group-write.h"
#include "kernels/parallel.h"

#define SMALL_WRITE (64 << 10)
#define WRITEBACK_BYTES (8 << 20)
#define READ_NANOSECONDS_PER_BYTE 0.2

static StatusCode code_of(int error) {
    switch (error) {
    case ENOENT: return STATUS_NOT_FOUND;
    case EACCES:
    case EPERM:
    case EROFS: return STATUS_PERMISSION_DENIED;
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
    case EMFILE:
    case ENFILE:
    case ENOMEM: return STATUS_RESOURCE_EXHAUSTED;
    case ENAMETOOLONG: return STATUS_INVALID_ARGUMENT;
    case EIO: return STATUS_DATA_LOSS;
    default: return STATUS_FAILED_PRECONDITION;
    }
}

static int fail(Status *status, const char *verb, const char *path) {
    int error = errno;
    return status_set(status, code_of(error), "Cannot %s %s: %s", verb, path, g_strerror(error));
}

static int not_regular(Status *status, const char *path) {
    return status_set(status, STATUS_FAILED_PRECONDITION, "%s is not a regular file", path);
}

/* A resolved path has no links, so one that appears after the check fails the call. */
static int open_resolved(const char *resolved, int flags, mode_t mode) {
    struct open_how how = {flags | O_CLOEXEC, flags & O_CREAT ? mode : 0, RESOLVE_NO_SYMLINKS};
    return (int)syscall(SYS_openat2, AT_FDCWD, resolved, &how, sizeof how);
}

static int open_checked(const char *path, int flags, Status *status) {
    g_autofree char *resolved = data_path_resolve(path, status);
    if (!resolved)
        return -1;
    int fd = open_resolved(resolved, flags, 0666);
    return fd < 0 ? fail(status, "open", path) : fd;
}

/* A name in an open directory. */
typedef struct Place {
    char *resolved;
    const char *name;
    int directory;
} Place;

static void place_clear(Place *place) {
    if (place->directory >= 0)
        close(place->directory);
    g_free(place->resolved);
}

#define PLACE(name) _cleanup_(place_clear) Place name = {.directory = -1}

static int place_open(Place *place, const char *path, Status *status) {
    if (!(place->resolved = data_path_resolve(path, status)))
        return -1;
    if (data_dirs_has(place->resolved))
        return not_regular(status, path);
    g_autofree char *parent = g_path_get_dirname(place->resolved);
    place->name = strrchr(place->resolved, '/') + 1;
    place->directory = open_resolved(parent, O_PATH | O_DIRECTORY, 0);
    return place->directory < 0 ? fail(status, "open the directory of", path) : 0;
}

/* Before a name is added to the directory of `path`. If that cannot be, the attempt will say why. */
static void prepare_directory_of(const char *path) {
    STATUS(ignored);
    PLACE(place);
    if (place_open(&place, path, &ignored) == 0)
        directory_let_group_write(place.directory);
}

/* The mode of the regular file at `path`, or 0 if nothing is there. */
static int regular_mode(const char *path, Status *status) {
    PLACE(place);
    TRY(place_open(&place, path, status));
    struct stat facts;
    if (fstatat(place.directory, place.name, &facts, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT ? 0 : fail(status, "open", path);
    return S_ISREG(facts.st_mode) ? (int)facts.st_mode : not_regular(status, path);
}

int file_check_replaceable(const char *path, Status *status) {
    return regular_mode(path, status) < 0 ? -1 : 0;
}

static int open_regular(File *file, const char *path, int flags, Status *status) {
    /* Merely opening a device can have effects, so look first. The second look catches a swap. */
    TRY(regular_mode(path, status));
    TRY(file->fd = open_checked(path, flags | O_NONBLOCK | O_NOCTTY, status));
    file->path = g_strdup(path);
    struct stat facts;
    if (fstat(file->fd, &facts) < 0 || !S_ISREG(facts.st_mode))
        return not_regular(status, path);
    file->size = facts.st_size;
    return 0;
}

int file_open(File *file, const char *path, Status *status) {
    return open_regular(file, path, O_RDONLY, status);
}

void file_close(File *file) {
    if (file->path)
        close(file->fd);
    g_clear_pointer(&file->path, g_free);
}

typedef struct Reading {
    int fd;
    char *data;
    int64_t offset;
    atomic_int error;
} Reading;

static void read_range(void *context, int64_t begin, int64_t end) {
    Reading *reading = context;
    while (begin < end) {
        ssize_t got = pread(reading->fd, reading->data + begin, end - begin, reading->offset + begin);
        if (got > 0) {
            begin += got;
        } else if (got == 0 || errno != EINTR) {
            reading->error = got == 0 ? ENODATA : errno;
            return;
        }
    }
}

int file_read(const File *file, void *data, int64_t size, int64_t offset, Status *status) {
    Reading reading = {file->fd, data, offset};
    parallel_for(size, READ_NANOSECONDS_PER_BYTE, read_range, &reading);
    if (reading.error == ENODATA)
        return status_set(status, STATUS_DATA_LOSS, "%s is cut short", file->path);
    errno = reading.error;
    return reading.error ? fail(status, "read", file->path) : 0;
}

String *file_read_all(const char *path, Status *status) {
    INPUT_FILE(file);
    if (file_open(&file, path, status) < 0)
        return NULL;
    _unref_ String *contents = string_new(NULL, file.size, status);
    if (!contents) {
        status_prefix(status, "Cannot read %s", path);
        return NULL;
    }
    return file_read(&file, contents->data, file.size, 0, status) < 0 ? NULL : g_steal_pointer(&contents);
}

static int write_all(const File *file, const char *data, size_t size, Status *status) {
    while (size > 0) {
        ssize_t written = TEMP_FAILURE_RETRY(write(file->fd, data, size));
        if (written < 0)
            return fail(status, "write", file->path);
        data += written;
        size -= written;
    }
    return 0;
}

int file_append(const char *path, const void *data, size_t size, Status *status) {
    INPUT_FILE(file);
    prepare_directory_of(path);
    TRY(open_regular(&file, path, O_WRONLY | O_APPEND | O_CREAT, status));
    return write_all(&file, data, size, status);
}

bool file_exists(const char *path) {
    STATUS(ignored);
    int fd = open_checked(path, O_PATH, &ignored);
    if (fd >= 0)
        close(fd);
    return fd >= 0;
}

int file_rename(const char *from, const char *to, Status *status) {
    PLACE(source);
    PLACE(target);
    TRY(place_open(&source, from, status));
    TRY(place_open(&target, to, status));
    directory_let_group_write(target.directory);
    return renameat(source.directory, source.name, target.directory, target.name) < 0 ? fail(status, "replace", to) : 0;
}

int file_link(const char *from, const char *to, Status *status) {
    PLACE(source);
    PLACE(target);
    TRY(place_open(&source, from, status));
    TRY(place_open(&target, to, status));
    directory_let_group_write(target.directory);
    if (linkat(source.directory, source.name, target.directory, target.name, 0) == 0)
        return 0;
    if (errno == EPERM || errno == EOPNOTSUPP || errno == ENOSYS)
        return status_set(status, STATUS_UNIMPLEMENTED, "Cannot make a hard link to %s", from);
    return fail(status, "create", to);
}

static void remove_name(const char *path, int flags) {
    STATUS(ignored);
    PLACE(place);
    if (place_open(&place, path, &ignored) == 0)
        unlinkat(place.directory, place.name, flags);
}

void file_remove(const char *path) {
    remove_name(path, 0);
}

void directory_remove(const char *path) {
    remove_name(path, AT_REMOVEDIR);
}

int directory_sync_parent(const char *path, Status *status) {
    PLACE(place);
    TRY(place_open(&place, path, status));
    int fd = openat(place.directory, ".", O_RDONLY | O_CLOEXEC);
    /* EINVAL: the file system has no such operation for directories. */
    int result = fd < 0 || (fsync(fd) < 0 && errno != EINVAL) ? fail(status, "sync the directory of", path) : 0;
    if (fd >= 0)
        close(fd);
    return result;
}

DIR *directory_open(const char *path, Status *status) {
    int fd = open_checked(path, O_RDONLY | O_DIRECTORY, status);
    DIR *directory = fd < 0 ? NULL : fdopendir(fd);
    if (fd >= 0 && !directory) {
        fail(status, "list", path);
        close(fd);
    }
    return directory;
}

static int make_parents(const char *resolved, Status *status) {
    for (const char *end = resolved; (end = strchr(end + 1, '/'));) {
        g_autofree char *parent = g_strndup(resolved, end - resolved);
        if (access(parent, F_OK) == 0)
            continue;
        PLACE(place);
        TRY(place_open(&place, parent, status));
        directory_let_group_write(place.directory);
        if (mkdirat(place.directory, place.name, 0777) < 0 && errno != EEXIST)
            return fail(status, "create the directory", parent);
        TRY(directory_sync_parent(parent, status));
    }
    return 0;
}

int draft_open(Draft *draft, const char *path) {
    Status *status = draft->pending.status;
    g_autofree char *resolved = data_path_resolve(path, status);
    if (!resolved)
        return -1;
    TRY(make_parents(resolved, status));
    int mode = regular_mode(path, status);
    TRY(mode);
    prepare_directory_of(path);
    g_autofree char *parent = g_path_get_dirname(resolved), *random = g_uuid_string_random();
    g_autofree char *name = g_strconcat(".flowd-", random, NULL), *temporary = g_build_filename(parent, name, NULL);
    if ((draft->file.fd = open_resolved(temporary, O_WRONLY | O_CREAT | O_EXCL, mode ? mode & 0777 : 0666)) < 0)
        return fail(status, "create", path);
    draft->file.path = g_strdup(path);
    draft->temporary = g_steal_pointer(&temporary);
    /* The file keeps its mode despite the umask. The service's sandbox, and file systems without modes, refuse this. */
    if (mode)
        fchmod(draft->file.fd, mode & 0777);
    return 0;
}

static int write_pending(Draft *draft) {
    size_t size = draft->pending.size;
    draft->pending.size = 0;
    return write_all(&draft->file, draft->pending.data, size, draft->pending.status);
}

int draft_write(Draft *draft, const void *data, size_t size) {
    draft->file.size += (int64_t)size;
    if (draft->spool)
        return spool_write(draft->spool, data, size) < 0 ? fail(draft->pending.status, "write", draft->file.path) : 0;
    if (draft->pending.size + size > SMALL_WRITE)
        TRY(write_pending(draft));
    if (size > SMALL_WRITE)
        TRY(write_all(&draft->file, data, size, draft->pending.status));
    else
        buffer_append(&draft->pending, data, size);
    /* The disk works while we do, which leaves less for the sync. That also reports any error. */
    int64_t due = (draft->file.size - (int64_t)draft->pending.size - draft->flushed) & -WRITEBACK_BYTES;
    if (due > 0) {
        sync_file_range(draft->file.fd, draft->flushed, due, SYNC_FILE_RANGE_WRITE);
        draft->flushed += due;
    }
    return draft->pending.failed ? -1 : 0;
}

int draft_sync(Draft *draft) {
    TRY(write_pending(draft));
    if ((draft->spool && spool_flush(draft->spool) < 0) || fsync(draft->file.fd) < 0)
        return fail(draft->pending.status, "write", draft->file.path);
    return 0;
}

int draft_commit(Draft *draft) {
    TRY(file_rename(draft->temporary, draft->file.path, draft->pending.status));
    g_clear_pointer(&draft->temporary, g_free);
    return directory_sync_parent(draft->file.path, draft->pending.status);
}

void draft_clear(Draft *draft) {
    spool_free(draft->spool);
    file_close(&draft->file);
    if (draft->temporary)
        file_remove(draft->temporary);
    g_free(draft->temporary);
    buffer_clear(&draft->pending);
}
