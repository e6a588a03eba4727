/* A bounded first-in, first-out queue of tuples of tensors. Blocked calls are served in the order they came.
 *
 * A dequeue takes all that it asked for at once or nothing, so a cancelled one loses no element. To let it ask for more
 * than the capacity, the queue accepts that many extra elements while it waits. */
#pragma once

#include "kernels/resource.h"

typedef struct QueueSpec {
    int64_t capacity; /* Negative for no limit. */
    int n_components;
    DType *types;
    Shape *shapes; /* NULL if elements may have any shape. */
} QueueSpec;

typedef TAILQ_HEAD(CallList, Call) CallList;

typedef struct Queue {
    Resource resource;
    QueueSpec spec;
    bool closed;
    STAILQ_HEAD(, QueueElement) elements;
    int64_t size, bytes;
    CallList enqueuers, dequeuers;
    char *waits_for_room, *waits_for_elements;
} Queue;

/* What an op asks for. It is the `variant` of the op's row. */
typedef struct QueueRequest {
    bool batched;       /* The tensors have a leading dimension that counts elements. */
    bool accepts_fewer; /* From a closed queue. */
} QueueRequest;

extern const ResourceKind queue_kind;

void queue_setup(Queue *queue, const QueueSpec *spec);
void queue_spec_clear(QueueSpec *spec);

/* These take the call of an enqueue or dequeue op whose inputs have been checked. They may return CALL_PARKED. */
int queue_enqueue(Queue *queue, Call *call);
int queue_dequeue(Queue *queue, Call *call);
void queue_close(Queue *queue, bool cancel_enqueues);
int64_t queue_size(Queue *queue);
