#include "kernels/state/queue.h"

#include <stdio.h>

#include "common/memory.h"

static const char *const style_names[] = {
    [QUEUE_FIFO] = "FIFOQueue",         [QUEUE_PADDING] = "PaddingFIFOQueue", [QUEUE_SHUFFLE] = "RandomShuffleQueue",
    [QUEUE_PRIORITY] = "PriorityQueue", [QUEUE_BARRIER] = "Barrier",
};

static const QueueRequest *request_of(const Call *call) {
    return call->context;
}

static size_t element_size(const Queue *queue) {
    return queue->spec.n_components * sizeof(Tensor *);
}

static void element_clear(Queue *queue, Tensor **element) {
    for (int i = 0; i < queue->spec.n_components && element[i]; i++) {
        queue->bytes -= (int64_t)tensor_bytes(element[i]);
        tensor_unref(element[i]);
    }
}

static void drop_next(Queue *queue) {
    element_clear(queue, queue_next(queue, 0));
    queue->first += !queue_chooses(queue);
    queue->size--;
}

static void free_ring(Queue *queue) {
    if (queue->ring)
        memory_free(g_steal_pointer(&queue->ring), queue->room * element_size(queue));
    queue->room = queue->first = 0;
}

static int grow(Queue *queue, Status *status) {
    int64_t room = MAX(2 * queue->room, 8);
    Tensor **ring = memory_alloc(room * element_size(queue), status);
    if (!ring)
        return -1;
    for (int64_t i = 0; i < queue->size; i++)
        memcpy(ring + i * queue->spec.n_components, queue_element(queue, i), element_size(queue));
    free_ring(queue);
    queue->ring = ring;
    queue->room = room;
    return 0;
}

static int64_t available(const Queue *queue) {
    return queue->closed ? queue->size : MAX(queue->size - queue->spec.min_after_dequeue, 0);
}

static int64_t wanted(const Call *dequeue) {
    return dequeue->progress;
}

/* Elements that the first blocked dequeue will take, which no longer count against the capacity. */
static int64_t promised(const Queue *queue) {
    const Call *first = TAILQ_FIRST(&queue->dequeuers);
    return first && !call_abandoned(first) ? MIN(wanted(first), available(queue)) : 0;
}

static int push(Queue *queue, Call *call) {
    if (queue->size == queue->room)
        TRY(grow(queue, call->status));
    Tensor **element = queue_element(queue, queue->size);
    for (int i = 0; i < queue->spec.n_components; i++) {
        Tensor *source = call->in[i + 1];
        if (request_of(call)->batched) {
            Shape shape = {0};
            shape_extend(&shape, &source->shape, 1, source->shape.rank, call->status);
            size_t offset = tensor_bytes(source) / source->shape.dims[0] * call->progress;
            element[i] = tensor_view(source, source->dtype, &shape, offset, call->status);
        } else {
            element[i] = tensor_ref(source);
        }
        if (!element[i]) {
            element_clear(queue, element);
            return -1;
        }
        queue->bytes += (int64_t)tensor_bytes(element[i]);
    }
    queue_order(queue, queue->size++);
    return 0;
}

int queue_add(Queue *queue, Tensor *const *components, Status *status) {
    if (queue->size == queue->room)
        TRY(grow(queue, status));
    for (int i = 0; i < queue->spec.n_components; i++) {
        queue_element(queue, queue->size)[i] = tensor_ref(components[i]);
        queue->bytes += (int64_t)tensor_bytes(components[i]);
    }
    queue_order(queue, queue->size++);
    return 0;
}

static int cancelled(Call *call, const char *operation) {
    return status_set(call->status, STATUS_CANCELLED, "%s operation was cancelled", operation);
}

static int try_enqueue(Queue *queue, Call *call) {
    if (call_abandoned(call))
        return cancelled(call, "Enqueue");
    for (int64_t count = request_of(call)->batched ? call->in[1]->shape.dims[0] : 1; call->progress < count;
         call->progress++) {
        if (queue->spec.capacity >= 0 && queue->size - promised(queue) >= queue->spec.capacity)
            return CALL_PARKED;
        TRY(push(queue, call));
    }
    return 0;
}

static int try_dequeue(Queue *queue, Call *call) {
    if (call_abandoned(call))
        return cancelled(call, "Dequeue");
    int64_t count = wanted(call);
    if (available(queue) < count) {
        if (!queue->closed || !TAILQ_EMPTY(&queue->enqueuers))
            return CALL_PARKED;
        if (queue->size == 0 || !request_of(call)->accepts_fewer)
            return status_set(call->status, STATUS_OUT_OF_RANGE,
                              "%s '%s' is closed and has insufficient elements (requested %" PRId64
                              ", current size %" PRId64 ")",
                              style_names[queue->spec.style], queue->resource.id.name, count, queue->size);
        count = queue->size;
    }
    queue_choose(queue, count);
    int result = 0;
    for (int i = 0; i < call->n_out && result == 0; i++)
        result = request_of(call)->batched ? queue_output_batch(queue, call, i, count)
                                           : call_forward(call, i, queue_next(queue, 0)[i]);
    for (; count > 0; count--)
        if (result == 0)
            drop_next(queue);
        else
            queue_order(queue, queue->size - count);
    return result;
}

