#include "kernels/io/file-op.h"
#include "kernels/ragged/ragged.h"
#include "kernels/strings/attribute.h"
#include "kernels/strings/buffer.h"

/* For an n-gram and for the padding. */
#define MAX_WIDTH (1 << 20)

typedef struct Grams {
    Span separator, left_pad, right_pad;
    int64_t padding; /* Negative for as much as an n-gram can hold. */
    bool keeps_short;
    int64_t *widths;
    size_t n_widths;
    Arena arena;
} Grams;

static int grams_init(const OpNode *node, void *state, Status *status) {
    Grams *grams = state;
    const AttrList *widths = attr_list(node, "ngram_widths");
    grams->keeps_short = attr_bool(node, "preserve_short_sequences");
    if ((grams->padding = attr_int(node, "pad_width")) > MAX_WIDTH)
        return status_invalid(status, "pad_width must be at most %d", MAX_WIDTH);
    if (!(grams->widths = arena_new(&grams->arena, int64_t, grams->n_widths = widths->n_i, status)))
        return -1;
    for (size_t i = 0; i < widths->n_i; i++)
        if ((grams->widths[i] = widths->i[i]) < 1 || widths->i[i] > MAX_WIDTH)
            return status_invalid(status, "ngram_widths must contain positive values up to %d", MAX_WIDTH);
    TRY(attr_span(node, "separator", &grams->arena, &grams->separator, status));
    TRY(attr_span(node, "left_pad", &grams->arena, &grams->left_pad, status));
    return attr_span(node, "right_pad", &grams->arena, &grams->right_pad, status);
}

static void grams_destroy(void *state) {
    arena_clear(&((Grams *)state)->arena);
}

/* Writes, unless `at` is negative, the n-grams of one width over a padded row. Returns how many there are. */
static int64_t slide(Call *call, RowRange row, int64_t width, int64_t at, Buffer *text) {
    const Grams *grams = call->state;
    int64_t padding = grams->padding < 0 ? width - 1 : MIN(grams->padding, width - 1);
    int64_t count = MAX(row.end - row.begin + 2 * padding - width + 1, 0);
    for (int64_t i = 0, first = row.begin - padding; at >= 0 && i < count; i++, first++) {
        if (G_UNLIKELY(call_cancelled(call)))
            TRY(call_check_wanted(call));
        /* Padding that adds no text would take time that no memory limit bounds. */
        int64_t from = grams->separator.size || grams->left_pad.size ? first : MAX(first, row.begin);
        int64_t to = grams->separator.size || grams->right_pad.size ? first + width : MIN(first + width, row.end);
        for (int64_t token = from; token < to; token++) {
            if (token > first)
                buffer_append_span(text, grams->separator);
            buffer_append_span(text, token < row.begin  ? grams->left_pad
                                     : token >= row.end ? grams->right_pad
                                                        : tensor_span(call->in[0], token));
        }
        TRY(buffer_move_to(text, call->out[0], at + i));
    }
    return count;
}

/* Likewise, for all widths. */
static int64_t row_grams(Call *call, RowRange row, int64_t at, Buffer *text) {
    const Grams *grams = call->state;
    int64_t total = 0;
    for (size_t i = 0; call->in[0]->count > 0 && i < grams->n_widths; i++) {
        int64_t count = slide(call, row, grams->widths[i], at < 0 ? at : at + total, text);
        TRY(count);
        total += count;
    }
    if (total > 0 || !grams->keeps_short || row.begin == row.end)
        return total;
    if (grams->padding < 0)
        return call_invalid(call, "Without ngram_widths, preserve_short_sequences needs a pad_width of 0 or more");
    return slide(call, row, row.end - row.begin + 2 * grams->padding, at, text);
}

static int ngrams_cpu(Call *call) {
    if (call->in[1]->count == 0) {
        call_forward(call, 1, call->in[1]);
        return call_output(call, 0, &call->in[0]->shape) ? 0 : -1;
    }
    const int64_t *splits = ragged_read_splits(call, call->in[1], call->in[0]->count, SPLITS_COVER_ALL);
    if (!splits)
        return -1;
    int64_t rows = call->in[1]->count - 1, total = 0;
    for (int64_t row = 0; row < rows; row++) {
        int64_t count = row_grams(call, (RowRange){splits[row], splits[row + 1]}, -1, NULL);
        TRY(count);
        total = MIN(total + count, INT64_MAX / 2);
    }
    if (!call_output(call, 0, SHAPE(total)) ||
        !(call->out[1] = ragged_new_splits(call->in[1]->dtype, rows, total, call->status)))
        return -1;
    BUFFER(text, call->status);
    for (int64_t row = 0, at = 0; row < rows; row++) {
        int64_t count = row_grams(call, (RowRange){splits[row], splits[row + 1]}, at, &text);
        TRY(count);
        tensor_set_index(call->out[1], row + 1, at += count);
    }
    return 0;
}

OP_TABLE({"StringNGrams", "data: string, data_splits: Tsplits -> ngrams: string, ngrams_splits: Tsplits",
          "separator: string; ngram_widths: list(int); left_pad: string; right_pad: string; pad_width: int; "
          "preserve_short_sequences: bool; Tsplits: index = int64",
          OP_STATE(Grams, grams_init), .destroy = grams_destroy, .cpu = ngrams_cpu}, );
