/* The values of one tensorflow.Feature message. */
#pragma once

#include "kernels/strings/buffer.h"

/* The field numbers in Feature. */
enum { FEATURE_BYTES_LIST = 1, FEATURE_FLOAT_LIST = 2, FEATURE_INT64_LIST = 3 };

typedef struct ValueList {
    const char *data;
    uint32_t size;
    DType dtype; /* DT_INVALID if the feature holds no list. */
} ValueList;

/* The message must be under 4 GiB. False if it is damaged. */
bool value_list_open(Span feature, ValueList *ret);
/* -1 if the list is damaged. */
int64_t value_list_count(ValueList list);
/* Copies a list that has been counted to `out`, from element `at` on, and returns the count. Numbers cannot fail, need
 * no `unfilled`, and may be read on any thread. Long strings are only allocated, and noted there. */
int64_t value_list_read(ValueList list, Tensor *out, int64_t at, Buffer *unfilled);
/* Fills the long strings, on several threads. */
void value_lists_finish(const Buffer *unfilled);