static void finish(CallList *list, Call *call, int result) {
    TAILQ_REMOVE(list, call, link);
    call->link.tqe_prev = NULL;
    call_finish(call, result);
}

static bool serve_first(Queue *queue, CallList *list, int (*attempt)(Queue *queue, Call *call)) {
    Call *call = TAILQ_FIRST(list);
    if (!call)
        return false;
    int64_t size = queue->size;
    int result = attempt(queue, call);
    if (result != CALL_PARKED)
        finish(list, call, result);
    return result != CALL_PARKED || queue->size != size;
}

void queue_serve(Queue *queue) {
    while (serve_first(queue, &queue->dequeuers, try_dequeue) || serve_first(queue, &queue->enqueuers, try_enqueue))
        ;
}

static void withdraw(Call *call, CallList *list, const char *operation) {
    Queue *queue = call->parked_on;
    RESOURCE_LOCKED(&queue->resource);
    if (!call->link.tqe_prev)
        return;
    finish(list, call, cancelled(call, operation));
    queue_serve(queue);
}

static void cancel_enqueue(Call *call) {
    withdraw(call, &((Queue *)call->parked_on)->enqueuers, "Enqueue");
}

static void cancel_dequeue(Call *call) {
    withdraw(call, &((Queue *)call->parked_on)->dequeuers, "Dequeue");
}

static int closed_to_enqueues(const Queue *queue, Call *call) {
    return status_set(call->status, STATUS_CANCELLED, "%s '%s' is closed.", style_names[queue->spec.style],
                      queue->resource.id.name);
}

int queue_enqueue(Queue *queue, Call *call, const QueueRequest *request) {
    call->context = (void *)request;
    if (queue->closed)
        return closed_to_enqueues(queue, call);
    TRY(memory_check(call->status));
    int result = TAILQ_EMPTY(&queue->enqueuers) ? try_enqueue(queue, call) : CALL_PARKED;
    if (result == CALL_PARKED) {
        call_park(call, queue, queue->waits_for_room, cancel_enqueue);
        TAILQ_INSERT_TAIL(&queue->enqueuers, call, link);
    }
    queue_serve(queue);
    return result;
}

int queue_dequeue(Queue *queue, Call *call, const QueueRequest *request, int64_t count) {
    call->context = (void *)request;
    call->progress = count;
    int result = TAILQ_EMPTY(&queue->dequeuers) || wanted(call) == 0 ? try_dequeue(queue, call) : CALL_PARKED;
    if (result == CALL_PARKED) {
        call_park(call, queue, queue->waits_for_elements, cancel_dequeue);
        TAILQ_INSERT_TAIL(&queue->dequeuers, call, link);
    }
    queue_serve(queue);
    return result;
}

void queue_close(Queue *queue, bool cancel_enqueues) {
    queue->closed = true;
    for (Call *call; cancel_enqueues && (call = TAILQ_FIRST(&queue->enqueuers));)
        finish(&queue->enqueuers, call, cancelled(call, "Enqueue"));
    queue_serve(queue);
}

/* In TensorFlow a blocked dequeue has taken what it could, unless the elements that come later may rank before those.
 */
int64_t queue_size(const Queue *queue) {
    return queue->size - (queue->spec.style >= QUEUE_PRIORITY ? 0 : promised(queue));
}

void queue_setup(Queue *queue, const QueueSpec *spec) {
    queue->spec = *spec;
    queue->spec.types = g_memdup2(spec->types, spec->n_components * sizeof(DType));
    queue->spec.shapes = g_memdup2(spec->shapes, spec->n_components * sizeof(Shape));
    TAILQ_INIT(&queue->enqueuers);
    TAILQ_INIT(&queue->dequeuers);
    queue->waits_for_room = g_strdup_printf("room in queue '%s'", queue->resource.id.name);
    queue->waits_for_elements = g_strdup_printf("elements in queue '%s'", queue->resource.id.name);
}

void queue_spec_clear(QueueSpec *spec) {
    g_free(spec->types);
    g_free(spec->shapes);
}

static void queue_clear(Resource *resource) {
    Queue *queue = (Queue *)resource;
    while (queue->size > 0)
        drop_next(queue);
    free_ring(queue);
    /* Not OUT_OF_RANGE, which a training loop takes for the end of its input. */
    for (Call *call; (call = TAILQ_FIRST(&queue->dequeuers));)
        finish(&queue->dequeuers, call, cancelled(call, "Dequeue"));
    queue_close(queue, true);
}

static void queue_finalize(Resource *resource) {
    Queue *queue = (Queue *)resource;
    queue_spec_clear(&queue->spec);
    g_free(queue->waits_for_room);
    g_free(queue->waits_for_elements);
}

void queue_describe(Resource *resource, ResourceInfo *info) {
    const Queue *queue = (Queue *)resource;
    if (queue->spec.n_components == 1) {
        info->dtype = queue->spec.types[0];
        info->shape = queue->spec.shapes ? queue->spec.shapes[0] : (Shape){SHAPE_UNKNOWN};
    }
    info->bytes = queue->bytes;
    snprintf(info->state, sizeof info->state, "%" PRId64 " elements%s", queue->size, queue->closed ? ", closed" : "");
}

const ResourceKind queue_kind = {"queue", sizeof(Queue), queue_clear, queue_finalize, queue_describe};
