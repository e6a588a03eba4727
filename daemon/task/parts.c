#include "daemon/task/parts.h"

void parts_start_remote(Parts *parts, Fanout *fanout) {
    _unref_ Fanout *previous = NULL;
    {
        LOCKED(&parts->lock);
        if (parts->over)
            return;
        previous = parts->remote;
        parts->remote = object_ref(fanout);
    }
    fanout_start(fanout);
}

bool parts_finish_one(Parts *parts, const Status *status) {
    return status->code || --parts->unfinished == 0;
}

bool parts_claim_end(Parts *parts) {
    LOCKED(&parts->lock);
    return !atomic_exchange(&parts->over, true);
}
