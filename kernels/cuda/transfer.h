/* Copies between ordinary memory and a card, in pieces through a ring of pinned buffers, so that the host copies one
 * piece while another travels. */
#pragma once

#include "kernels/cuda/context.h"

/* For the current card. */
Ring *ring_new(Status *status);
void ring_free(Ring *ring);

int transfer_upload(GpuContext *context, void *to, const void *from, size_t size, Status *status);
int transfer_download(GpuContext *context, void *to, const void *from, size_t size, Status *status);
