#pragma once

#include "kernels/kernel.h"

/* Reads every output from the checkpoint that input 0 names. `names` has a string for each, and so has `slices` unless
 * it is NULL. */
int restore_outputs(Call *call, const Tensor *names, const Tensor *slices);
