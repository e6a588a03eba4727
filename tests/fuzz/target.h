/* What can be fuzzed. A target aborts if it sees something wrong that the sanitizers would not. */
#pragma once

#include "tests/fuzz/mutate.h"

typedef struct Target {
    const char *name;
    void (*run)(const uint8_t *data, size_t size);
    /* Optional: in place of LLVMFuzzerMutate(), and the input as text. */
    size_t (*mutate)(uint8_t *data, size_t size, size_t max_size);
    void (*show)(const uint8_t *data, size_t size, GString *text);
    void (*summarize)(void); /* Optional. */
} Target;

extern const Target ops_target, graph_target, config_target, tensor_target, example_target, npy_target, csv_target,
    records_target, checkpoint_target;

/* As a request is decoded. It is part of the current edit, or NULL. */
void *target_decode(const ProtobufCMessageDescriptor *type, const uint8_t *data, size_t size);
void target_write_file(const char *name, const void *data, size_t size);
/* Runs a trial, and checks that each result can be sent. */
void target_run_graph(const GraphDef *graph);
