#include "kernels/state/waitable.h"

void waitable_setup(Waitable *waitable, const char *operation, const char *awaited) {
    TAILQ_INIT(&waitable->waiting);
    waitable->operation = operation;
    waitable->waits_for = g_strdup_printf("%s '%s'", awaited, waitable->resource.id.name);
}

void waitable_finalize(Resource *resource) {
    g_free(((Waitable *)resource)->waits_for);
}

bool waitable_is_next(const Waitable *waitable, const Call *call) {
    return TAILQ_EMPTY(&waitable->waiting) || TAILQ_FIRST(&waitable->waiting) == call;
}

static int cancelled(const Waitable *waitable, Call *call) {
    return status_set(call->status, STATUS_CANCELLED, "%s operation was cancelled", waitable->operation);
}

static int try_once(Waitable *waitable, Call *call) {
    Attempt *attempt = (Attempt *)call->context;
    return waitable->evicted || call_abandoned(call) ? cancelled(waitable, call) : attempt(waitable, call);
}

static void finish(Waitable *waitable, Call *call, int result) {
    TAILQ_REMOVE(&waitable->waiting, call, link);
    call->link.tqe_prev = NULL;
    call_finish(call, result);
}

void waitable_retry(Waitable *waitable) {
    for (Call *call = TAILQ_FIRST(&waitable->waiting); call;) {
        int result = try_once(waitable, call);
        if (result != CALL_PARKED)
            finish(waitable, call, result);
        call = result == CALL_PARKED ? TAILQ_NEXT(call, link) : TAILQ_FIRST(&waitable->waiting);
    }
}

static void withdraw(Call *call) {
    Waitable *waitable = call->parked_on;
    RESOURCE_LOCKED(&waitable->resource);
    if (!call->link.tqe_prev)
        return;
    finish(waitable, call, cancelled(waitable, call));
    waitable_retry(waitable);
}

int waitable_attempt(Waitable *waitable, Call *call, Attempt *attempt) {
    call->context = (void *)attempt;
    int result = try_once(waitable, call);
    if (result == CALL_PARKED) {
        call_park(call, waitable, waitable->waits_for, withdraw);
        TAILQ_INSERT_TAIL(&waitable->waiting, call, link);
    } else {
        waitable_retry(waitable);
    }
    return result;
}

void waitable_evict(Waitable *waitable) {
    waitable->evicted = true;
    waitable_retry(waitable);
}
