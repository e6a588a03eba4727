/* Where the tensors of one step wait for their receivers, and receivers for their tensors. Sending never blocks. Each
 * key carries one tensor, which is NULL if it is dead. Thread-safe. */
#pragma once

#include "kernels/tensor.h"

/* An Object. */
typedef struct Rendezvous Rendezvous;

typedef struct Receiver {
    /* Runs once, on any thread and with no lock held, with a borrowed tensor or an error. */
    void (*deliver)(struct Receiver *receiver, Tensor *tensor, const Status *error);
} Receiver;

/* A tensor on its way to another task, or with `piece_size` above 0 that many bytes of it. A DT_REF tensor is only
 * announced: it stays until it is received by its key. */
typedef struct Parcel {
    char *key;
    Tensor *tensor;
    size_t piece_offset, piece_size;
} Parcel;

/* Takes whatever has been sent to one task. */
typedef struct Collector {
    const char *task;
    /* Runs once, on any thread and with no lock held, with at least one borrowed parcel or an error. */
    void (*deliver)(struct Collector *collector, const Parcel *parcels, size_t count, const Status *error);
} Collector;

Rendezvous *rendezvous_new(void);

int rendezvous_send(Rendezvous *rendezvous, const char *key, Tensor *tensor, Status *status);
/* May deliver before it returns. */
void rendezvous_receive(Rendezvous *rendezvous, const char *key, Receiver *receiver);
/* True if the receiver was still waiting, and now never will be called. */
bool rendezvous_withdraw(Rendezvous *rendezvous, const char *key, Receiver *receiver);
/* May deliver before it returns. Otherwise the collector waits for a flush, so that tensors sent together travel
 * together. */
void rendezvous_collect(Rendezvous *rendezvous, Collector *collector);
bool rendezvous_withdraw_collector(Rendezvous *rendezvous, Collector *collector);
void rendezvous_flush(Rendezvous *rendezvous);
/* Drops the waiting tensors and fails all receivers, now and later. The first error stays. */
void rendezvous_abort(Rendezvous *rendezvous, const Status *error);

bool rendezvous_is_empty(Rendezvous *rendezvous);

/* Receives several live tensors, and calls `done` once with all of them, borrowed, or with the first error. `owner` is
 * an Object, which is kept alive until then. */
typedef void (*GatherDone)(void *owner, Tensor **tensors, const Status *error);
void rendezvous_gather(Rendezvous *rendezvous, const char *const *keys, size_t count, GatherDone done, void *owner);

/* The key of a tensor without its last part, "FRAME:ITERATION". */
char *rendezvous_key_prefix(const char *send_device, uint64_t incarnation, const char *receive_device,
                            const char *name);
/* The sender's, or 0 if the key is malformed. */
uint64_t rendezvous_key_incarnation(const char *key);
