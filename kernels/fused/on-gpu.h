#pragma once

#include "kernels/fused/fusion.h"

/* To release with g_free(). NULL if a step has a type that GPUs lack. */
char *fusion_statement(const Fusion *fusion);
/* Computes every step for each element of `result`, to whose shape the inputs broadcast. */
void fusion_launch(const char *statement, const Call *call, Tensor *result);
