#include "kernels/summary/summary.h"

#include <stdlib.h>

#include "common/proto.h"
#include "common/text.h"
#include "kernels/array/access.h"
#include "kernels/io/table.h"
#include "kernels/math/elements.h"
#include "kernels/summary/writer.h"
#include "kernels/tensor-proto.h"

int call_output_summary(Call *call, SummaryValue **values, size_t count) {
    Summary summary = SUMMARY__INIT;
    summary.value = values;
    summary.n_value = count;
    size_t size = protobuf_c_message_get_packed_size(&summary.base);
    if (size > INT32_MAX)
        return call_invalid(call, "A summary cannot be larger than 2 GiB");
    _unref_ String *packed = string_new(NULL, size, call->status);
    if (!packed)
        return -1;
    protobuf_c_message_pack(&summary.base, (uint8_t *)packed->data);
    if (call->n_out == 0)
        return writer_add_summary(call, span_of_string(packed));
    if (!call_output(call, 0, SHAPE()))
        return -1;
    tensor_set_object(call->out[0], 0, g_steal_pointer(&packed));
    return 0;
}

int summary_name_items(Call *call, SummaryValue **values, int64_t count, const char *kind, bool numbered,
                       Arena *arena) {
    const Tensor *base = summary_inputs(call)[0];
    TRY(tensor_check_rank(base, 0, "tag", call->status));
    for (int64_t i = 0; i < count; i++) {
        char *tag = numbered ? arena_printf(arena, call->status, "%s/%s/%" PRId64, tensor_span(base, 0).data, kind, i)
                             : arena_printf(arena, call->status, "%s/%s", tensor_span(base, 0).data, kind);
        if (!tag)
            return -1;
        values[i]->tag = (ProtobufCBinaryData){strlen(tag), (uint8_t *)tag};
    }
    return 0;
}

static int scalar_summary_cpu(Call *call) {
    const Tensor *tags = summary_inputs(call)[0], *numbers = summary_inputs(call)[1];
    if (call->n_out > 0 || tags->count != 1 || numbers->count != 1)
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

static int tensor_summary_cpu(Call *call) {
    ARENA(arena);
    SummaryValue value = SUMMARY_VALUE__INIT;
    Tensor **in = summary_inputs(call);
    bool tag_comes_first = call->n_in == 3;
    if (call->n_in == 1) {
        value.node_name = call->kernel->name;
    } else {
        TRY(tensor_check_rank(in[!tag_comes_first], 0, "tag", call->status));
        TRY(tensor_check_rank(in[2], 0, "The summary's metadata", call->status));
        value.tag = summary_bytes(in[!tag_comes_first], 0);
        ProtobufCBinaryData metadata = summary_bytes(in[2], 0);
        if ((metadata.len > 0 || call->n_out > 0) &&
            !(value.metadata =
                  proto_unpack(&arena, &summary_metadata__descriptor, metadata.data, metadata.len, call->status)))
            return -1;
    }
    value.value_case = SUMMARY_VALUE__VALUE_TENSOR;
    value.tensor = tensor_to_stored_proto(in[tag_comes_first], &arena, call->status);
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
         {"WriteScalarSummary", WRITER_INPUTS "tag: string, value: T ->", .types = TYPES_REAL,
          FILE_OP(scalar_summary_cpu)},
         {"WriteSummary", WRITER_INPUTS "tensor: T, tag: string, summary_metadata: string ->", .types = TYPES_WITH_ZERO,
          FILE_OP(tensor_summary_cpu)},
         {"MergeSummary", "inputs: N * string -> summary: string", .cpu = merge_summary_cpu}, );
