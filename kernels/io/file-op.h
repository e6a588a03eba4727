/* What the rows of all ops that touch files share. */
#pragma once

#include "kernels/strand.h"

typedef struct FileOp {
    int (*run)(Call *call);
} FileOp;

/* Each task sees its own files, so this adds on which the failure happened. Returns -1. */
int file_op_failed(const Kernel *kernel, Status *status);
/* Runs the row's FileOp. */
int file_op_cpu(Call *call);
#define FILE_OP(function) .flags = OP_SLOW | OP_STATEFUL, .variant = &(const FileOp){function}, .cpu = file_op_cpu

/* The path in an input that has one element. */
const char *call_path(Call *call, int index);

/* On the call's own thread. The step of a function learns only between kernels that its strand was cancelled. */
static inline bool call_cancelled(const Call *call) {
    return call->step->cancelled || (current_strand && current_strand->cancelled);
}

/* For loops that may run long. It also reads the clock. */
static inline int call_check_wanted(Call *call) {
    bool wanted = !call_cancelled(call) && !call_abandoned(call);
    return wanted ? 0 : status_set(call->status, STATUS_CANCELLED, "The step has ended");
}
