/* A tensor sent from inside a loop is keyed by a hash of the loop's name and of the iterations around it. Both tasks
 * work it out for themselves, so it has to be the function that TensorFlow uses. */
#pragma once

#include "common/macros.h"

uint64_t hash_combine(uint64_t a, uint64_t b);
uint64_t frame_name_hash(const char *name);
/* The top level has the id 0. */
uint64_t frame_id(uint64_t parent_id, int64_t parent_iteration, uint64_t name_hash);
