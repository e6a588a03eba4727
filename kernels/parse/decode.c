/* Tensors from strings that hold raw elements, a TensorProto or a number. */
#include "kernels/array/access.h"
#include "kernels/parallel.h"
#include "kernels/strings/number.h"
#include "kernels/tensor-proto.h"

static int byte_order_init(const OpNode *node, void *state, Status *status) {
    DType dtype = attr_type(node, "out_type");
    if (!dtype_in(dtype, TYPES_NUMBER | TYPE(DT_BOOL)))
        return status_invalid(status, "Raw bytes cannot be read as %s", dtype_name(dtype));
    *(bool *)state = attr_bool(node, "little_endian") != (G_BYTE_ORDER == G_LITTLE_ENDIAN);
    return 0;
}

static void swap_bytes(void *data, size_t bytes, size_t size) {
    for (uint16_t *item = data; size == 2 && item < (uint16_t *)data + bytes / 2; item++)
        *item = __builtin_bswap16(*item);
    for (uint32_t *item = data; size == 4 && item < (uint32_t *)data + bytes / 4; item++)
        *item = __builtin_bswap32(*item);
    for (uint64_t *item = data; size == 8 && item < (uint64_t *)data + bytes / 8; item++)
        *item = __builtin_bswap64(*item);
}

static void copy_raw_range(void *context, int64_t begin, int64_t end) {
    const Call *call = context;
    const Tensor *out = call->out[0];
    size_t size = dtype_size(out->dtype), length = out->shape.dims[out->shape.rank - 1] * size;
    for (int64_t i = begin; i < end; i++) {
        Span bytes = tensor_span(call->in[0], i);
        uint8_t *row = (uint8_t *)out->data + i * length;
        size_t given = MIN(bytes.size, length);
        memcpy(row, bytes.data, given);
        memset(row + given, 0, length - given);
        if (*(bool *)call->state)
            swap_bytes(row, length, dtype_in(out->dtype, TYPES_COMPLEX) ? size / 2 : size);
        for (size_t j = 0; out->dtype == DT_BOOL && j < length; j++)
            row[j] = row[j] != 0;
    }
}

static int output_raw(Call *call, int64_t length, const char *what) {
    DType dtype = call->kernel->output_types[0];
    int64_t size = (int64_t)dtype_size(dtype);
    if (length % size != 0)
        return call_invalid(call, "%s, %" PRId64 ", must be a multiple of %" PRId64 ", the size of %s", what, length,
                            size, dtype_name(dtype));
    Shape shape = call->in[0]->shape;
    TRY(shape_append(&shape, length / size, call->status));
    if (!call_output(call, 0, &shape))
        return -1;
    parallel_for(call->in[0]->count, 5 + (double)length / 10, copy_raw_range, call);
    return 0;
}

static int decode_raw_cpu(Call *call) {
    const Tensor *in = call->in[0];
    size_t length = in->count ? tensor_span(in, 0).size : 0;
    for (int64_t i = 1; i < in->count; i++)
        if (tensor_span(in, i).size != length)
            return call_invalid(call,
                                "The strings must all be the same size, but element %" PRId64 " has size %zu != %zu", i,
                                tensor_span(in, i).size, length);
    return output_raw(call, (int64_t)length, "The strings' length");
}

static int decode_padded_raw_cpu(Call *call) {
    TRY(tensor_check_rank(call->in[1], 0, "fixed_length", call->status));
    int64_t length = tensor_index(call->in[1], 0);
    return length > 0 ? output_raw(call, length, "fixed_length") : call_invalid(call, "fixed_length must be positive");
}

static int parse_tensor_cpu(Call *call) {
    TRY(tensor_check_rank(call->in[0], 0, "`serialized`", call->status));
    Span bytes = tensor_span(call->in[0], 0);
    if (!(call->out[0] = tensor_parse(bytes.data, bytes.size, call->status)))
        return -1;
    DType wanted = call->kernel->output_types[0];
    if (call->out[0]->dtype != wanted)
        return call_invalid(call, "Type mismatch between parsed tensor (%s) and dtype (%s)",
                            dtype_name(call->out[0]->dtype), dtype_name(wanted));
    return 0;
}

static int serialize_tensor_cpu(Call *call) {
    String *bytes = call_output(call, 0, SHAPE()) ? tensor_serialize(call->in[0], call->status) : NULL;
    if (!bytes)
        return -1;
    tensor_set_object(call->out[0], 0, bytes);
    return 0;
}

static int string_to_number_cpu(Call *call) {
    Tensor *out = call_output(call, 0, &call->in[0]->shape);
    if (!out)
        return -1;
    for (int64_t i = 0; i < out->count; i++)
        if (!number_parse(tensor_span(call->in[0], i), out->dtype, element_at(out, i)))
            return call_invalid(
                call, "StringToNumberOp could not correctly convert string: %.*s (element %" PRId64 ", to %s)",
                SPAN_SHOWN(tensor_span(call->in[0], i)), i, dtype_name(out->dtype));
    return 0;
}

OP_TABLE({"DecodeRaw", "bytes: string -> output: out_type", "little_endian: bool = true",
          OP_STATE(bool, byte_order_init), .cpu = decode_raw_cpu},
         {"DecodePaddedRaw", "input_bytes: string, fixed_length: int32 -> output: out_type",
          "little_endian: bool = true", OP_STATE(bool, byte_order_init), .cpu = decode_padded_raw_cpu},
         {"ParseTensor", "serialized: string -> output: out_type", .cpu = parse_tensor_cpu},
         {"SerializeTensor", "tensor: T -> serialized: string", .cpu = serialize_tensor_cpu},
         {"StringToNumber", "string_tensor: string -> output: out_type", "out_type: type = float",
          .cpu = string_to_number_cpu}, );
