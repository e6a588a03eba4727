/* Writes a large new file from start to end, past the page cache where the file system allows that. The disk takes one
 * buffer while the caller fills the other. A file that must be synced anyway gains nothing from the cache, which would
 * have to find and clear a page for every page of it. */
#pragma once

#include "common/macros.h"

typedef struct Spool Spool;

/* Borrows the descriptor. NULL if there is no memory for it. */
Spool *spool_new(int fd);
/* These two return -1 with errno set. Nothing may be written after the flush. */
int spool_write(Spool *spool, const void *data, size_t size);
int spool_flush(Spool *spool);
/* Accepts NULL. */
void spool_free(Spool *spool);
