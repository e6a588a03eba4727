/* What the rows of all ops that touch files share. */
#pragma once

#include "kernels/kernel.h"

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

/* For loops that may run long. */
static inline int call_check_wanted(Call *call) {
    return call_abandoned(call) ? status_set(call->status, STATUS_CANCELLED, "The step has ended") : 0;
}
