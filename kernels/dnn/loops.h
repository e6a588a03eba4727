/* The inner loops that no library provides, by element type. */
#pragma once

#include "kernels/dnn/channelwise.h"
#include "kernels/dnn/gemm.h"
#include "kernels/dnn/pool.h"
#include "kernels/isa.h"

typedef struct DnnLoops {
    /* For float, double, int32 and int64. */
    void (*gemm[DT_COUNT])(const Gemm *gemm);
    /* For float, double, int64 and uint64. Takes a range of the batch's output pixels. */
    void (*pool[DT_COUNT])(const Pool *pool, int64_t begin, int64_t end);
    /* For float, double and int64. Takes a range of the batch's output pixels. */
    void (*channelwise[DT_COUNT])(const Channelwise *job, int64_t begin, int64_t end);
    /* For the same. Gives each of `count` elements `times` copies in `wide`, or with `fold` the sum of those. */
    void (*repeat[DT_COUNT])(void *narrow, void *wide, int64_t count, int64_t times, bool fold);
} DnnLoops;

ISA_DECLARE(DnnLoops, dnn_loops);

typedef struct GemmTiles {
    /* For float. NULL for the instruction sets that are left to oneDNN. */
    void (*multiply)(const Gemm *gemm);
} GemmTiles;

ISA_DECLARE(GemmTiles, gemm_tiles);
