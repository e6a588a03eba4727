/* For memory.c: the blocks that it gets from the system, and a measure of what else the process holds. */
#pragma once

#include <stdatomic.h>

#include "common/memory.h"

#define HUGE_PAGE (2 << 20)

/* A block that is reused would hide use after free from AddressSanitizer. */
#ifdef __SANITIZE_ADDRESS__
#define REUSE_BLOCKS false
#else
#define REUSE_BLOCKS true
#endif

/* What else was resident when it was last measured. */
extern atomic_size_t footprint_rest;

void *footprint_alloc(size_t size);
void footprint_free(void *block, size_t size);
/* Measures the rest, unless that has just been done. */
void footprint_refresh(void);
/* The rest may have shrunk, or be memory that malloc() only keeps. Getting that back takes too long to do often. */
void footprint_squeeze(bool at_any_cost);
