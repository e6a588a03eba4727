/* The skeleton of ops that make one string from each string of input 0. */
#pragma once

#include "kernels/kernel.h"
#include "kernels/strings/buffer.h"
#include "kernels/strings/span.h"

typedef struct Rewrite {
    /* Appends to an empty buffer, whose own failures it need not check. It runs as a FillRange does. */
    int (*one)(Call *call, Span text, Buffer *out);
} Rewrite;

int rewrite_each_cpu(Call *call);
#define REWRITES_EACH(function) .variant = &(const Rewrite){function}, .cpu = rewrite_each_cpu
