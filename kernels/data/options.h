/* tf.data.Options. They stay serialised, since protobuf merges two messages by joining their bytes. */
#pragma once

#include "kernels/data/dataset.h"

typedef enum StatePolicy { STATE_WARN, STATE_IGNORE, STATE_FAIL } StatePolicy;
typedef enum ShardPolicy { SHARD_OFF = -1, SHARD_AUTO, SHARD_FILE, SHARD_DATA, SHARD_HINT } ShardPolicy;

/* Those that flowd acts on. */
typedef struct Options {
    bool may_read_ahead, may_parallelize_maps; /* Unasked. */
    ShardPolicy shard_policy;
    bool may_reorder;
    bool has_state_policy;
    StatePolicy state_policy;
} Options;

/* Replaces a reference by one to options in which `later` wins. Either may be NULL. */
int options_merge(String **options, String *later, Status *status);
int options_parse(const String *options, Options *ret, Status *status);
/* Fails if the policy forbids saving a dataset that has state which would be left out. */
int options_check_state(const Dataset *dataset, StatePolicy policy, Status *status);
