/* Finds outputs that a kernel has not filled. They hold AddressSanitizer's filler, but so may a true result. Only one
 * that changes with the filler is a finding. */
#pragma once

#include "kernels/tensor.h"

void unwritten_look(Tensor *output, const char *op);
/* Ends a run. True if the same run must follow, which then has another filler. */
bool unwritten_needs_rerun(void);
