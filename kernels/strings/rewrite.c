#include "kernels/strings/rewrite.h"

int rewrite_each_cpu(Call *call) {
    const Rewrite *rewrite = call->kernel->op->variant;
    const Tensor *in = call->in[0];
    if (!call_output(call, 0, &in->shape))
        return -1;
    BUFFER(text, call->status);
    for (int64_t i = 0; i < in->count; i++) {
        if (rewrite->one(call, tensor_span(in, i), &text) < 0)
            return in->count > 1 ? status_prefix(call->status, "Element %" PRId64, i) : -1;
        TRY(buffer_move_to(&text, call->out[0], i));
    }
    return 0;
}
