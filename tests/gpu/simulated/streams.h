/* Streams, events and graphs. A stream that is waited for does just enough. One that another stream waits for runs as
 * far ahead as it may, which shows up a missing wait in the other direction. */
#pragma once

#include "tests/gpu/simulated/simulator.h"

typedef struct Work Work;

/* The head of a struct that holds copies of all that the work needs. */
struct Work {
    const char *name;
    void (*run)(const Work *work);
    GArray *uses;
    void *owner;  /* A handle that must outlive the work, or NULL. */
    int duration; /* In the time that events measure. */
};

void *work_new(size_t size, const char *name, void (*run)(const Work *work));
/* The memory must be on the current card, both now and when the work is done. */
void work_use(Work *work, const void *address, size_t size, size_t alignment);
void work_set_owner(Work *work, void *handle);

/* Takes the work. Unless the stream is being captured, adds 1 to *count if there is one. */
void stream_add(cudaStream_t stream, Work *work, int64_t *count);
bool other_stream_is_busy(cudaStream_t stream);
void require_no_capture(const char *call);
