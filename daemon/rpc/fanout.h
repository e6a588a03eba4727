/* One call to each of several peers, with one outcome. */
#pragma once

#include "daemon/rpc/peer.h"

/* An Object. */
typedef struct Fanout Fanout;

typedef struct FanoutOptions {
    void *owner; /* An Object, which is kept alive until all calls have ended. */
    /* Runs once, on any thread, with the first error if there was one. */
    void (*done)(void *owner, Fanout *fanout, const Status *status);
    /* Optional. Finds an error that a response carries in its body. */
    int (*check)(const void *response, Status *status);
    /* Let the other calls end before reporting an error, instead of cancelling them. */
    bool patient;
} FanoutOptions;

Fanout *fanout_new(const FanoutOptions *options);
void fanout_add(Fanout *fanout, Peer *peer, const PeerRequest *request);
/* With no calls to make, `done` runs at once. */
void fanout_start(Fanout *fanout);
void fanout_cancel(Fanout *fanout);
/* In the order of adding. For `done` to use after success; it lives as long as the fanout. */
void *fanout_response(const Fanout *fanout, size_t index);
