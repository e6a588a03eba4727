/* Splitting takes two passes, of which the first only counts, so that rows can be shared among threads. */
#include "kernels/parallel.h"
#include "kernels/strings/fill.h"
#include "kernels/strings/span.h"

typedef struct Pieces {
    int64_t count;
    Tensor *strings; /* If set, piece `count` goes there. */
    Status *status;
} Pieces;

typedef struct Splitter {
    void (*split_one)(const struct Splitter *splitter, Span text, Pieces *pieces);
    bool skip_empty;
    int64_t max_splits; /* Negative for no limit. */

    const Tensor *in;
    Span separator;
    bool is_delimiter[256];
    int64_t *starts; /* Of each row's pieces, and then their end. */
} Splitter;

static inline void add_piece(Pieces *pieces, const char *begin, const char *end) {
    if (pieces->strings && !pieces->status->code)
        strings_put(pieces->strings, pieces->count, span_between(begin, end), pieces->status);
    pieces->count++;
}

static const char *find_delimiter(const Splitter *splitter, const char *at, const char *end) {
    if (splitter->separator.size == 1)
        return memchr(at, *splitter->separator.data, end - at) ?: end;
    while (at < end && !splitter->is_delimiter[(uint8_t)*at])
        at++;
    return at;
}

/* Each byte of the separator delimits. */
static void split_at_bytes(const Splitter *splitter, Span text, Pieces *pieces) {
    const char *end = span_end(text);
    if (splitter->separator.size == 0 || text.size == 0) {
        for (const char *at = text.data; at < end; at++)
            add_piece(pieces, at, at + 1);
        return;
    }
    for (const char *start = text.data, *found; start <= end; start = found + 1)
        if ((found = find_delimiter(splitter, start, end)) > start || !splitter->skip_empty)
            add_piece(pieces, start, found);
}

static const char *skip_while(bool space, const char *at, const char *end) {
    while (at < end && byte_is_space(*at) == space)
        at++;
    return at;
}

/* Like Python's str.split(). */
static void split_at_separator(const Splitter *splitter, Span text, Pieces *pieces) {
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
    splitter->split_one = attr_declared(node, "maxsplit") ? split_at_separator : split_at_bytes;
    splitter->max_splits = attr_declared(node, "maxsplit") ? attr_int(node, "maxsplit") : -1;
    return 0;
}

static void count_rows(void *context, int64_t begin, int64_t end) {
    const Splitter *splitter = context;
    for (int64_t row = begin; row < end; row++) {
        Pieces pieces = {0};
        splitter->split_one(splitter, tensor_span(splitter->in, row), &pieces);
        splitter->starts[row + 1] = pieces.count;
    }
}

static int fill_rows(Call *call, const void *context, int64_t begin, int64_t end) {
    const Splitter *splitter = context;
    int64_t *indices = (int64_t *)call->out[0]->data + 2 * splitter->starts[begin];
    Pieces pieces = {splitter->starts[begin], call->out[1], call->status};
    for (int64_t row = begin; row < end && !call->status->code; row++) {
        splitter->split_one(splitter, tensor_span(splitter->in, row), &pieces);
        for (int64_t column = 0; column < pieces.count - splitter->starts[row]; column++) {
            *indices++ = row;
            *indices++ = column;
        }
    }
    return call->status->code ? -1 : 0;
}

static int split_cpu(Call *call) {
    Splitter splitter = *(const Splitter *)call->state;
    const Tensor *in = splitter.in = call->in[0];
    TRY(tensor_check_rank(in, 1, "input", call->status));
    TRY(tensor_check_rank(call->in[1], 0, "The delimiter", call->status));
    splitter.separator = tensor_span(call->in[1], 0);
    for (size_t i = 0; i < splitter.separator.size; i++)
        splitter.is_delimiter[(uint8_t)splitter.separator.data[i]] = true;

    int64_t *starts = splitter.starts = call_scratch(call, in->count + 1, sizeof *starts), widest = 0;
    if (!starts)
        return -1;
    parallel_for(in->count, strings_nanoseconds_each(in), count_rows, &splitter);
    starts[0] = 0;
    for (int64_t row = 0; row < in->count; row++) {
        widest = MAX(widest, starts[row + 1]);
        starts[row + 1] += starts[row];
    }
    int64_t total = starts[in->count];
    if (!call_output(call, 0, SHAPE(total, 2)) || !call_output(call, 1, SHAPE(total)) ||
        !call_output(call, 2, SHAPE(2)))
        return -1;
    tensor_set_index(call->out[2], 0, in->count);
    tensor_set_index(call->out[2], 1, widest);
    return strings_fill(call, call->out[1], in->count, 4 * strings_nanoseconds_each(in), fill_rows, &splitter);
}

OP_TABLE({"StringSplit", "input: string, delimiter: string -> indices: int64, values: string, shape: int64",
          "skip_empty: bool = true", OP_STATE(Splitter, split_init), .cpu = split_cpu},
         {"StringSplitV2", "input: string, sep: string -> indices: int64, values: string, shape: int64",
          "maxsplit: int = -1", OP_STATE(Splitter, split_init), .cpu = split_cpu}, );
