#include "kernels/state/queue.h"

#include <stdio.h>

#include "common/memory.h"

typedef struct QueueElement {
    STAILQ_ENTRY(QueueElement) link;
    Tensor *components[];
} QueueElement;

#define WRITE_LOCKED(queue) \
    G_GNUC_UNUSED g_autoptr(GRWLockWriterLocker) locker = g_rw_lock_writer_locker_new(&(queue)->resource.lock)

static const QueueRequest *request_of(const Call *call) {
    return call->kernel->op->variant;
}

static size_t element_size(const Queue *queue) {
    return sizeof(QueueElement) + queue->spec.n_components * sizeof(Tensor *);
}

static void element_free(Queue *queue, QueueElement *element) {
    for (int i = 0; i < queue->spec.n_components && element->components[i]; i++) {
        queue->bytes -= (int64_t)tensor_bytes(element->components[i]);
        tensor_unref(element->components[i]);
    }
    memory_free(element, element_size(queue));
}

static void drop_first(Queue *queue) {
    QueueElement *element = STAILQ_FIRST(&queue->elements);
    STAILQ_REMOVE_HEAD(&queue->elements, link);
    queue->size--;
    element_free(queue, element);
}

static int64_t wanted(const Call *dequeue) {
    return request_of(dequeue)->batched ? tensor_index(dequeue->in[1], 0) : 1;
}

/* Elements that the first blocked dequeue will take, which no longer count against the capacity. */
static int64_t promised(const Queue *queue) {
    const Call *first = TAILQ_FIRST(&queue->dequeuers);
    return first && !call_abandoned(first) ? MIN(wanted(first), queue->size) : 0;
}

