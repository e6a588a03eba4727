#include "kernels/summary/summary.h"

#include <stdlib.h>

#include "common/proto.h"
#include "common/text.h"
#include "kernels/array/access.h"
#include "kernels/io/table.h"
#include "kernels/math/elements.h"
#include "kernels/tensor-proto.h"

int call_output_summary(Call *call, SummaryValue **values, size_t count) {
    Summary summary = SUMMARY__INIT;
    summary.value = values;
    summary.n_value = count;
    size_t size = protobuf_c_message_get_packed_size(&summary.base);
    if (size > INT32_MAX)
        return call_invalid(call, "A summary cannot be larger than 2 GiB");
    String *packed = call_output(call, 0, SHAPE()) ? string_new(NULL, size, call->status) : NULL;
    if (!packed)
        return -1;
    protobuf_c_message_pack(&summary.base, (uint8_t *)packed->data);
    tensor_set_object(call->out[0], 0, packed);
    return 0;
}

static int scalar_summary_cpu(Call *call) {
    const Tensor *tags = call->in[0], *numbers = call->in[1];
    TRY(check_shape(numbers, &tags->shape, "Like tags, values", call->status));
    ARENA(arena);
    SummaryValue **values = proto_new_list(&arena, summary_value, tags->count, call->status);
    if (!values)
        return -1;
    for (int64_t i = 0; i < tags->count; i++) {
        values[i]->tag = summary_bytes(tags, i);
        values[i]->value_case = SUMMARY_VALUE__VALUE_SIMPLE_VALUE;
        elements_convert(DT_FLOAT, &values[i]->simple_value, numbers->dtype, element_at(numbers, i), 1);
    }
    return call_output_summary(call, values, tags->count);
}

/* Readers of summaries expect strings in string_val. */
static TensorProto *strings_to_proto(const Tensor *tensor, Arena *arena, Status *status) {
    TensorProto *proto = proto_new(arena, tensor_proto, status);
    if (!proto || !(proto->tensor_shape = shape_to_proto(&tensor->shape, arena, status)) ||
        !(proto->string_val = arena_new(arena, ProtobufCBinaryData, tensor->count, status)))
        return NULL;
    proto->dtype = DT_STRING;
    proto->n_string_val = tensor->count;
    for (int64_t i = 0; i < tensor->count; i++)
        proto->string_val[i] = summary_bytes(tensor, i);
    return proto;
}

static int tensor_summary_cpu(Call *call) {
    ARENA(arena);
    SummaryValue value = SUMMARY_VALUE__INIT;
    Tensor *tensor = call->in[call->n_in > 1];
    if (call->n_in == 1) {
        value.node_name = call->kernel->name;
    } else {
        TRY(tensor_check_rank(call->in[0], 0, "tag", call->status));
        TRY(tensor_check_rank(call->in[2], 0, "serialized_summary_metadata", call->status));
        value.tag = summary_bytes(call->in[0], 0);
        ProtobufCBinaryData metadata = summary_bytes(call->in[2], 0);
        value.metadata = proto_unpack(&arena, &summary_metadata__descriptor, metadata.data, metadata.len, call->status);
        if (!value.metadata)
            return -1;
    }
    value.value_case = SUMMARY_VALUE__VALUE_TENSOR;
    value.tensor = tensor->dtype == DT_STRING ? strings_to_proto(tensor, &arena, call->status)
                                              : tensor_to_proto(tensor, &arena, call->status);
    return value.tensor ? call_output_summary(call, &(SummaryValue *){&value}, 1) : -1;
}

static int compare_tags(const void *a, const void *b) {
    return table_compare_keys((*(SummaryValue *const *)a)->tag, (*(SummaryValue *const *)b)->tag);
}

static int check_unique_tags(SummaryValue **values, size_t count, Status *status) {
    qsort(values, count, sizeof *values, compare_tags);
    for (size_t i = 1; i < count; i++)
        if (values[i]->tag.len > 0 && compare_tags(&values[i - 1], &values[i]) == 0) {
            g_autofree char *tag = g_strndup((char *)values[i]->tag.data, MIN(values[i]->tag.len, 500));
            g_autofree char *escaped = text_escape(tag);
            return status_invalid(status, "Duplicate tag %s in the summaries to merge", escaped);
        }
    return 0;
}

/* Serialised messages merge by concatenation. */
static int merge_summary_cpu(Call *call) {
    ARENA(arena);
    BUFFER(merged, call->status);
    BUFFER(values, call->status);
    for (int i = 0; i < call->n_in; i++)
        for (int64_t j = 0; j < call->in[i]->count; j++) {
            ProtobufCBinaryData bytes = summary_bytes(call->in[i], j);
            const Summary *summary = proto_unpack(&arena, &summary__descriptor, bytes.data, bytes.len, call->status);
            if (!summary)
                return status_prefix(call->status, "Input %d is not a summary", i);
            buffer_append(&values, summary->value, summary->n_value * sizeof *summary->value);
            buffer_append(&merged, bytes.data, bytes.len);
        }
    if (values.failed || merged.failed)
        return -1;
    if (values.data)
        TRY(check_unique_tags((SummaryValue **)values.data, values.size / sizeof(SummaryValue *), call->status));
    return call_output(call, 0, SHAPE()) ? buffer_move_to(&merged, call->out[0], 0) : -1;
}

OP_TABLE({"ScalarSummary", "tags: string, values: T -> summary: string", .types = TYPES_REAL,
          .cpu = scalar_summary_cpu},
         /* Stateful so that two of them, which differ in the node's name alone, are never merged. */
         {"TensorSummary", "tensor: T -> summary: string",
          "description: string = ''; labels: list(string) = []; display_name: string = ''", .types = TYPES_WITH_ZERO,
          .flags = OP_STATEFUL, .cpu = tensor_summary_cpu},
         {"TensorSummaryV2", "tag: string, tensor: T, serialized_summary_metadata: string -> summary: string",
          .types = TYPES_WITH_ZERO, .cpu = tensor_summary_cpu},
         {"MergeSummary", "inputs: N * string -> summary: string", .cpu = merge_summary_cpu}, );
