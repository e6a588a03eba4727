#include <math.h>

#include "kernels/array/access.h"
#include "kernels/strings/describe.h"

/* For AsString's width and precision. */
#define MAX_DIGITS (1 << 20)

typedef struct AsString {
    char format[64];
    size_t width;
    bool pads_right, is_plain;
    int decimals;
} AsString;

static int as_string_init(const OpNode *node, void *state, Status *status) {
    AsString *as = state;
    DType dtype = attr_type(node, "T");
    int64_t width = attr_int(node, "width"), precision = attr_int(node, "precision");
    bool scientific = attr_bool(node, "scientific"), shortest = attr_bool(node, "shortest");
    g_autofree char *fill = attr_string(node, "fill");
    if (dtype_in(dtype, TYPES_INTEGER | TYPE(DT_BOOL)) && (scientific || shortest || precision >= 0))
        return status_invalid(status, "%s not supported for %s",
                              scientific || shortest ? "scientific and shortest" : "precision", dtype_name(dtype));
    if (scientific && shortest)
        return status_invalid(status, "Cannot select both scientific and shortest");
    if (strlen(fill) > 1 || !strchr(" +-0#", *fill))
        return status_invalid(status, "Fill string must be one or fewer of ' ', '+', '-', '0' and '#'");
    if (width > MAX_DIGITS || precision > MAX_DIGITS)
        return status_invalid(status, "width and precision must be at most %d", MAX_DIGITS);

    as->width = MAX(width, 0);
    as->pads_right = *fill == '-';
    as->is_plain = width <= 0 && !*fill && !scientific && !shortest;
    as->decimals = precision < 0 ? 6 : (int)precision;
    g_autoptr(GString) one = g_string_new("%");
    g_string_append(one, fill);
    if (width > 0)
        g_string_append_printf(one, "%" PRId64, width);
    if (precision >= 0)
        g_string_append_printf(one, ".%" PRId64, precision);
    g_string_append(one, dtype_in(dtype, TYPES_SIGNED)     ? PRId64
                         : dtype_in(dtype, TYPES_UNSIGNED) ? PRIu64
                         : shortest                        ? "g"
                         : scientific                      ? "e"
                                                           : "f");
    g_snprintf(as->format, sizeof as->format, dtype_in(dtype, TYPES_COMPLEX) ? "(%s,%s)" : "%s", one->str, one->str);
    return 0;
}

static void append_padded(Buffer *out, const String *string, const AsString *as) {
    int padding = (int)(as->width - MIN(as->width, string_size(string)));
    buffer_printf(out, "%*s", as->pads_right ? 0 : padding, "");
    buffer_append_string(out, string);
    buffer_printf(out, "%*s", as->pads_right ? padding : 0, "");
}

/* What "%.*f" gives, exactly and several times faster, if the digits fit an integer. */
static bool append_fixed(Buffer *out, const Tensor *in, int64_t index, int decimals) {
    if ((in->dtype != DT_FLOAT && in->dtype != DT_DOUBLE) || decimals < 1 || decimals > 17)
        return false;
    double value = in->dtype == DT_FLOAT ? ((float *)in->data)[index] : ((double *)in->data)[index];
    int64_t unit = 1;
    for (int i = 0; i < decimals; i++)
        unit *= 10;
    if (!(fabs(value) < 0x1p50 && fabs(value) * (double)unit < 0x1p62))
        return false;
    int exponent;
    unsigned __int128 exact = (unsigned __int128)(uint64_t)(frexp(fabs(value), &exponent) * 0x1p53) * unit;
    int shift = MIN(53 - exponent, 120);
    int64_t rounded = (int64_t)((exact + ((unsigned __int128)1 << (shift - 1)) - 1 + (exact >> shift & 1)) >> shift);
    buffer_append(out, "-", signbit(value) != 0);
    buffer_append_integer(out, rounded / unit);
    size_t point = out->size;
    buffer_append_integer(out, unit + rounded % unit); /* Its leading 1 keeps the zeros, and makes way for the point. */
    if (!out->failed)
        out->data[point] = '.';
    return true;
}

static int as_string_cpu(Call *call) {
    const AsString *as = call->state;
    Tensor *in = call->in[0];
    if (in->dtype == DT_STRING && as->width == 0)
        return call_forward(call, 0, in);
    if (!call_output(call, 0, &in->shape))
        return -1;
    BUFFER(text, call->status);
    for (int64_t i = 0; i < in->count; i++) {
        if (in->dtype == DT_STRING)
            append_padded(&text, tensor_object(in, i), as);
        else if (in->dtype == DT_BOOL)
            buffer_printf(&text, "%s", element_bits(in, i) ? "true" : "false");
        else if (dtype_in(in->dtype, TYPES_SIGNED) && as->is_plain)
            buffer_append_integer(&text, element_integer(in, i));
        else if (!as->is_plain || !append_fixed(&text, in, i, as->decimals))
            describe_number(&text, as->format, in, i);
        TRY(buffer_move_to(&text, call->out[0], i));
    }
    return 0;
}

typedef struct Template {
    char **pieces; /* The text around the placeholders. */
    int64_t edge;
} Template;

static int template_init(const OpNode *node, void *state, Status *status) {
    Template *template = state;
    g_autofree char *text = attr_string(node, "template"), *placeholder = attr_string(node, "placeholder");
    if (!*placeholder)
        return status_invalid(status, "The placeholder cannot be empty");
    template->edge = attr_int(node, "summarize");
    template->pieces = g_strsplit(text, placeholder, node->n_inputs + 2);
    if (MAX((int)g_strv_length(template->pieces), 1) - 1 != node->n_inputs)
        return status_invalid(status, "The template must have one placeholder for each of the %d inputs",
                              node->n_inputs);
    return 0;
}

static void template_destroy(void *state) {
    g_strfreev(((Template *)state)->pieces);
}

static int string_format_cpu(Call *call) {
    const Template *template = call->state;
    BUFFER(text, call->status);
    for (int i = 0; template->pieces[i]; i++) {
        buffer_append(&text, template->pieces[i], strlen(template->pieces[i]));
        if (i < call->n_in)
            describe_tensor(&text, call->in[i], template->edge);
    }
    return !text.failed && call_output(call, 0, SHAPE()) ? buffer_move_to(&text, call->out[0], 0) : -1;
}

OP_TABLE({"AsString", "input: T -> output: string",
          "precision: int = -1; scientific: bool = false; shortest: bool = false; width: int = -1; fill: string = ''",
          .types = TYPES_WITH_ZERO, OP_STATE(AsString, as_string_init), .cpu = as_string_cpu},
         {"StringFormat", "inputs: T[] -> output: string",
          "template: string = '%s'; placeholder: string = '%s'; summarize: int = 3", OP_STATE(Template, template_init),
          .destroy = template_destroy, .cpu = string_format_cpu}, );
