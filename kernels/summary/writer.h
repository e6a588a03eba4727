/* Event files for TensorBoard. Each event is appended at once, so none waits in a queue when a task dies. */
#pragma once

#include "kernels/kernel.h"
#include "kernels/strings/span.h"

/* Appends a serialised Summary for the writer and the step in the first two inputs. */
int writer_add_summary(Call *call, Span summary);
