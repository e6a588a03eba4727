/* Starting, reading, saving and restoring an iterator. */
#include "kernels/collections/variant.h"
#include "kernels/data/iterator-resource.h"

static int make_iterator(Call *call) {
    _unref_ IteratorResource *iterator = call_resource(call, 1, &iterator_kind, NULL);
    _unref_ Pipeline *pipeline = iterator ? iterator_resource_start(iterator, call->in[0], call) : NULL;
    if (!pipeline)
        return -1;
    iterator_resource_set(iterator, pipeline, NULL);
    return 0;
}

static int make_iterator_cpu(Call *call) {
    return call_on_strand(call, "its dataset to be opened", make_iterator);
}

static Pipeline *call_pipeline(Call *call) {
    _unref_ IteratorResource *iterator = call_resource(call, 0, &iterator_kind, NULL);
    return iterator ? iterator_resource_get(iterator, NULL, call->status) : NULL;
}

typedef struct Request {
    Taker taker;
    Call *call;
    Tensor *element[];
} Request;

static int give_optional(Call *call, Tensor **element, int width) {
    Variant *optional = call_output_variant(call, VARIANT_OPTIONAL, NULL);
    return optional ? items_extend(&optional->items, &(Items){element, width}, call->status) : -1;
}

static int conclude(Request *request) {
    Call *call = request->call;
    const Structure *structure = call->state;
    bool as_optional = call->kernel->op->variant;
    TRY(request->taker.result);
    if (request->taker.result == 0)
        return as_optional ? give_optional(call, NULL, 0)
                           : status_set(call->status, STATUS_OUT_OF_RANGE, "End of sequence");
    int result = structure_check_shapes(structure, request->element, call->status);
    if (result == 0 && as_optional)
        result = give_optional(call, request->element, structure->width);
    else if (result == 0)
        element_move(call->out, request->element, structure->width);
    element_clear(request->element, structure->width);
    return result;
}

static void served(Taker *taker) {
    call_finish(((Request *)taker)->call, conclude((Request *)taker));
}

static void cancel(Call *call) {
    if (pump_withdraw(((Pipeline *)call->parked_on)->pump, call->context))
        call_finish(call, status_set(call->status, STATUS_CANCELLED, "The wait for an element was cancelled"));
}

static int get_next_cpu(Call *call) {
    const Structure *expected = call->state;
    _unref_ Pipeline *pipeline = call_pipeline(call);
    if (!pipeline)
        return -1;
    const Structure *given = pipeline->dataset->structure;
    TRY(structure_check_types(expected, given->types, given->width, call->status));
    size_t size = sizeof(Request) + expected->width * sizeof(Tensor *);
    Request *request = call->context = call_scratch(call, 1, size);
    if (!request)
        return -1;
    memset(request, 0, size);
    *request = (Request){{request->element, call->status, .served = served}, call};
    call_park(call, pipeline, pipeline->waits_for, cancel);
    return pump_request(pipeline->pump, &request->taker) ? conclude(request) : CALL_PARKED;
}

static int serialize_init(const OpNode *node, void *state, Status *status) {
    *(StatePolicy *)state = (StatePolicy)attr_int(node, "external_state_policy");
    return 0;
}

static int serialize(Call *call) {
    _unref_ Pipeline *pipeline = call_pipeline(call);
    if (!pipeline || options_check_state(pipeline->dataset, *(StatePolicy *)call->state, call->status) < 0)
        return -1;
    return (call->out[0] = pipeline_save(pipeline, call->status)) ? 0 : -1;
}

static int serialize_cpu(Call *call) {
    return call_on_strand(call, "the iterator to finish the elements that it has begun", serialize);
}

static int deserialize(Call *call) {
    _unref_ IteratorResource *iterator = call_resource(call, 0, &iterator_kind, NULL);
    _unref_ Pipeline *old = iterator ? iterator_resource_get(iterator, NULL, call->status) : NULL;
    if (!old)
        return -1;
    /* Saving brings the old pass to rest. Otherwise it could draw from the dataset's seeds once those are restored. */
    STATUS(ignored);
    if (!(old->dataset->traits & DATASET_OBSERVABLE))
        tensor_unref(pipeline_save(old, &ignored));
    _unref_ Pipeline *restored = pipeline_new(old->dataset, iterator->resource.id.name, call);
    if (!restored || pipeline_restore(restored, call->in[1], call) < 0)
        return status_prefix(call->status, "Cannot restore iterator '%s'", iterator->resource.id.name);
    iterator_resource_set(iterator, restored, NULL);
    return 0;
}

static int deserialize_cpu(Call *call) {
    return call_on_strand(call, "the iterator to be restored", deserialize);
}

#define BLOCKING .flags = OP_STATEFUL | OP_BLOCKS
#define GET_NEXT \
    "iterator: resource -> components: output_types[]", "output_shapes: list(shape)", BLOCKING, STRUCTURE_STATE, \
        .cpu = get_next_cpu

OP_TABLE({"MakeIterator", "dataset: variant, iterator: resource ->", BLOCKING, .cpu = make_iterator_cpu},
         {"IteratorGetNext", GET_NEXT}, {"IteratorGetNextSync", GET_NEXT},
         {"IteratorGetNextAsOptional", "iterator: resource -> optional: variant", ELEMENTS, BLOCKING,
          .variant = "optional", STRUCTURE_STATE, .cpu = get_next_cpu},
         {"SerializeIterator", "resource_handle: resource -> serialized: variant", "external_state_policy: int = 0",
          BLOCKING, OP_STATE(StatePolicy, serialize_init), .cpu = serialize_cpu},
         {"DeserializeIterator", "resource_handle: resource, serialized: variant ->", BLOCKING,
          .cpu = deserialize_cpu});
