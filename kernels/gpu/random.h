#pragma once

#include "kernels/random/stream.h"

/* Fills a float tensor on a card with the values that the CPU would draw from the stream, within rounding. */
void gpu_draw(Distribution distribution, Stream stream, Tensor *out);
