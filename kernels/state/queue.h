/* A bounded queue of tuples of tensors. Blocked calls are served in the order they came.
 *
 * A dequeue takes all that it asked for at once or nothing, so a cancelled one loses no element. To let it ask for more
 * than the capacity, the queue accepts that many extra elements while it waits. */
#pragma once

#include "kernels/random/stream.h"
#include "kernels/resource.h"

/* The last two give out the lowest first component first, and keep their elements as a heap. */
typedef enum QueueStyle { QUEUE_FIFO, QUEUE_PADDING, QUEUE_SHUFFLE, QUEUE_PRIORITY, QUEUE_BARRIER } QueueStyle;

typedef struct QueueSpec {
    QueueStyle style;
    int64_t capacity; /* Negative for no limit. */
    int n_components;
    DType *types;
    Shape *shapes; /* NULL if elements may have any shape. Partly known in a padding queue. */
    /* For shuffling. */
    int64_t min_after_dequeue, seed, seed2;
    Stream stream;
} QueueSpec;

typedef TAILQ_HEAD(CallList, Call) CallList;

typedef struct Queue {
    Resource resource;
    QueueSpec spec;
    bool closed;
    Tensor **ring; /* `room` elements, a power of two, of n_components tensors each. */
    int64_t room, first, size, bytes;
    uint64_t draws;
    CallList enqueuers, dequeuers;
    char *waits_for_room, *waits_for_elements;
} Queue;

/* What an op asks for. */
typedef struct QueueRequest {
    bool batched;       /* The tensors have a leading dimension that counts elements. */
    bool accepts_fewer; /* From a closed queue. */
} QueueRequest;

extern const ResourceKind queue_kind;

static inline Tensor **queue_element(const Queue *queue, int64_t position) {
    return queue->ring + ((queue->first + position) & (queue->room - 1)) * queue->spec.n_components;
}

/* Such a queue chooses the elements that leave, and moves them to its end. */
static inline bool queue_chooses(const Queue *queue) {
    return queue->spec.style >= QUEUE_SHUFFLE;
}

/* The element that leaves after `skipped` others. */
static inline Tensor **queue_next(const Queue *queue, int64_t skipped) {
    return queue_element(queue, queue_chooses(queue) ? queue->size - 1 - skipped : skipped);
}

/* Makes the `count` elements that leave next those of queue_next(). */
void queue_choose(Queue *queue, int64_t count);
/* Takes the element at `position` into the heap of those before it, if the queue has one. */
void queue_order(const Queue *queue, int64_t position);

/* Stacks one component of the next `count` elements into the output of that number. */
int queue_output_batch(const Queue *queue, Call *call, int component, int64_t count);

void queue_setup(Queue *queue, const QueueSpec *spec);
void queue_spec_clear(QueueSpec *spec);

void queue_describe(Resource *resource, ResourceInfo *info);

/* The rest need the resource's lock. These two take the call of an op whose inputs have been checked, and may return
 * CALL_PARKED. `request` must outlive the call. */
int queue_enqueue(Queue *queue, Call *call, const QueueRequest *request);
int queue_dequeue(Queue *queue, Call *call, const QueueRequest *request, int64_t count);
/* Takes new references to the components, whatever the capacity. Blocked calls notice at the next queue_serve(). */
int queue_add(Queue *queue, Tensor *const *components, Status *status);
void queue_serve(Queue *queue);
void queue_close(Queue *queue, bool cancel_enqueues);
int64_t queue_size(const Queue *queue);
