/* Datasets as serialised GraphDefs, which TensorFlow reads and writes too. Both need a strand. */
#pragma once

#include "kernels/data/dataset.h"

String *dataset_to_graph(const Dataset *dataset, Status *status);
/* A scalar that holds the dataset. */
Tensor *dataset_from_graph(const String *graph, const char *device, const FunctionScope *scope, Status *status);
