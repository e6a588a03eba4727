/* NCCL has sockets of its own, and only its environment says where they listen. */
#pragma once

#include "common/status.h"

/* Keeps NCCL to the interface of the task's listening sockets. Call it before there are threads. */
int nccl_environment_set(const GArray *listening_fds, Status *status);
