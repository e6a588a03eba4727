#include "kernels/array/region.h"
#include "kernels/strings/buffer.h"

typedef struct Join {
    String *separator;
    bool keep_dims;
} Join;

static int join_init(const OpNode *node, void *state, Status *status) {
    Join *join = state;
    ProtobufCBinaryData separator = attr_find(node, "separator")->s;
    join->keep_dims = attr_declared(node, "keep_dims") && attr_bool(node, "keep_dims");
    return (join->separator = string_new(separator.data, separator.len, status)) ? 0 : -1;
}

static void join_destroy(void *state) {
    object_unref(((Join *)state)->separator);
}

static int string_join_cpu(Call *call) {
    const Join *join = call->state;
    Shape shape = {0};
    for (int i = 0; i < call->n_in; i++)
        if (shape.rank == 0)
            shape = call->in[i]->shape;
        else if (call->in[i]->shape.rank > 0)
            TRY(check_shape(call->in[i], &shape, "Each input that is not a scalar", call->status));
    Tensor *out = call_output(call, 0, &shape);
    if (!out)
        return -1;
    BUFFER(text, call->status);
    for (int64_t element = 0; element < out->count; element++) {
        for (int i = 0; i < call->n_in; i++) {
            if (i > 0)
                buffer_append_string(&text, join->separator);
            buffer_append_string(&text, tensor_object(call->in[i], call->in[i]->shape.rank ? element : 0));
        }
        TRY(buffer_move_to(&text, out, element));
    }
    return 0;
}

static int reduce_join_cpu(Call *call) {
    const Join *join = call->state;
    Tensor *in = call->in[0];
    /* The joined axes go last, and the first that is named varies fastest. */
    int rank = in->shape.rank, order[SHAPE_MAX_RANK], kept = 0;
    bool joined[SHAPE_MAX_RANK] = {0};
    for (int64_t i = 0; i < call->in[1]->count; i++) {
        int axis = shape_axis(tensor_index(call->in[1], i), rank, call->status);
        if (axis < 0) {
            call->status->code = STATUS_OUT_OF_RANGE;
            return -1;
        }
        if (joined[axis])
            return call_invalid(call, "Axis %d is named twice", axis);
        joined[axis] = true;
        order[rank - 1 - i] = axis;
    }
    Shape shape = {0};
    for (int axis = 0; axis < rank; axis++) {
        if (!joined[axis])
            order[kept++] = axis;
        if (!joined[axis] || join->keep_dims)
            shape.dims[shape.rank++] = joined[axis] ? 1 : in->shape.dims[axis];
    }
    Tensor *out = call_output(call, 0, &shape);
    if (!out || in->count == 0)
        return out ? 0 : -1;
    _cleanup_(tensor_unrefp) Tensor *ordered = tensor_new(DT_STRING, SHAPE(in->count), call->status);
    if (!ordered)
        return -1;
    Region region;
    region_init(&region, in);
    region_permute(&region, order);
    region_pack(ordered, &region);

    BUFFER(text, call->status);
    for (int64_t element = 0, each = in->count / out->count; element < out->count; element++) {
        for (int64_t i = 0; i < each; i++) {
            if (i > 0)
                buffer_append_string(&text, join->separator);
            buffer_append_string(&text, tensor_object(ordered, element * each + i));
        }
        TRY(buffer_move_to(&text, out, element));
    }
    return 0;
}

/* The rows of each segment, in order, as linked lists: `first` has an entry for each segment and `next` for each row.
 */
static int link_segments(Call *call, int64_t segments, int64_t *first, int64_t *next) {
    memset(first, -1, segments * sizeof *first);
    for (int64_t row = call->in[1]->count; row-- > 0;) {
        int64_t segment = tensor_index(call->in[1], row);
        if (segment < 0 || segment >= segments)
            return call_invalid(call, "Segment id %" PRId64 " is not in [0, %" PRId64 ")", segment, segments);
        next[row] = first[segment];
        first[segment] = row;
    }
    return 0;
}

static int segment_join_cpu(Call *call) {
    const Join *join = call->state;
    const Tensor *in = call->in[0], *ids = call->in[1];
    TRY(tensor_check_rank(call->in[2], 0, "num_segments", call->status));
    TRY(check_min_rank(ids, 1, "segment_ids", call->status));
    if (ids->shape.rank > in->shape.rank)
        return status_set(call->status, STATUS_OUT_OF_RANGE, "segment_ids has more dimensions than the input");
    Shape leading = in->shape, shape = {1, {tensor_index(call->in[2], 0)}};
    leading.rank = ids->shape.rank;
    TRY(check_shape(ids, &leading, "segment_ids", call->status));
    TRY(shape_extend(&shape, &in->shape, leading.rank, in->shape.rank, call->status));
    int64_t segments = shape.dims[0], *first, *next;
    if (!call_output(call, 0, &shape) || !(first = call_scratch(call, segments, sizeof *first)) ||
        !(next = call_scratch(call, ids->count, sizeof *next)))
        return -1;
    TRY(link_segments(call, segments, first, next));
    BUFFER(text, call->status);
    for (int64_t at = 0, width = shape_product(&shape, 1, shape.rank); at < call->out[0]->count; at++) {
        for (int64_t row = first[at / width]; row >= 0; row = next[row]) {
            /* As in TensorFlow, empty strings at the start get no separator. */
            if (text.size > 0)
                buffer_append_string(&text, join->separator);
            buffer_append_span(&text, tensor_span(in, row * width + at % width));
        }
        TRY(buffer_move_to(&text, call->out[0], at));
    }
    return 0;
}

OP_TABLE({"UnsortedSegmentJoin", "inputs: string, segment_ids: Tindices, num_segments: Tnumsegments -> output: string",
          "separator: string = ''; Tindices: index; Tnumsegments: index = int32", OP_STATE(Join, join_init),
          .destroy = join_destroy, .cpu = segment_join_cpu},
         {"StringJoin", "inputs: N * string -> output: string", "separator: string = ''", OP_STATE(Join, join_init),
          .destroy = join_destroy, .cpu = string_join_cpu},
         {"ReduceJoin", "inputs: string, reduction_indices: int32 -> output: string",
          "keep_dims: bool = false; separator: string = ''", OP_STATE(Join, join_init), .destroy = join_destroy,
          .cpu = reduce_join_cpu}, );
