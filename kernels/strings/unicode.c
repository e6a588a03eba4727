#include "kernels/ragged/ragged.h"
#include "kernels/strings/charset.h"

#define LAST_CONTROL_CHARACTER 0x1f

typedef enum OnError { ERRORS_STRICT, ERRORS_REPLACE, ERRORS_IGNORE } OnError;

typedef struct Coder {
    char *input_encoding;
    Encoding output_encoding;
    OnError on_error;
    int32_t replacement;
    bool replaces_controls;
} Coder;

static int coder_init(const OpNode *node, void *state, Status *status) {
    Coder *coder = state;
    int choice = attr_choice(node, "errors", "strict|replace|ignore", status);
    TRY(choice);
    coder->on_error = choice;
    if ((uint64_t)attr_int(node, "replacement_char") > CHARACTER_MAX)
        return status_invalid(status, "replacement_char out of unicode codepoint range");
    coder->replacement = (int32_t)attr_int(node, "replacement_char");
    if (attr_declared(node, "input_encoding")) {
        coder->input_encoding = attr_string(node, "input_encoding");
        coder->replaces_controls = attr_bool(node, "replace_control_characters");
    }
    if (attr_declared(node, "output_encoding")) {
        TRY(choice = attr_choice(node, "output_encoding", "UTF-8|UTF-16-BE|UTF-32-BE", status));
        coder->output_encoding = choice;
    }
    return 0;
}

static void coder_destroy(void *state) {
    g_free(((Coder *)state)->input_encoding);
}

/* Appends the characters of one string of input 0, with the bad ones dealt with. */
static int decode(Call *call, const Charset *charset, int64_t index, Buffer *characters, Buffer *offsets) {
    const Coder *coder = call->state;
    size_t kept = characters->size / sizeof(int32_t);
    charset_decode(charset, tensor_span(call->in[0], index), characters, offsets);
    if (characters->failed || (offsets && offsets->failed))
        return -1;
    /* Only transcoding, which has one output, is strict about control characters too. */
    int32_t last_bad = coder->replaces_controls ? LAST_CONTROL_CHARACTER : CHARACTER_MALFORMED;
    int32_t last_fatal = call->n_out == 1 ? last_bad : CHARACTER_MALFORMED, *all = (int32_t *)characters->data;
    for (size_t i = kept, end = characters->size / sizeof *all; i < end; i++) {
        if (all[i] <= last_fatal && coder->on_error == ERRORS_STRICT)
            return call_invalid(call, "Invalid formatting on input string %" PRId64 ", which should be %s", index,
                                coder->input_encoding);
        if (all[i] <= last_bad && coder->on_error == ERRORS_IGNORE)
            continue;
        if (offsets)
            ((int64_t *)offsets->data)[kept] = ((int64_t *)offsets->data)[i];
        all[kept++] = all[i] <= last_bad ? coder->replacement : all[i];
    }
    characters->size = kept * sizeof *all;
    if (offsets)
        offsets->size = kept * sizeof(int64_t);
    return 0;
}

static int output_buffer(Call *call, int index, const Buffer *buffer) {
    if (!call_output(call, index, SHAPE(buffer->size / dtype_size(call->kernel->output_types[index]))))
        return -1;
    if (buffer->size > 0)
        memcpy(call->out[index]->data, buffer->data, buffer->size);
    return 0;
}

static int decode_cpu(Call *call) {
    _cleanup_(charset_close) Charset charset = {0};
    TRY(charset_open(&charset, ((const Coder *)call->state)->input_encoding, call->status));
    if (!(call->out[0] = ragged_new_splits(call->kernel->output_types[0], call->in[0]->count, 0, call->status)))
        return -1;
    BUFFER(characters, call->status);
    BUFFER(offsets, call->status);
    for (int64_t i = 0; i < call->in[0]->count; i++) {
        TRY(decode(call, &charset, i, &characters, call->n_out == 3 ? &offsets : NULL));
        tensor_set_index(call->out[0], i + 1, (int64_t)(characters.size / sizeof(int32_t)));
    }
    TRY(output_buffer(call, 1, &characters));
    return call->n_out == 3 ? output_buffer(call, 2, &offsets) : 0;
}

static int transcode_cpu(Call *call) {
    const Coder *coder = call->state;
    _cleanup_(charset_close) Charset charset = {0};
    TRY(charset_open(&charset, coder->input_encoding, call->status));
    if (!call_output(call, 0, &call->in[0]->shape))
        return -1;
    BUFFER(characters, call->status);
    BUFFER(text, call->status);
    for (int64_t i = 0; i < call->in[0]->count; i++) {
        characters.size = 0;
        TRY(decode(call, &charset, i, &characters, NULL));
        for (size_t j = 0; j < characters.size / sizeof(gunichar); j++)
            charset_append(&text, coder->output_encoding, ((gunichar *)characters.data)[j]);
        TRY(buffer_move_to(&text, call->out[0], i));
    }
    return 0;
}

static int encode_cpu(Call *call) {
    const Coder *coder = call->state;
    TRY(tensor_check_rank(call->in[0], 1, "input_values", call->status));
    const int64_t *splits = ragged_read_splits(call, call->in[1], call->in[0]->count, SPLITS_COVER_ALL);
    if (!splits || !call_output(call, 0, SHAPE(call->in[1]->count - 1)))
        return -1;
    const gunichar *characters = call->in[0]->data;
    BUFFER(text, call->status);
    for (int64_t row = 0; row < call->out[0]->count; row++) {
        for (int64_t i = splits[row]; i < splits[row + 1]; i++)
            if (characters[i] <= CHARACTER_MAX && !character_is_surrogate(characters[i]))
                charset_append(&text, coder->output_encoding, characters[i]);
            else if (coder->on_error == ERRORS_REPLACE)
                charset_append(&text, coder->output_encoding, coder->replacement);
            else if (coder->on_error == ERRORS_STRICT)
                return call_invalid(call, "Code point %d is a surrogate or out of range", (int32_t)characters[i]);
        TRY(buffer_move_to(&text, call->out[0], row));
    }
    return 0;
}

#define ERRORS "errors: string = 'replace'; replacement_char: int = 65533; "
#define FROM "input_encoding: string; replace_control_characters: bool = false; "
#define SPLITS "Tsplits: index = int64"
#define CODES(function) OP_STATE(Coder, coder_init), .destroy = coder_destroy, .cpu = (function)

OP_TABLE({"UnicodeDecode", "input: string -> row_splits: Tsplits, char_values: int32", ERRORS FROM SPLITS,
          CODES(decode_cpu)},
         {"UnicodeDecodeWithOffsets",
          "input: string -> row_splits: Tsplits, char_values: int32, char_to_byte_starts: int64", ERRORS FROM SPLITS,
          CODES(decode_cpu)},
         {"UnicodeTranscode", "input: string -> output: string", ERRORS FROM "output_encoding: string",
          CODES(transcode_cpu)},
         {"UnicodeEncode", "input_values: int32, input_splits: Tsplits -> output: string",
          ERRORS "output_encoding: string; " SPLITS, CODES(encode_cpu)}, );
