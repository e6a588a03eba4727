/* A summary op comes in two forms that share a kernel: one has a serialised Summary as its output, and the other takes
 * a writer and a step before the same inputs. */
#pragma once

#include "kernels/io/file-op.h"
#include "proto/summary.pb-c.h"

static inline ProtobufCBinaryData summary_bytes(const Tensor *strings, int64_t index) {
    const String *string = tensor_object(strings, index);
    return (ProtobufCBinaryData){string_size(string), (uint8_t *)string_data(string)};
}

#define WRITER_INPUTS "writer: resource, step: int64, "

static inline Tensor **summary_inputs(const Call *call) {
    return call->n_out == 0 ? call->in + 2 : call->in;
}

/* Tags the values after the first input, as in "cats/image/0". */
int summary_name_items(Call *call, SummaryValue **values, int64_t count, const char *kind, bool numbered, Arena *arena);
/* Outputs or writes a Summary of these values. */
int call_output_summary(Call *call, SummaryValue **values, size_t count);