static int push(Queue *queue, Call *call) {
    QueueElement *element = memory_alloc(element_size(queue), call->status);
    if (!element)
        return -1;
    for (int i = 0; i < queue->spec.n_components; i++) {
        Tensor *source = call->in[i + 1];
        if (request_of(call)->batched) {
            Shape shape = {0};
            shape_extend(&shape, &source->shape, 1, source->shape.rank, call->status);
            size_t offset = tensor_bytes(source) / source->shape.dims[0] * call->progress;
            element->components[i] = tensor_view(source, source->dtype, &shape, offset, call->status);
        } else {
            element->components[i] = tensor_ref(source);
        }
        if (!element->components[i]) {
            element_free(queue, element);
            return -1;
        }
        queue->bytes += (int64_t)tensor_bytes(element->components[i]);
    }
    STAILQ_INSERT_TAIL(&queue->elements, element, link);
    queue->size++;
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

static int output_batch(Queue *queue, Call *call, int64_t count) {
    for (int i = 0; i < call->n_out; i++) {
        Shape shape = *SHAPE(count);
        TRY(shape_extend(&shape, &queue->spec.shapes[i], 0, queue->spec.shapes[i].rank, call->status));
        if (!call_output(call, i, &shape))
            return -1;
        const QueueElement *element = STAILQ_FIRST(&queue->elements);
        for (int64_t row = 0; row < count; row++, element = STAILQ_NEXT(element, link)) {
            size_t bytes = tensor_bytes(element->components[i]);
            memcpy((char *)call->out[i]->data + row * bytes, element->components[i]->data, bytes);
        }
        tensor_own_elements(call->out[i]);
    }
    return 0;
}

static int try_dequeue(Queue *queue, Call *call) {
    if (call_abandoned(call))
        return cancelled(call, "Dequeue");
    int64_t count = wanted(call);
    if (queue->size < count) {
        if (!queue->closed || !TAILQ_EMPTY(&queue->enqueuers))
            return CALL_PARKED;
        if (queue->size == 0 || !request_of(call)->accepts_fewer)
            return status_set(call->status, STATUS_OUT_OF_RANGE,
                              "FIFOQueue '%s' is closed and has insufficient elements (requested %" PRId64
                              ", current size %" PRId64 ")",
                              queue->resource.id.name, count, queue->size);
        count = queue->size;
    }
    if (request_of(call)->batched)
        TRY(output_batch(queue, call, count));
    else
        for (int i = 0; i < call->n_out; i++)
            call_forward(call, i, STAILQ_FIRST(&queue->elements)->components[i]);
    while (count-- > 0)
        drop_first(queue);
    return 0;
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

static void serve(Queue *queue) {
    while (serve_first(queue, &queue->dequeuers, try_dequeue) || serve_first(queue, &queue->enqueuers, try_enqueue))
        ;
}

static void withdraw(Call *call, CallList *list, const char *operation) {
    Queue *queue = call->parked_on;
    WRITE_LOCKED(queue);
    if (!call->link.tqe_prev)
        return;
    finish(list, call, cancelled(call, operation));
    serve(queue);
}

static void cancel_enqueue(Call *call) {
    withdraw(call, &((Queue *)call->parked_on)->enqueuers, "Enqueue");
}

static void cancel_dequeue(Call *call) {
    withdraw(call, &((Queue *)call->parked_on)->dequeuers, "Dequeue");
}

static int closed_to_enqueues(const Queue *queue, Call *call) {
    return status_set(call->status, STATUS_CANCELLED, "FIFOQueue '%s' is closed.", queue->resource.id.name);
}

int queue_enqueue(Queue *queue, Call *call) {
    WRITE_LOCKED(queue);
    if (queue->closed)
        return closed_to_enqueues(queue, call);
    int result = TAILQ_EMPTY(&queue->enqueuers) ? try_enqueue(queue, call) : CALL_PARKED;
    if (result == CALL_PARKED) {
        call_park(call, queue, queue->waits_for_room, cancel_enqueue);
        TAILQ_INSERT_TAIL(&queue->enqueuers, call, link);
    }
    serve(queue);
    return result;
}

int queue_dequeue(Queue *queue, Call *call) {
    WRITE_LOCKED(queue);
    int result = TAILQ_EMPTY(&queue->dequeuers) || wanted(call) == 0 ? try_dequeue(queue, call) : CALL_PARKED;
    if (result == CALL_PARKED) {
        call_park(call, queue, queue->waits_for_elements, cancel_dequeue);
        TAILQ_INSERT_TAIL(&queue->dequeuers, call, link);
    }
    serve(queue);
    return result;
}

static void close_locked(Queue *queue, bool cancel_enqueues) {
    queue->closed = true;
    for (Call *call; cancel_enqueues && (call = TAILQ_FIRST(&queue->enqueuers));)
        finish(&queue->enqueuers, call, cancelled(call, "Enqueue"));
    serve(queue);
}

void queue_close(Queue *queue, bool cancel_enqueues) {
    WRITE_LOCKED(queue);
    close_locked(queue, cancel_enqueues);
}

int64_t queue_size(Queue *queue) {
    WRITE_LOCKED(queue);
    return queue->size - promised(queue);
}

void queue_setup(Queue *queue, const QueueSpec *spec) {
    queue->spec = *spec;
    queue->spec.types = g_memdup2(spec->types, spec->n_components * sizeof(DType));
    queue->spec.shapes = g_memdup2(spec->shapes, spec->n_components * sizeof(Shape));
    STAILQ_INIT(&queue->elements);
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
        drop_first(queue);
    /* Not OUT_OF_RANGE, which a training loop takes for the end of its input. */
    for (Call *call; (call = TAILQ_FIRST(&queue->dequeuers));)
        finish(&queue->dequeuers, call, cancelled(call, "Dequeue"));
    close_locked(queue, true);
}

static void queue_finalize(Resource *resource) {
    Queue *queue = (Queue *)resource;
    queue_spec_clear(&queue->spec);
    g_free(queue->waits_for_room);
    g_free(queue->waits_for_elements);
}

static void queue_describe(Resource *resource, ResourceInfo *info) {
    const Queue *queue = (Queue *)resource;
    if (queue->spec.n_components == 1) {
        info->dtype = queue->spec.types[0];
        info->shape = queue->spec.shapes ? queue->spec.shapes[0] : (Shape){SHAPE_UNKNOWN};
    }
    info->bytes = queue->bytes;
    snprintf(info->state, sizeof info->state, "%" PRId64 " elements%s", queue->size, queue->closed ? ", closed" : "");
}

const ResourceKind queue_kind = {"queue", sizeof(Queue), queue_clear, queue_finalize, queue_describe};
