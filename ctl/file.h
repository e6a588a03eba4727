/* Whole files in and out. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "common/arena.h"

/* Reads pipes too. The bytes live in `arena` and may be changed. */
int file_read(const char *path, size_t limit, Arena *arena, ProtobufCBinaryData *ret, Status *status);
/* The file that file_replace() would write, or NULL if it is already clear that it cannot. Release it with g_free(). */
char *file_destination(const char *path, Status *status);
/* Writes a temporary file and renames it, so a failure leaves the old contents. Follows symbolic links. */
int file_replace(const char *path, ProtobufCBinaryData contents, Status *status);
