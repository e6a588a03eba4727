/* A saved iterator. Each function both saves and restores, so one piece of code describes an iterator's state.
 *
 * The state is a variant of type "flowd::IteratorState". Its first tensor is an int64 vector that starts with
 * ARCHIVE_VERSION; the numbers and the other tensors follow in the order of the calls. Checkpoints keep it, so any
 * change to that order needs a new version. What is restored comes from a file, and is checked like any other input. */
#pragma once

#include "kernels/data/dataset.h"
#include "kernels/strings/buffer.h"

#define ARCHIVE_VERSION 1

struct Archive {
    bool restoring;
    Status *status;
    /* For making again the datasets that are among the elements. */
    const FunctionScope *scope;
    const char *device;

    Items tensors;
    Buffer numbers; /* While saving. */
    int64_t next_tensor, next_number;
};

#define ARCHIVE(name, status) _cleanup_(archive_clear) Archive name = {false, status, .numbers = {status}}

void archive_clear(Archive *archive);
int archive_begin_saving(Archive *archive);
/* A variant vector of one. */
Tensor *archive_end_saving(Archive *archive);
int archive_begin_restoring(Archive *archive, const Tensor *state);
int archive_end_restoring(Archive *archive);

int archive_number(Archive *archive, int64_t *number);
/* A number from 0 to `most`. */
int archive_count(Archive *archive, int64_t *count, int64_t most);
int archive_flag(Archive *archive, bool *flag);
/* Restoring fails unless the same label was saved. */
int archive_label(Archive *archive, const char *label);
/* Restoring replaces what is there. */
int archive_tensor(Archive *archive, Tensor **tensor, DType dtype);
int archive_element(Archive *archive, Tensor **element, const Structure *structure);
/* A failure that is waiting to be reported. */
int archive_status(Archive *archive, Status *saved);
int archive_damaged(Archive *archive);
