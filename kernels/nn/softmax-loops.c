#include "kernels/math/vector-math.h"
#include "kernels/nn/softmax.h"

#include <tgmath.h>

#define BLOCK_SIZE 1024

#define T float
#define F(name) name##_float
#define UNDERFLOW (-87.33F)
#include "kernels/nn/softmax-loop.h"

#define T double
#define F(name) name##_double
#define UNDERFLOW (-708.39)
#include "kernels/nn/softmax-loop.h"

ISA_DEFINE(SoftmaxLoops, softmax_loops) = {softmax_float, softmax_double};
