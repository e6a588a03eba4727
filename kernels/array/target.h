/* Many ops that overwrite part of a tensor come in three forms: input 0 is a ref variable, a resource variable, or a
 * plain tensor of which the op returns a changed copy. */
#pragma once

#include "kernels/array/region.h"
#include "kernels/state/variable.h"

/* The tensor to write to, for whichever form the call has. It is valid as long as `access`. */
static inline Tensor *call_target(Call *call, DType dtype, VariableAccess *access) {
    if (call->n_out == 0 || dtype_is_ref(call->kernel->output_types[0]))
        return variable_update(call, 1, dtype, access) < 0 ? NULL : access->values[0];
    Tensor *input = call->in[0];
    /* One tensor given as two inputs would be read while it is written. */
    bool repeated = false;
    for (int i = 1; i < call->n_in; i++)
        repeated |= call->in[i] == input;
    Tensor *out = call_output_in_place(call, 0, &input->shape, !repeated);
    if (out && out != input) {
        Region all;
        region_init(&all, input);
        region_pack(out, &all);
    }
    return out;
}
