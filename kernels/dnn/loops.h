/* The inner loops that no library provides, by element type. */
#pragma once

#include "kernels/dnn/gemm.h"
#include "kernels/dnn/pool.h"
#include "kernels/isa.h"

typedef struct DnnLoops {
    /* For float, double, int32 and int64. */
    void (*gemm[DT_COUNT])(const Gemm *gemm);
    /* For float, double, int64 and uint64. Takes a range of the batch's output pixels. */
    void (*pool[DT_COUNT])(const Pool *pool, int64_t begin, int64_t end);
} DnnLoops;

ISA_DECLARE(DnnLoops, dnn_loops);
