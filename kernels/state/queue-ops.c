#include "kernels/state/queue.h"

#define QUEUE_MAX_COMPONENTS 4096

typedef struct QueueNode {
    Tensor *handle;
    QueueSpec spec;
} QueueNode;

static int read_shuffling(const OpNode *node, QueueSpec *spec, Status *status) {
    spec->min_after_dequeue = attr_int(node, "min_after_dequeue");
    if (spec->min_after_dequeue < 0 || (spec->capacity >= 0 && spec->min_after_dequeue >= spec->capacity))
        return status_invalid(status, "min_after_dequeue is %" PRId64 ", but must be >= 0 and less than the capacity",
                              spec->min_after_dequeue);
    spec->seed = attr_int(node, "seed");
    spec->seed2 = attr_int(node, "seed2");
    Generator generator = {0};
    TRY(generator_init(node, &generator, status));
    spec->stream = generator.start;
    return 0;
}

static int read_spec(const OpNode *node, QueueSpec *spec, Status *status) {
    const AttrList *types = attr_list(node, "component_types"), *shapes = attr_list(node, "shapes");
    if (types->n_type == 0 || types->n_type > QUEUE_MAX_COMPONENTS)
        return status_invalid(status, "A queue needs 1 to %d component types", QUEUE_MAX_COMPONENTS);
    spec->style = *(const QueueStyle *)node->op->variant;
    if ((shapes->n_shape > 0 || spec->style == QUEUE_PADDING) && shapes->n_shape != types->n_type)
        return status_invalid(status, "The queue has %zu types but %zu shapes", types->n_type, shapes->n_shape);
    spec->capacity = MAX(attr_int(node, "capacity"), -1);
    spec->n_components = (int)types->n_type;
    spec->types = g_memdup2(types->type, types->n_type * sizeof(DType));
    spec->shapes = g_new(Shape, shapes->n_shape);
    for (size_t i = 0; i < shapes->n_shape; i++) {
        TRY(shape_from_proto(shapes->shape[i], &spec->shapes[i], status));
        if (spec->shapes[i].rank == SHAPE_UNKNOWN)
            return status_invalid(status, "The shape of component %zu has an unknown rank", i);
        if (spec->style != QUEUE_PADDING)
            TRY(shape_count(&spec->shapes[i], status));
    }
    return spec->style == QUEUE_SHUFFLE ? read_shuffling(node, spec, status) : 0;
}

static int create_init(const OpNode *node, void *state, Status *status) {
    QueueNode *queue = state;
    TRY(read_spec(node, &queue->spec, status));
    return (queue->handle = handle_tensor_for_node(node, true, status)) ? 0 : -1;
}

static void create_destroy(void *state) {
    QueueNode *queue = state;
    tensor_unref(queue->handle);
    queue_spec_clear(&queue->spec);
}

static int setup(Resource *resource, Call *call) {
    queue_setup((Queue *)resource, &((QueueNode *)call->state)->spec);
    return 0;
}

static bool has_types(const QueueSpec *spec, const DType *types, int count) {
    return count == spec->n_components && memcmp(types, spec->types, count * sizeof(DType)) == 0;
}

static const char *difference(const QueueSpec *a, const QueueSpec *b) {
    if (a->style != b->style)
        return "kind";
    if (a->min_after_dequeue != b->min_after_dequeue)
        return "min_after_dequeue";
    if ((b->seed || b->seed2) && (a->seed != b->seed || a->seed2 != b->seed2))
        return "random seeds";
    if (a->capacity != b->capacity)
        return "capacity";
    if (!has_types(a, b->types, b->n_components))
        return "component types";
    if (!a->shapes != !b->shapes)
        return "component shapes";
    for (int i = 0; a->shapes && i < a->n_components; i++)
        if (!shape_equal(&a->shapes[i], &b->shapes[i]))
            return "component shapes";
    return NULL;
}

static int create_cpu(Call *call) {
    const QueueNode *node = call->state;
    _unref_ Queue *queue = handle_resolve(tensor_object(node->handle, 0), &queue_kind, setup, call);
    if (!queue)
        return -1;
    const char *differs = difference(&queue->spec, &node->spec);
    if (differs)
        return call_invalid(call, "Shared queue '%s' already exists and differs in its %s", queue->resource.id.name,
                            differs);
    return call_forward(call, 0, node->handle);
}

static int check_types(Call *call, const Queue *queue, const DType *types, int count) {
    if (has_types(&queue->spec, types, count))
        return 0;
    return call_invalid(call, "The op's %d component types are not the %d of queue '%s'", count,
                        queue->spec.n_components, queue->resource.id.name);
}

