/* All the concurrency of input pipelines. A pump reads ahead from an iterator, optionally transforms several elements
 * at once, and hands them over. It has strands only while there is room in its buffer. */
#pragma once

#include "kernels/data/iterator.h"

typedef struct Pump Pump;

/* What several pumps with one consumer share. */
typedef struct Crew {
    atomic_long permits; /* How many more strands they may have. */
    GMutex lock;
    Waiters waiters;
    bool has_news;
} Crew;

/* Until one of the pumps has done something since the last wait. */
int crew_wait(Crew *crew, Status *status);

typedef struct PumpSpec {
    Iterator *input; /* Borrowed. */
    int64_t strands; /* With 0, pump_next() does all the work. */
    int64_t room;    /* How far to read ahead. AUTOTUNE grows with use, up to a size in bytes. */
    /* Strands are used only while an element costs more than handing it over. With `hopeful`, until that is known. */
    bool thrifty, hopeful;
    bool unordered;
    Crew *crew; /* Optional. */

    /* Optional, and like `next`. It takes `in`, and runs on several strands at once. */
    int (*transform)(Iterator *owner, Tensor **in, Tensor **out, Status *status);
    Iterator *owner;
} PumpSpec;

/* A request that holds no thread. */
typedef struct Taker {
    Tensor **out;
    Status *status;
    int result; /* As of iterator_next(). */
    void (*served)(struct Taker *taker);
    TAILQ_ENTRY(Taker) link;
    bool waiting;
} Taker;

Pump *pump_new(const PumpSpec *spec, Status *status);
/* From any thread: fails the takers and cancels the strands. */
void pump_abort(Pump *pump);
/* On a strand. It waits for the pump's own. */
void pump_free(Pump *pump);

/* For a single consumer on a strand, which helps with the work. As iterator_next(). */
int pump_next(Pump *pump, Tensor **out, Status *status);
/* Whether that would have to wait for a strand. */
bool pump_is_busy(Pump *pump);
/* Begins to read ahead before the first element is asked for. */
void pump_prime(Pump *pump);

/* For any number of consumers on any thread. Returns true if it has set the taker's result. Otherwise it keeps the
 * taker until that is withdrawn, or until it calls `served`, under the pump's lock. */
bool pump_request(Pump *pump, Taker *taker);
/* False if it has been served. */
bool pump_withdraw(Pump *pump, Taker *taker);

/* Waits until the input is at rest, and keeps it so. pump_resume() must follow, even after a failure. */
int pump_pause(Pump *pump, Status *status);
void pump_resume(Pump *pump);
/* Covers the buffer. The input then stays at rest until an element is asked for. */
int pump_archive(Pump *pump, Archive *archive);
