/* The datasets that draw random numbers. With a seed they draw TensorFlow's. */
#pragma once

#include "kernels/data/iterator.h"

extern const DatasetKind shuffle_kind;

/* Saves or restores, for all of a dataset's sources, the seeds that later passes will get. */
int seeds_archive(const Dataset *dataset, Archive *archive);
