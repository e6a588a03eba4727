#pragma once

#include "kernels/kernel.h"

/* The name under which a _Send or _Recv passes its tensor, which is unique in a step. NULL for other kernels. */
const char *transfer_tensor_name(const Kernel *kernel);
/* The task that a _Recv receives from. NULL for other kernels, and if that is its own. */
const char *transfer_source_task(const Kernel *kernel);
