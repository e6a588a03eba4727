#include "kernels/state/queue-node.h"

#include "kernels/collections/join.h"
#include "kernels/state/handle-ref.h"

#define QUEUE_MAX_COMPONENTS 4096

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
    /* The scalars that come before the declared components: a priority, and for a barrier also a key. */
    static const DType leading[] = {DT_INT64, DT_STRING};
    const AttrList *types = attr_list(node, "component_types"), *shapes = attr_list(node, "shapes");
    spec->style = *(const QueueStyle *)node->op->variant;
    size_t implied = spec->style == QUEUE_BARRIER ? 2 : spec->style == QUEUE_PRIORITY;
    if (implied + types->n_type == 0 || types->n_type > QUEUE_MAX_COMPONENTS)
        return status_invalid(status, "A queue needs 1 to %d component types", QUEUE_MAX_COMPONENTS);
    if ((shapes->n_shape > 0 || spec->style == QUEUE_PADDING) && shapes->n_shape != types->n_type)
        return status_invalid(status, "The queue has %zu types but %zu shapes", types->n_type, shapes->n_shape);
    spec->capacity = MAX(attr_int(node, "capacity"), -1);
    if (spec->style == QUEUE_BARRIER && spec->capacity >= 0)
        return status_invalid(status, "A barrier cannot have a capacity");
    spec->n_components = (int)(implied + types->n_type);
    spec->types = g_new(DType, spec->n_components);
    for (size_t i = 0; i < (size_t)spec->n_components; i++)
        spec->types[i] = i < implied ? leading[i] : (DType)types->type[i - implied];
    spec->shapes = shapes->n_shape == types->n_type ? g_new0(Shape, spec->n_components) : NULL;
    for (size_t i = 0; spec->shapes && i < shapes->n_shape; i++) {
        Shape *shape = &spec->shapes[implied + i];
        TRY(shape_from_proto(shapes->shape[i], shape, status));
        if (shape->rank == SHAPE_UNKNOWN && spec->style == QUEUE_BARRIER) /* Clients send this for none given. */
            shape->rank = 0;
        if (shape->rank == SHAPE_UNKNOWN)
            return status_invalid(status, "The shape of component %zu has an unknown rank", i);
        if (spec->style != QUEUE_PADDING)
            TRY(shape_count(shape, status));
    }
    return spec->style == QUEUE_SHUFFLE ? read_shuffling(node, spec, status) : 0;
}

int queue_node_init(const OpNode *node, void *state, Status *status) {
    QueueNode *queue = state;
    TRY(read_spec(node, &queue->spec, status));
    return (queue->handle = handle_tensor_for_node(node, true, status)) ? 0 : -1;
}

void queue_node_destroy(void *state) {
    QueueNode *queue = state;
    tensor_unref(queue->handle);
    queue_spec_clear(&queue->spec);
}

int queue_node_setup(Resource *resource, Call *call) {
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

int queue_node_output(Call *call, const ResourceKind *kind, ResourceSetup setup) {
    const QueueNode *node = call->state;
    _unref_ Queue *queue = handle_resolve(tensor_object(node->handle, 0), kind, setup, call);
    if (!queue)
        return -1;
    const char *differs = difference(&queue->spec, &node->spec);
    if (differs)
        return call_invalid(call, "Shared %s '%s' already exists and differs in its %s", kind->name,
                            queue->resource.id.name, differs);
    return call_output_handle(call, node->handle);
}

int queue_check_types(const Queue *queue, Call *call, const DType *types, int count) {
    if (has_types(&queue->spec, types, count))
        return 0;
    return call_invalid(call, "The op's %d component types are not the %d of queue '%s'", count,
                        queue->spec.n_components, queue->resource.id.name);
}

int queue_check_shape(Call *call, int component, const Shape *expected, const Shape *shape) {
    if (shape_compatible(shape, expected))
        return 0;
    return call_invalid(call, "Shape mismatch in tuple component %d. Expected %s, got %s", component,
                        SHAPE_TEXT(expected), SHAPE_TEXT(shape));
}

int64_t queue_check_dequeue(const Queue *queue, Call *call, const QueueRequest *request) {
    TRY(queue_check_types(queue, call, call->kernel->output_types, call->n_out));
    if (!request->batched)
        return 1;
    int64_t count;
    TRY(call_input_index(call, 1, "n", &count));
    if (count < 0)
        return call_invalid(call, "Cannot dequeue %" PRId64 " < 0 elements", count);
    if (!queue->spec.shapes)
        return call_invalid(call, "Batches require the components to have specified shapes");
    return count;
}

int queue_close_init(const OpNode *node, void *state, Status *status) {
    *(bool *)state = attr_bool(node, "cancel_pending_enqueues");
    return 0;
}
