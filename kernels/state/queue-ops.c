#include "kernels/collections/join.h"
#include "kernels/state/handle-ref.h"
#include "kernels/state/queue-node.h"

/* The `variant` of a row. */
typedef struct Action {
    int (*run)(Queue *queue, Call *call, const QueueRequest *request);
    QueueRequest request;
} Action;

static int create_cpu(Call *call) {
    return queue_node_output(call, &queue_kind, queue_node_setup);
}

static int check_component(const Queue *queue, Call *call, const QueueRequest *request, int index) {
    const Shape *shape = &call->in[index + 1]->shape;
    Shape expected = {0};
    if (request->batched) {
        if (shape->rank == 0)
            return call_invalid(call, "Component %d of a batch cannot be a scalar", index);
        expected = *SHAPE(call->in[1]->shape.dims[0]);
    }
    if (queue->spec.shapes)
        TRY(shape_extend(&expected, &queue->spec.shapes[index], 0, queue->spec.shapes[index].rank, call->status));
    else if (index > 0 || queue->spec.style != QUEUE_PRIORITY)
        TRY(shape_extend(&expected, shape, expected.rank, shape->rank, call->status));
    return queue_check_shape(call, index, &expected, shape);
}

static int enqueue(Queue *queue, Call *call, const QueueRequest *request) {
    TRY(queue_check_types(queue, call, call->kernel->input_types + 1, call->n_in - 1));
    for (int i = 0; i < queue->spec.n_components; i++)
        TRY(check_component(queue, call, request, i));
    return queue_enqueue(queue, call, request);
}

static int dequeue(Queue *queue, Call *call, const QueueRequest *request) {
    int64_t count = queue_check_dequeue(queue, call, request);
    return count < 0 ? -1 : queue_dequeue(queue, call, request, count);
}

static int shut(Queue *queue, Call *call, const QueueRequest *request) {
    queue_close(queue, *(bool *)call->state);
    return 0;
}

static int size(Queue *queue, Call *call, const QueueRequest *request) {
    return call_output_count(call, queue_size(queue));
}

static int is_closed(Queue *queue, Call *call, const QueueRequest *request) {
    if (!call_output(call, 0, SHAPE()))
        return -1;
    *(bool *)call->out[0]->data = queue->closed;
    return 0;
}

static int action_cpu(Call *call) {
    const Action *action = call->kernel->op->variant;
    _unref_ Queue *queue = call_handled_resource(call, &queue_kind);
    if (!queue)
        return -1;
    RESOURCE_LOCKED(&queue->resource);
    return action->run(queue, call, &action->request);
}

#define CREATE(style, attrs) QUEUE_NODE(style, attrs), .cpu = create_cpu
#define ACTION(extra_flags, ...) \
    .flags = OP_STATEFUL | (extra_flags), .variant = &(const Action){__VA_ARGS__}, .cpu = action_cpu
#define BLOCKING(...) "timeout_ms: int = -1", ACTION(OP_BLOCKS, __VA_ARGS__)
#define SHUFFLING "min_after_dequeue: int = 0; seed: int = 0; seed2: int = 0;"
#define TAKES ", components: Tcomponents[] ->"
#define GIVES " -> components: component_types[]"

/* clang-format off */
#define QUEUE_ROWS(version, handle) \
    {"FIFOQueue" version, "-> " handle, CREATE(QUEUE_FIFO, QUEUE_COMPONENTS)}, \
    {"PaddingFIFOQueue" version, "-> " handle, CREATE(QUEUE_PADDING, QUEUE_COMPONENTS)}, \
    {"RandomShuffleQueue" version, "-> " handle, CREATE(QUEUE_SHUFFLE, QUEUE_COMPONENTS SHUFFLING)}, \
    {"PriorityQueue" version, "-> " handle, \
     CREATE(QUEUE_PRIORITY, "component_types: list(type) = []; shapes: list(shape);")}, \
    {"QueueEnqueue" version, handle TAKES, BLOCKING(enqueue)}, \
    {"QueueEnqueueMany" version, handle TAKES, BLOCKING(enqueue, {.batched = true})}, \
    {"QueueDequeue" version, handle GIVES, BLOCKING(dequeue)}, \
    {"QueueDequeueMany" version, handle ", n: int32" GIVES, BLOCKING(dequeue, {.batched = true})}, \
    {"QueueDequeueUpTo" version, handle ", n: int32" GIVES, BLOCKING(dequeue, {true, .accepts_fewer = true})}, \
    {"QueueClose" version, handle " ->", QUEUE_CLOSE, ACTION(0, shut)}, \
    {"QueueSize" version, handle " -> size: int32", ACTION(0, size)}, \
    {"QueueIsClosed" version, handle " -> is_closed: bool", ACTION(0, is_closed)}
/* clang-format on */

OP_TABLE(QUEUE_ROWS("", "handle: ref string"), QUEUE_ROWS("V2", "handle: resource"));
