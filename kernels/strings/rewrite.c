#include "kernels/strings/rewrite.h"

#include "kernels/strings/fill.h"

static int rewrite_range(Call *call, const void *context, int64_t begin, int64_t end) {
    const Rewrite *rewrite = context;
    const Tensor *in = call->in[0];
    BUFFER(text, call->status);
    for (int64_t i = begin; i < end; i++) {
        if (rewrite->one(call, tensor_span(in, i), &text) < 0)
            return in->count > 1 ? status_prefix(call->status, "Element %" PRId64, i) : -1;
        TRY(buffer_move_to(&text, call->out[0], i));
    }
    return 0;
}

int rewrite_each_cpu(Call *call) {
    const Tensor *in = call->in[0];
    if (!call_output(call, 0, &in->shape))
        return -1;
    return strings_fill(call, call->out[0], in->count, strings_nanoseconds_each(in), rewrite_range,
                        call->kernel->op->variant);
}
