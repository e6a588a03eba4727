#include <complex.h>

#include "common/text.h"
#include "kernels/array/access.h"
#include "kernels/math/elements.h"

/* Keeps the message small enough for a gRPC status. */
#define MAX_MESSAGE 4000

static int assert_init(const OpNode *node, void *state, Status *status) {
    *(int64_t *)state = attr_int(node, "summarize");
    return 0;
}

static void append_element(GString *text, const Tensor *tensor, int64_t index) {
    if (tensor->dtype == DT_STRING) {
        const String *string = tensor_object(tensor, index);
        g_autofree char *head = g_strndup(string_data(string), MIN(string_size(string), MAX_MESSAGE));
        g_autofree char *escaped = text_escape(head);
        g_string_append(text, escaped);
    } else if (dtype_in(tensor->dtype, TYPES_OBJECT)) {
        g_string_append_printf(text, "<%s>", dtype_name(tensor->dtype));
    } else if (dtype_in(tensor->dtype, TYPES_SIGNED)) {
        g_string_append_printf(text, "%" PRId64, element_integer(tensor, index));
    } else if (dtype_in(tensor->dtype, TYPES_UNSIGNED | TYPE(DT_BOOL))) {
        g_string_append_printf(text, "%" PRIu64, element_bits(tensor, index));
    } else {
        double _Complex value;
        elements_convert(DT_COMPLEX128, &value, tensor->dtype, element_at(tensor, index), 1);
        if (dtype_in(tensor->dtype, TYPES_COMPLEX))
            g_string_append_printf(text, "(%g,%g)", creal(value), cimag(value));
        else
            g_string_append_printf(text, "%.*g", tensor->dtype == DT_DOUBLE ? 15 : 7, creal(value));
    }
}

static int assert_cpu(Call *call) {
    TRY(tensor_check_rank(call->in[0], 0, "condition", call->status));
    if (element_bits(call->in[0], 0))
        return 0;
    int64_t most = *(int64_t *)call->state;
    g_autoptr(GString) text = g_string_new("assertion failed:");
    for (int i = 1; i < call->n_in && text->len < MAX_MESSAGE; i++) {
        g_string_append(text, " [");
        int64_t shown = 0;
        for (; shown < call->in[i]->count && shown != most && text->len < MAX_MESSAGE; shown++) {
            g_string_append(text, shown ? " " : "");
            append_element(text, call->in[i], shown);
        }
        g_string_append(text, shown < call->in[i]->count ? "...]" : "]");
    }
    return call_invalid(call, "%s", text->str);
}

OP_TABLE({"Assert", "condition: bool, data: T[] ->", "summarize: int = 3", .flags = OP_STATEFUL,
          OP_STATE(int64_t, assert_init), .cpu = assert_cpu}, );
