#pragma once

#include "common/macros.h"
#include "proto/config.pb-c.h"

/* The parts of a ConfigProto that a server can have defaults for. */
typedef struct SessionOptions {
    double gpu_memory_fraction;
    int64_t operation_timeout_ms;
    bool soft_placement, isolate, unoptimized;
} SessionOptions;

/* As protobuf merges messages: whatever `config` sets to a value other than zero wins. `config` may be NULL. */
SessionOptions session_options_merge(SessionOptions options, const ConfigProto *config);
