#pragma once

#include "kernels/kernel.h"
#include "proto/summary.pb-c.h"

static inline ProtobufCBinaryData summary_bytes(const Tensor *strings, int64_t index) {
    const String *string = tensor_object(strings, index);
    return (ProtobufCBinaryData){string_size(string), (uint8_t *)string_data(string)};
}

/* Makes a serialised Summary of these values the call's output. */
int call_output_summary(Call *call, SummaryValue **values, size_t count);
