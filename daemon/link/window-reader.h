/* The other end of a window. A block stays where the owner wrote it for as long as a tensor uses it, also after the
 * owner has gone, and counts against this task's memory limit meanwhile. */
#pragma once

#include "daemon/link/window-file.h"
#include "kernels/block.h"

typedef struct WindowReader WindowReader;

/* NULL if it cannot be done. */
WindowReader *window_reader_open(const char *address);
/* Frees all of the window but the blocks in use. Accepts NULL. */
void window_reader_close(WindowReader *reader);
/* The caller has checked window_holds(). The stretch is freed with the block, or at once on failure. */
Block *window_reader_take(WindowReader *reader, uint32_t offset, uint32_t size, Status *status);
