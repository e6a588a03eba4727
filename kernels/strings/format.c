#include "kernels/array/access.h"
#include "kernels/strings/describe.h"

/* For AsString's width and precision. */
#define MAX_DIGITS (1 << 20)

typedef struct AsString {
    char format[64];
    size_t width;
    bool pads_right;
} AsString;

static int as_string_init(const OpNode *node, void *state, Status *status) {
    AsString *as = state;
    DType dtype = attr_type(node, "T");
    int64_t width = attr_int(node, "width"), precision = attr_int(node, "precision");
    bool scientific = attr_bool(node, "scientific"), shortest = attr_bool(node, "shortest");
    g_autofree char *fill = attr_string(node, "fill");
    if (dtype_in(dtype, TYPES_INTEGER | TYPE(DT_BOOL)) && (scientific || shortest || precision >= 0))
        return status_invalid(status, "scientific, shortest and precision do not apply to %s", dtype_name(dtype));
    if (scientific && shortest)
        return status_invalid(status, "Choose either scientific or shortest");
    if (strlen(fill) > 1 || !strchr(" +-0#", *fill))
        return status_invalid(status, "fill must be empty or one of ' ', '+', '-', '0' and '#'");
    if (width > MAX_DIGITS || precision > MAX_DIGITS)
        return status_invalid(status, "width and precision must be at most %d", MAX_DIGITS);

    as->width = MAX(width, 0);
    as->pads_right = *fill == '-';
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
        else if (dtype_in(in->dtype, TYPES_SIGNED) && strcmp(as->format, "%" PRId64) == 0)
            buffer_append_integer(&text, element_integer(in, i));
        else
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
