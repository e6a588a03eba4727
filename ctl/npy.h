/* NumPy's .npy format. */
#pragma once

#include "ctl/array.h"

/* The array may borrow from `file`, which is changed in place. Unicode strings become UTF-8. */
int npy_decode(ProtobufCBinaryData file, Arena *arena, Array *ret, Status *status);
/* Strings become byte strings, and bfloat16, which NumPy lacks, becomes float32. The file lives in `arena`. */
int npy_encode(const Array *array, Arena *arena, ProtobufCBinaryData *ret, Status *status);
