#include "kernels/array/region.h"
#include "kernels/math/elementwise.h"
#include "kernels/parallel.h"
#include "kernels/strings/fill.h"
#include "kernels/strings/utf8.h"

#define PART_NANOSECONDS 15

/* The state is whether the unit is a character. */
static int unit_init(const OpNode *node, void *state, Status *status) {
    return *(int *)state = attr_choice(node, "unit", "BYTE|UTF8_CHAR", status);
}

static size_t count_characters(Span text) {
    size_t count = 0;
#pragma omp simd reduction(+ : count)
    for (size_t i = 0; i < text.size; i++)
        count += !utf8_is_continuation(text.data[i]);
    return count;
}

typedef struct Measuring {
    const Call *call;
    atomic_bool overflowed;
} Measuring;

static void length_range(void *context, int64_t begin, int64_t end) {
    Measuring *measuring = context;
    const Tensor *in = measuring->call->in[0];
    int32_t *out = measuring->call->out[0]->data;
    bool in_characters = *(int *)measuring->call->state;
    for (int64_t i = begin; i < end; i++) {
        size_t length = in_characters ? count_characters(tensor_span(in, i)) : tensor_span(in, i).size;
        if (length > INT32_MAX)
            measuring->overflowed = true;
        out[i] = (int32_t)length;
    }
}

static int length_cpu(Call *call) {
    if (!call_output(call, 0, &call->in[0]->shape))
        return -1;
    Measuring measuring = {call};
    parallel_for(call->in[0]->count, *(int *)call->state ? 20 : 2, length_range, &measuring);
    return measuring.overflowed ? call_invalid(call, "The length of a string does not fit an int32") : 0;
}

static int set_part(Call *call, int64_t index, String *whole, Span part) {
    if (part.size < string_size(whole))
        return strings_put(call->out[0], index, part, call->status);
    tensor_set_object(call->out[0], index, object_ref(whole));
    return 0;
}

static int strip_range(Call *call, const void *unused, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; i++)
        TRY(set_part(call, i, tensor_object(call->in[0], i), span_strip(tensor_span(call->in[0], i))));
    return 0;
}

static int strip_cpu(Call *call) {
    Tensor *out = call_output(call, 0, &call->in[0]->shape);
    return out ? strings_fill(call, out, out->count, PART_NANOSECONDS, strip_range, NULL) : -1;
}

/* Moves by `count` characters, back if that is negative. False if the text ends first. */
static bool move(Span text, int64_t count, int64_t *at) {
    for (; count > 0 && *at < (int64_t)text.size; count--)
        for (++*at; *at < (int64_t)text.size && utf8_is_continuation(text.data[*at]);)
            ++*at;
    for (; count < 0 && *at > 0; count++)
        for (--*at; *at > 0 && utf8_is_continuation(text.data[*at]);)
            --*at;
    return count == 0;
}

static bool narrow(Span *text, int64_t position, int64_t length, bool in_characters) {
    int64_t begin = position < 0 ? (int64_t)text->size : 0;
    if (in_characters) {
        if (!move(*text, position, &begin))
            return false;
        int64_t end = begin;
        move(*text, MAX(length, 0), &end);
        length = end - begin;
    } else if ((size_t)(begin += position) > text->size) {
        return false;
    }
    *text = (Span){text->data + begin, MIN((size_t)length, text->size - begin)};
    return true;
}

static void tensors_clear(Tensor *(*tensors)[3]) {
    for (int i = 0; i < 3; i++)
        tensor_unref((*tensors)[i]);
}

/* To the output's shape, unless it is a scalar. */
static Tensor *expand(Call *call, Tensor *in) {
    const Shape *shape = &call->out[0]->shape;
    if (in->shape.rank == 0 || shape_equal(&in->shape, shape))
        return tensor_ref(in);
    Region region;
    region_init(&region, in);
    Tensor *out =
        region_broadcast(&region, shape, call->status) < 0 ? NULL : tensor_new(in->dtype, shape, call->status);
    if (out)
        region_pack(out, &region);
    return out;
}

static int substr_range(Call *call, const void *context, int64_t begin, int64_t end) {
    Tensor *const *in = context;
    for (int64_t i = begin; i < end; i++) {
        String *whole = tensor_object_in_turn(in[0], in[0]->shape.rank ? i : 0);
        Span part = span_of_string(whole);
        int64_t at = in[1]->shape.rank ? i : 0, position = tensor_index(in[1], at);
        if (!narrow(&part, position, tensor_index(in[2], at), *(int *)call->state))
            return call_invalid(call, "pos %" PRId64 " out of range for string '%.*s' at index %" PRId64, position,
                                SPAN_SHOWN(part), i);
        TRY(set_part(call, i, whole, part));
    }
    return 0;
}

static int substr_cpu(Call *call) {
    TRY(check_shape(call->in[2], &call->in[1]->shape, "Like pos, len", call->status));
    Shape shape;
    Elementwise both = {2, {operand_as(call->in[0], DT_STRING), operand_as(call->in[1], call->in[1]->dtype)}};
    TRY(elementwise_shape(&both, &shape, call->status));
    if (!call_output(call, 0, &shape))
        return -1;
    _cleanup_(tensors_clear) Tensor *in[3] = {0};
    for (int i = 0; i < 3; i++)
        if (!(in[i] = expand(call, call->in[i])))
            return -1;
    return strings_fill(call, call->out[0], call->out[0]->count, PART_NANOSECONDS, substr_range, in);
}

OP_TABLE({"StringLength", "input: string -> output: int32", "unit: string = 'BYTE'", OP_STATE(int, unit_init),
          .cpu = length_cpu},
         {"StringStrip", "input: string -> output: string", .cpu = strip_cpu},
         {"Substr", "input: string, pos: T, len: T -> output: string", "unit: string = 'BYTE'", .types = TYPES_INDEX,
          OP_STATE(int, unit_init), .cpu = substr_cpu}, );
