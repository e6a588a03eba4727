/* The older ops of queues, accumulators and the like pass a handle as a ref to two strings, its container and name.
 * These functions take either form, so one kernel serves an op and its successor. */
#pragma once

#include "kernels/resource.h"

/* Makes output 0 the handle that the scalar holds, in the form that the op declares. */
int call_output_handle(Call *call, Tensor *handle);
/* A new reference to the existing resource of input 0. */
void *call_handled_resource(Call *call, const ResourceKind *kind);
