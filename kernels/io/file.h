/* Files beneath the data directories. Every function here checks its paths, and names them in its errors. Only regular
 * files are read or written, so a FIFO or a device cannot hold a thread. */
#pragma once

#include <dirent.h>

#include "kernels/io/spool.h"
#include "kernels/strings/buffer.h"

/* Starts as {0}. */
typedef struct File {
    char *path; /* NULL unless the file is open. */
    int fd;
    int64_t size;
} File;

#define INPUT_FILE(name) _cleanup_(file_close) File name = {0}

int file_open(File *file, const char *path, Status *status);
void file_close(File *file);
/* DATA_LOSS if the file ends too soon. */
int file_read(const File *file, void *data, int64_t size, int64_t offset, Status *status);
String *file_read_all(const char *path, Status *status);
int file_append(const char *path, const void *data, size_t size, Status *status);

/* Of any kind. False for what a graph may not see. */
bool file_exists(const char *path);
/* Fails if something other than a regular file has the name. */
int file_check_replaceable(const char *path, Status *status);
int file_rename(const char *from, const char *to, Status *status);
/* UNIMPLEMENTED if the file system has no hard links. */
int file_link(const char *from, const char *to, Status *status);
/* These two tidy up, so they ignore failures. A directory goes only if it is empty and not a data directory. */
void file_remove(const char *path);
void directory_remove(const char *path);
/* Makes the changes to the directory that holds `path` durable. */
int directory_sync_parent(const char *path, Status *status);
DIR *directory_open(const char *path, Status *status);

/* A file under a temporary name, beside the one it is to become. Unless it has been renamed, the end of the block
 * removes it. */
typedef struct Draft {
    File file; /* Its path is the one to become. */
    char *temporary;
    Buffer pending;
    int64_t flushed;
    Spool *spool; /* May be set on one that has just been opened. */
} Draft;

#define DRAFT(name, status) _cleanup_(draft_clear) Draft name = {.pending = {status}}

/* Creates the directories that are missing. */
int draft_open(Draft *draft, const char *path);
int draft_write(Draft *draft, const void *data, size_t size);
int draft_sync(Draft *draft);
/* Gives a synced draft its name, durably. */
int draft_commit(Draft *draft);
void draft_clear(Draft *draft);
