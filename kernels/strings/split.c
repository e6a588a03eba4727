#include "kernels/kernel.h"
#include "kernels/strings/buffer.h"
#include "kernels/strings/span.h"

typedef struct Splitter {
    Span separator;
    bool is_delimiter[256];
    bool skip_empty;
    int64_t max_splits; /* Negative for no limit. */
} Splitter;

/* The pieces are Spans. */
static inline void add_piece(Buffer *pieces, const char *begin, const char *end) {
    Span *piece = (Span *)buffer_extend(pieces, sizeof(Span));
    if (piece)
        *piece = span_between(begin, end);
}

/* Each byte of the separator delimits. */
static void split_at_bytes(const Splitter *splitter, Span text, Buffer *pieces) {
    const char *end = span_end(text);
    if (splitter->separator.size == 0 || text.size == 0) {
        for (const char *at = text.data; at < end; at++)
            add_piece(pieces, at, at + 1);
        return;
    }
    for (const char *start = text.data, *at = start; at <= end; at++)
        if (at == end || splitter->is_delimiter[(uint8_t)*at]) {
            if (at > start || !splitter->skip_empty)
                add_piece(pieces, start, at);
            start = at + 1;
        }
}

static const char *skip_while(bool space, const char *at, const char *end) {
    while (at < end && byte_is_space(*at) == space)
        at++;
    return at;
}

/* Like Python's str.split(). */
static void split_at_separator(const Splitter *splitter, Span text, Buffer *pieces) {
    Span separator = splitter->separator;
    const char *at = text.data, *end = span_end(text), *found;
    for (int64_t splits = 0; splits != splitter->max_splits; splits++)
        if (separator.size == 0) {
            if ((at = skip_while(true, at, end)) == end)
                return;
            add_piece(pieces, at, found = skip_while(false, at, end));
            at = skip_while(true, found, end);
        } else if ((found = memmem(at, end - at, separator.data, separator.size))) {
            add_piece(pieces, at, found);
            at = found + separator.size;
        } else {
            break;
        }
    add_piece(pieces, at, end);
}

static int split_init(const OpNode *node, void *state, Status *status) {
    Splitter *splitter = state;
    splitter->skip_empty = attr_declared(node, "skip_empty") && attr_bool(node, "skip_empty");
    splitter->max_splits = attr_declared(node, "maxsplit") ? attr_int(node, "maxsplit") : -1;
    return 0;
}

static int split(Call *call, void (*split_one)(const Splitter *splitter, Span text, Buffer *pieces)) {
    const Tensor *in = call->in[0];
    TRY(tensor_check_rank(in, 1, "input", call->status));
    TRY(tensor_check_rank(call->in[1], 0, "The delimiter", call->status));
    Splitter splitter = *(const Splitter *)call->state;
    splitter.separator = tensor_span(call->in[1], 0);
    for (size_t i = 0; i < splitter.separator.size; i++)
        splitter.is_delimiter[(uint8_t)splitter.separator.data[i]] = true;

    BUFFER(pieces, call->status);
    int64_t *ends = call_scratch(call, in->count, sizeof *ends), total = 0, widest = 0;
    for (int64_t row = 0; ends && row < in->count; row++) {
        split_one(&splitter, tensor_span(in, row), &pieces);
        ends[row] = (int64_t)(pieces.size / sizeof(Span));
        widest = MAX(widest, ends[row] - total);
        total = ends[row];
    }
    if (!ends || pieces.failed || !call_output(call, 0, SHAPE(total, 2)) || !call_output(call, 1, SHAPE(total)) ||
        !call_output(call, 2, SHAPE(2)))
        return -1;
    int64_t *indices = call->out[0]->data;
    for (int64_t row = 0, at = 0; row < in->count; row++)
        for (int64_t column = 0; at < ends[row]; at++, column++) {
            *indices++ = row;
            *indices++ = column;
            TRY(tensor_set_span(call->out[1], at, ((Span *)pieces.data)[at], call->status));
        }
    tensor_set_index(call->out[2], 0, in->count);
    tensor_set_index(call->out[2], 1, widest);
    return 0;
}

static int split_cpu(Call *call) {
    return split(call, split_at_bytes);
}

static int split_v2_cpu(Call *call) {
    return split(call, split_at_separator);
}

OP_TABLE({"StringSplit", "input: string, delimiter: string -> indices: int64, values: string, shape: int64",
          "skip_empty: bool = true", OP_STATE(Splitter, split_init), .cpu = split_cpu},
         {"StringSplitV2", "input: string, sep: string -> indices: int64, values: string, shape: int64",
          "maxsplit: int = -1", OP_STATE(Splitter, split_init), .cpu = split_v2_cpu}, );