static int check_component(Call *call, const Queue *queue, int index) {
    const QueueRequest *request = call->kernel->op->variant;
    const Shape *shape = &call->in[index + 1]->shape;
    Shape expected = {0};
    if (request->batched) {
        if (shape->rank == 0)
            return call_invalid(call, "Component %d of a batch cannot be a scalar", index);
        expected = *SHAPE(call->in[1]->shape.dims[0]);
    }
    if (queue->spec.shapes)
        TRY(shape_extend(&expected, &queue->spec.shapes[index], 0, queue->spec.shapes[index].rank, call->status));
    else
        TRY(shape_extend(&expected, shape, expected.rank, shape->rank, call->status));
    if (!shape_compatible(shape, &expected))
        return call_invalid(call, "Shape mismatch in tuple component %d. Expected %s, got %s", index,
                            SHAPE_TEXT(&expected), SHAPE_TEXT(shape));
    return 0;
}

static int enqueue_cpu(Call *call) {
    _unref_ Queue *queue = call_resource(call, 0, &queue_kind, NULL);
    if (!queue)
        return -1;
    TRY(check_types(call, queue, call->kernel->input_types + 1, call->n_in - 1));
    for (int i = 0; i < queue->spec.n_components; i++)
        TRY(check_component(call, queue, i));
    return queue_enqueue(queue, call);
}

static int dequeue_cpu(Call *call) {
    _unref_ Queue *queue = call_resource(call, 0, &queue_kind, NULL);
    if (!queue)
        return -1;
    TRY(check_types(call, queue, call->kernel->output_types, call->n_out));
    if (((const QueueRequest *)call->kernel->op->variant)->batched) {
        TRY(tensor_check_rank(call->in[1], 0, "n", call->status));
        if (tensor_index(call->in[1], 0) < 0)
            return call_invalid(call, "Cannot dequeue %" PRId64 " < 0 elements", tensor_index(call->in[1], 0));
        if (!queue->spec.shapes)
            return call_invalid(call, "Dequeuing many elements requires the components to have specified shapes");
    }
    return queue_dequeue(queue, call);
}

static int close_init(const OpNode *node, void *state, Status *status) {
    *(bool *)state = attr_bool(node, "cancel_pending_enqueues");
    return 0;
}

static int close_cpu(Call *call) {
    _unref_ Queue *queue = call_resource(call, 0, &queue_kind, NULL);
    if (!queue)
        return -1;
    queue_close(queue, *(bool *)call->state);
    return 0;
}

static int size_cpu(Call *call) {
    _unref_ Queue *queue = call_resource(call, 0, &queue_kind, NULL);
    if (!queue || !call_output(call, 0, SHAPE()))
        return -1;
    tensor_set_index(call->out[0], 0, queue_size(queue));
    return 0;
}

static int is_closed_cpu(Call *call) {
    _unref_ Queue *queue = call_resource(call, 0, &queue_kind, NULL);
    if (!queue || !call_output(call, 0, SHAPE()))
        return -1;
    g_rw_lock_reader_lock(&queue->resource.lock);
    *(bool *)call->out[0]->data = queue->closed;
    g_rw_lock_reader_unlock(&queue->resource.lock);
    return 0;
}

static const QueueRequest one = {0}, many = {.batched = true}, up_to = {.batched = true, .accepts_fewer = true};

static const QueueStyle fifo = QUEUE_FIFO, padding = QUEUE_PADDING, shuffle = QUEUE_SHUFFLE;

#define CREATE(style, attrs) \
    "-> handle: resource", \
        "component_types: list(type); shapes: list(shape) = []; capacity: int = -1; container: string = '';" \
        "shared_name: string = '';" attrs, \
        .flags = OP_STATEFUL, .variant = &(style), OP_STATE(QueueNode, create_init), .destroy = create_destroy, \
        .cpu = create_cpu
#define BLOCKING(request) "timeout_ms: int = -1", .flags = OP_STATEFUL | OP_BLOCKS, .variant = &(request)

OP_TABLE({"FIFOQueueV2", CREATE(fifo, "")}, {"PaddingFIFOQueueV2", CREATE(padding, "")},
         {"RandomShuffleQueueV2", CREATE(shuffle, "min_after_dequeue: int = 0; seed: int = 0; seed2: int = 0")},
         {"QueueEnqueueV2", "handle: resource, components: Tcomponents[] ->", BLOCKING(one), .cpu = enqueue_cpu},
         {"QueueEnqueueManyV2", "handle: resource, components: Tcomponents[] ->", BLOCKING(many), .cpu = enqueue_cpu},
         {"QueueDequeueV2", "handle: resource -> components: component_types[]", BLOCKING(one), .cpu = dequeue_cpu},
         {"QueueDequeueManyV2", "handle: resource, n: int32 -> components: component_types[]", BLOCKING(many),
          .cpu = dequeue_cpu},
         {"QueueDequeueUpToV2", "handle: resource, n: int32 -> components: component_types[]", BLOCKING(up_to),
          .cpu = dequeue_cpu},
         {"QueueCloseV2", "handle: resource ->", "cancel_pending_enqueues: bool = false", .flags = OP_STATEFUL,
          OP_STATE(bool, close_init), .cpu = close_cpu},
         {"QueueSizeV2", "handle: resource -> size: int32", .flags = OP_STATEFUL, .cpu = size_cpu},
         {"QueueIsClosedV2", "handle: resource -> is_closed: bool", .flags = OP_STATEFUL, .cpu = is_closed_cpu});
