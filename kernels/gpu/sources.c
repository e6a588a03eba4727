#include "kernels/gpu/sources.h"

#define LANGUAGE "#include \"kernels/gpu/device/language.cuh\"\n"

const GpuHeader gpu_headers[] = {
#include "kernels/gpu/sources.inc"
    {"math.h", LANGUAGE},
    {"stdbool.h", LANGUAGE},
    {"stdint.h", LANGUAGE},
    {NULL},
};
