/* Who has joined a collective and who has not, worked out from what each task says. A time-out's message and flowctl
 * both come from here. */
#pragma once

#include "daemon/collective/collectives.h"
#include "proto/control.pb-c.h"

#define LIST_COLLECTIVE_PARTS_PATH "/flowd.Control/ListCollectiveParts"

/* What this task knows: its own devices, and those of other tasks that wait for it. */
CollectiveParts *collectives_list_parts(Collectives *collectives, Arena *arena, Status *status);

typedef struct Testimony {
    const char *task;
    const CollectiveParts *parts; /* NULL if it is down or not flowd. */
} Testimony;

/* Fails with NOT_FOUND if nobody waits in that instance. The result refers to the testimonies. */
int roll_call(const Testimony *testimonies, size_t count, int32_t group, int32_t instance, Arena *arena,
              CollectiveDetail *ret, Status *status);
