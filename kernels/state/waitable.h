/* A resource at which calls wait until they can do their work. They try again, oldest first, whenever it changes. All
 * functions but the first and last need the resource's lock. */
#pragma once

#include "kernels/resource.h"

typedef struct Waitable {
    Resource resource;
    bool evicted;
    TAILQ_HEAD(, Call) waiting;
    const char *operation; /* For the error of a cancelled call. */
    char *waits_for;
} Waitable;

/* Does all of a call's work, or none of it and returns CALL_PARKED. */
typedef int Attempt(Waitable *waitable, Call *call);

/* `awaited` is such as "gradients in accumulator", and is followed by the resource's name. */
void waitable_setup(Waitable *waitable, const char *operation, const char *awaited);
/* Makes the attempt now, and parks the call if it must wait. */
int waitable_attempt(Waitable *waitable, Call *call, Attempt *attempt);
/* Whether no call has waited longer than this one. */
bool waitable_is_next(const Waitable *waitable, const Call *call);
/* For after a change that no attempt made. */
void waitable_retry(Waitable *waitable);
/* Cancels all calls, now and in future. */
void waitable_evict(Waitable *waitable);
void waitable_finalize(Resource *resource);
