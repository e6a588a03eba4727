#include "kernels/dnn/loops.h"

#include <float.h>
#include <math.h>
#include <string.h>

#define T float
#define F(name) name##_float
#define LOWEST (-FLT_MAX)
#include "kernels/dnn/channelwise-loop.h"
#include "kernels/dnn/gemm-loop.h"
#include "kernels/dnn/pool-loop.h"
#undef T
#undef F
#undef LOWEST

#define T double
#define F(name) name##_double
#define LOWEST (-DBL_MAX)
#include "kernels/dnn/channelwise-loop.h"
#include "kernels/dnn/gemm-loop.h"
#include "kernels/dnn/pool-loop.h"
#undef T
#undef F
#undef LOWEST

#define T int64_t
#define F(name) name##_int64
#define LOWEST INT64_MIN
#include "kernels/dnn/channelwise-loop.h"
#include "kernels/dnn/gemm-loop.h"
#include "kernels/dnn/pool-loop.h"
#undef T
#undef F
#undef LOWEST

#define T uint64_t
#define F(name) name##_uint64
#define LOWEST 0
#include "kernels/dnn/pool-loop.h"
#undef T
#undef F

#define T int32_t
#define F(name) name##_int32
#include "kernels/dnn/gemm-loop.h"

ISA_DEFINE(DnnLoops, dnn_loops) = {
    .gemm = {[DT_FLOAT] = gemm_float, [DT_DOUBLE] = gemm_double, [DT_INT32] = gemm_int32, [DT_INT64] = gemm_int64},
    .pool = {[DT_FLOAT] = pool_float, [DT_DOUBLE] = pool_double, [DT_INT64] = pool_int64, [DT_UINT64] = pool_uint64},
    .channelwise = {[DT_FLOAT] = channelwise_float, [DT_DOUBLE] = channelwise_double, [DT_INT64] = channelwise_int64},
    .repeat = {[DT_FLOAT] = repeat_float, [DT_DOUBLE] = repeat_double, [DT_INT64] = repeat_int64},
};
