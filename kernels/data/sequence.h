/* Repeating, which shuffling shares. */
#pragma once

#include "kernels/data/iterator.h"

int repeat_prepare(Dataset *dataset, Status *status);
int repeat_next(Iterator *iterator, Tensor **out, Status *status);
int repeat_archive(Iterator *iterator, Archive *archive);
