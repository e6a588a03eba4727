/* One iteration of a loop over single numbers, as threaded code: each step jumps straight to the next. */
#pragma once

#include "kernels/fused/stages.h"

/* Runs at most `most` iterations. `at` says where each value is, and `spare` has a place for each variable. */
void scalar_program_run(const Stages *stages, const FusedLoop *loop, int n_variables, void *const *at,
                        void *const *spare, const size_t *sizes, int most);
