/* TensorFlow uses the web-safe alphabet and rejects stray characters. GLib does neither, and wrapping it in passes that
 * do costs more than the coding itself. */
#include "kernels/parse/base64.h"

#include "kernels/strings/fill.h"
#include "kernels/strings/rewrite.h"

static const char alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
/* By `web_safe_only` and byte. -1 for what is not a digit. */
static int8_t digit_values[2][256];

__attribute__((constructor)) static void invert_alphabet(void) {
    memset(digit_values, -1, sizeof digit_values);
    for (int8_t value = 0; value < 64; value++)
        digit_values[false][(uint8_t)alphabet[value]] = digit_values[true][(uint8_t)alphabet[value]] = value;
    digit_values[false]['+'] = 62;
    digit_values[false]['/'] = 63;
}

/* False if one is not a digit. */
static inline bool decode_group(const int8_t *values, const uint8_t *digits, char *out) {
    uint32_t bits = (uint32_t)values[digits[0]] << 18 | (uint32_t)values[digits[1]] << 12 |
                    (uint32_t)values[digits[2]] << 6 | (uint32_t)values[digits[3]];
    out[0] = (char)(bits >> 16);
    out[1] = (char)(bits >> 8);
    out[2] = (char)bits;
    return bits >> 24 == 0;
}

int base64_decode(Span text, bool web_safe_only, Buffer *out) {
    if (text.size % 4 == 1)
        return status_invalid(out->status, "Base64 cannot have a length of 1 modulo 4");
    if (text.size % 4 == 0)
        for (int i = 0; i < 2 && text.size > 0 && text.data[text.size - 1] == '='; i++)
            text.size--;
    size_t groups = text.size / 4, left = text.size % 4;
    char *bytes = buffer_extend(out, 3 * groups + 3);
    if (!bytes)
        return -1;
    bool valid = true;
    for (size_t i = 0; i < groups; i++)
        valid &= decode_group(digit_values[web_safe_only], (const uint8_t *)text.data + 4 * i, bytes + 3 * i);
    uint8_t last[] = "AAAA";
    memcpy(last, text.data + 4 * groups, left);
    valid &= decode_group(digit_values[web_safe_only], last, bytes + 3 * groups);
    out->size -= 3 - left * 3 / 4;
    return valid ? 0 : status_invalid(out->status, "Invalid character in %sbase64", web_safe_only ? "web-safe " : "");
}

static inline void encode_group(const uint8_t *bytes, char *out) {
    uint32_t bits = (uint32_t)bytes[0] << 16 | (uint32_t)bytes[1] << 8 | bytes[2];
    out[0] = alphabet[bits >> 18];
    out[1] = alphabet[bits >> 12 & 63];
    out[2] = alphabet[bits >> 6 & 63];
    out[3] = alphabet[bits & 63];
}

static String *encode(Span bytes, bool pad, Status *status) {
    size_t groups = bytes.size / 3, left = bytes.size % 3, tail = left == 0 ? 0 : pad ? 4 : left + 1;
    String *text = string_new(NULL, 4 * groups + tail, status);
    if (!text)
        return NULL;
    for (size_t i = 0; i < groups; i++)
        encode_group((const uint8_t *)bytes.data + 3 * i, text->data + 4 * i);
    uint8_t last[3] = {0};
    char digits[4];
    encode_group(memcpy(last, bytes.data + 3 * groups, left), digits);
    memset(digits + left + 1, '=', 3 - left);
    memcpy(text->data + 4 * groups, digits, tail);
    return text;
}

static int pad_init(const OpNode *node, void *state, Status *status) {
    *(bool *)state = attr_bool(node, "pad");
    return 0;
}

static int encode_range(Call *call, const void *unused, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; i++) {
        String *text = encode(tensor_span(call->in[0], i), *(bool *)call->state, call->status);
        if (!text)
            return -1;
        tensor_set_object(call->out[0], i, text);
    }
    return 0;
}

static int encode_cpu(Call *call) {
    Tensor *out = call_output(call, 0, &call->in[0]->shape);
    return out ? strings_fill(call, out, out->count, strings_nanoseconds_each(call->in[0]), encode_range, NULL) : -1;
}

static int decode(Call *call, Span text, Buffer *out) {
    return base64_decode(text, true, out);
}

OP_TABLE({"EncodeBase64", "input: string -> output: string", "pad: bool = false", OP_STATE(bool, pad_init),
          .cpu = encode_cpu},
         {"DecodeBase64", "input: string -> output: string", REWRITES_EACH(decode)}, );
