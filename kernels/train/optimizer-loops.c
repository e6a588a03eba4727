#include "kernels/train/optimizer-loops.h"

#include <string.h>
#include <tgmath.h>

#define real float
#define TYPED(name) name##_float
#include "kernels/train/optimizer-loop.h"
#undef TYPED
#undef real

#define real double
#define TYPED(name) name##_double
#include "kernels/train/optimizer-loop.h"

#define FLOAT_LOOP(name, used) name##_loop_float,
#define DOUBLE_LOOP(name, used) name##_loop_double,

ISA_DEFINE(OptimizerLoops, optimizer_loops) = {{OPTIMIZERS(FLOAT_LOOP)}, {OPTIMIZERS(DOUBLE_LOOP)}};
