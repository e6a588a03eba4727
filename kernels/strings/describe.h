/* Tensors as text. */
#pragma once

#include "kernels/strings/buffer.h"

/* One element of a number tensor. `format` takes an int64_t, a uint64_t, one double or two, to suit the type. */
void describe_number(Buffer *out, const char *format, const Tensor *tensor, int64_t index);
/* Nested brackets, as tf.print writes them, with `edge` items from each end of each axis. All if it is negative. */
void describe_tensor(Buffer *out, const Tensor *tensor, int64_t edge);
