/* The ops that make iterators and pass them around. */
#include "kernels/data/iterator-resource.h"

#include "common/proto.h"

#define ITERATOR_MAX_SHARDS 4096

/* The anonymous iterators that string handles name, by their tokens. These are no references. */
static struct {
    GMutex lock;
    GHashTable *iterators;
} published;

static void iterator_clear(Resource *resource) {
    IteratorResource *iterator = (IteratorResource *)resource;
    if (iterator->pipeline)
        pump_abort(iterator->pipeline->pump);
    g_clear_pointer(&iterator->dealer, object_unref);
    g_clear_pointer(&iterator->pipeline, object_unref);
}

static void iterator_finalize(Resource *resource) {
    IteratorResource *iterator = (IteratorResource *)resource;
    structure_clear(&iterator->structure);
    LOCKED(&published.lock);
    if (iterator->token)
        g_hash_table_remove(published.iterators, iterator->token);
    g_free(iterator->token);
}

static void iterator_describe(Resource *resource, ResourceInfo *info) {
    const Pipeline *pipeline = ((IteratorResource *)resource)->pipeline;
    g_strlcpy(info->state, pipeline ? pipeline->root->kind->name : "not initialised", sizeof info->state);
}

const ResourceKind iterator_kind = {"iterator", sizeof(IteratorResource), iterator_clear, iterator_finalize,
                                    iterator_describe},
                   multi_device_iterator_kind = {"multi-device iterator", sizeof(IteratorResource), iterator_clear,
                                                 iterator_finalize, iterator_describe};

Pipeline *iterator_resource_start(IteratorResource *iterator, const Tensor *input, Call *call) {
    Dataset *dataset = dataset_from_tensor(input, call->status);
    if (!dataset || structure_check_compatible(&iterator->structure, dataset->structure, call->status) < 0)
        return NULL;
    return pipeline_new(dataset, iterator->resource.id.name, call);
}

void iterator_resource_set(IteratorResource *iterator, Pipeline *pipeline, void *dealer) {
    RESOURCE_LOCKED(&iterator->resource);
    object_unref(iterator->dealer);
    object_unref(iterator->pipeline);
    iterator->pipeline = object_ref(pipeline);
    iterator->dealer = object_ref(dealer);
}

Pipeline *iterator_resource_get(IteratorResource *iterator, void **ret_dealer, Status *status) {
    RESOURCE_LOCKED(&iterator->resource);
    if (!iterator->pipeline)
        status_set(status, STATUS_FAILED_PRECONDITION,
                   "The iterator has not been initialized. Run the initializer of '%s' first",
                   iterator->resource.id.name);
    else if (ret_dealer)
        *ret_dealer = object_ref(iterator->dealer);
    return object_ref(iterator->pipeline);
}

int structure_state_init(const OpNode *node, void *state, Status *status) {
    return structure_read(node, state, status);
}

void structure_state_destroy(void *state) {
    structure_clear(state);
}

typedef struct IteratorNode {
    Structure structure;
    int n_shards;
    Tensor *handle;    /* NULL if each run makes a new iterator. */
    Function *factory; /* Of a one-shot iterator. */
} IteratorNode;

static int create_init(const OpNode *node, void *state, Status *status) {
    IteratorNode *iterator = state;
    TRY(structure_read(node, &iterator->structure, status));
    if (attr_declared(node, "devices")) {
        size_t count = attr_list(node, "devices")->n_s;
        if (count == 0 || count > ITERATOR_MAX_SHARDS)
            return status_invalid(status, "A multi-device iterator needs 1 to %d devices", ITERATOR_MAX_SHARDS);
        iterator->n_shards = (int)count;
    }
    if (attr_declared(node, "shared_name") && !(iterator->handle = handle_tensor_for_node(node, true, status)))
        return -1;
    if (!attr_declared(node, "dataset_factory"))
        return 0;
    iterator->factory = function_new(node, attr_find(node, "dataset_factory")->func, status);
    return iterator->factory ? function_check_results(iterator->factory, (DType[]){DT_VARIANT}, 1, status) : -1;
}

static void create_destroy(void *state) {
    IteratorNode *iterator = state;
    structure_clear(&iterator->structure);
    tensor_unref(iterator->handle);
    object_unref(iterator->factory);
}

static int setup(Resource *resource, Call *call) {
    const IteratorNode *node = call->state;
    ((IteratorResource *)resource)->n_shards = node->n_shards;
    return structure_copy(&((IteratorResource *)resource)->structure, &node->structure, call->status);
}

static IteratorResource *find_or_create(Call *call, Tensor *handle) {
    const IteratorNode *node = call->state;
    _unref_ IteratorResource *iterator =
        handle_resolve(tensor_object(handle, 0), call->kernel->op->variant, setup, call);
    if (!iterator || structure_check_compatible(&iterator->structure, &node->structure, call->status) < 0)
        return NULL;
    return g_steal_pointer(&iterator);
}

static int create_cpu(Call *call) {
    call->out[0] = handle_tensor_for_run(((IteratorNode *)call->state)->handle, call->status);
    _unref_ IteratorResource *iterator = call->out[0] ? find_or_create(call, call->out[0]) : NULL;
    return iterator ? 0 : -1;
}

/* A deleter has nothing to do here: the iterator goes with its last handle. */
static int anonymous_cpu(Call *call) {
    _unref_ IteratorResource *iterator = call_output_anonymous(call, call->kernel->op->variant, setup);
    return iterator && (call->n_out == 1 || call_output(call, 1, SHAPE())) ? 0 : -1;
}

/* The first version outlives its handle: programs keep only the string, and destroy the iterator themselves. */
static int lasting_cpu(Call *call) {
    g_autofree char *name = g_uuid_string_random();
    if (!(call->out[0] = scalar_of_object(DT_RESOURCE, handle_new(call->kernel->device, "", name), call->status)))
        return -1;
    _unref_ IteratorResource *iterator = find_or_create(call, call->out[0]);
    return iterator ? 0 : -1;
}

static bool is_initialized(IteratorResource *iterator) {
    RESOURCE_LOCKED(&iterator->resource);
    return iterator->pipeline;
}

static int start_one_shot(Call *call) {
    const IteratorNode *node = call->state;
    _unref_ IteratorResource *iterator = find_or_create(call, node->handle);
    _cleanup_(turn_endp) Turn *turn = iterator ? turn_take(&iterator->first_use, call->status) : NULL;
    if (!turn)
        return -1;
    if (!is_initialized(iterator)) {
        _cleanup_(tensor_unrefp) Tensor *dataset = NULL;
        TRY(call_function(call, node->factory, NULL, 0, &dataset));
        _unref_ Pipeline *pipeline = iterator_resource_start(iterator, dataset, call);
        if (!pipeline)
            return -1;
        iterator_resource_set(iterator, pipeline, NULL);
    }
    return call_forward(call, 0, node->handle);
}

static int one_shot_cpu(Call *call) {
    Tensor *handle = ((IteratorNode *)call->state)->handle;
    _unref_ IteratorResource *iterator = find_or_create(call, handle);
    if (!iterator)
        return -1;
    return is_initialized(iterator) ? call_forward(call, 0, handle)
                                    : call_on_strand(call, "its dataset to be made", start_one_shot);
}

static int delete_cpu(Call *call) {
    Handle *handle = handle_from_tensor(call->in[0], call->status);
    STATUS(gone_already);
    Call quiet = *call;
    quiet.status = &gone_already;
    if (handle)
        handle_delete(handle, &quiet);
    return handle ? 0 : -1;
}

static const char *publish(IteratorResource *iterator) {
    LOCKED(&published.lock);
    published.iterators = published.iterators ?: g_hash_table_new(g_str_hash, g_str_equal);
    if (!iterator->token)
        g_hash_table_insert(published.iterators, iterator->token = g_uuid_string_random(), iterator);
    return iterator->token;
}

/* A new reference, or NULL if there is no such iterator or it is being freed. */
static Resource *find_published(const char *token) {
    LOCKED(&published.lock);
    return published.iterators ? resource_ref_if_alive(g_hash_table_lookup(published.iterators, token)) : NULL;
}

static int to_string_cpu(Call *call) {
    _unref_ IteratorResource *iterator = call_resource(call, 0, call->kernel->op->variant, NULL);
    if (!iterator)
        return -1;
    const Handle *handle = tensor_object(call->in[0], 0);
    ResourceHandleProto proto = RESOURCE_HANDLE_PROTO__INIT;
    proto.device = handle->id.device;
    proto.container = handle->id.container;
    proto.name = handle->anonymous ? publish(iterator) : handle->id.name;
    String *string = string_new(NULL, protobuf_c_message_get_packed_size(&proto.base), call->status);
    if (!string)
        return -1;
    protobuf_c_message_pack(&proto.base, (uint8_t *)string->data);
    return (call->out[0] = scalar_of_object(DT_STRING, string, call->status)) ? 0 : -1;
}

static int from_string_cpu(Call *call) {
    TRY(tensor_check_rank(call->in[0], 0, "string_handle", call->status));
    const String *string = tensor_object(call->in[0], 0);
    ARENA(arena);
    const ResourceHandleProto *proto = proto_unpack(&arena, &resource_handle_proto__descriptor, string_data(string),
                                                    string_size(string), call->status);
    if (!proto || !*proto->name)
        return call_invalid(call, "The string is not an iterator's handle");
    Handle *handle = handle_new(proto->device, proto->container, proto->name);
    handle->anonymous = (handle->resolved = find_published(proto->name)) != NULL;
    if (!(call->out[0] = scalar_of_object(DT_RESOURCE, handle, call->status)))
        return -1;
    _unref_ IteratorResource *iterator = handle_resolve(handle, call->kernel->op->variant, NULL, call);
    if (!iterator && call->status->code == STATUS_NOT_FOUND && !g_str_equal(proto->device, call->kernel->device))
        return call_invalid(call, "The handle is of an iterator on %s, but this op runs on %s", proto->device,
                            call->kernel->device);
    const Structure *expected = call->state;
    return !iterator         ? -1
           : expected->width ? structure_check_compatible(expected, &iterator->structure, call->status)
                             : 0;
}

static int get_device_cpu(Call *call) {
    _unref_ IteratorResource *iterator = call_resource(call, 0, &iterator_kind, NULL);
    if (!iterator || !call_output(call, 0, SHAPE()))
        return -1;
    const char *device = iterator->resource.id.device;
    return tensor_set_string(call->out[0], 0, device, strlen(device), call->status);
}

#define CREATE(kind, function) \
    .variant = &(kind), OP_STATE(IteratorNode, create_init), .destroy = create_destroy, .cpu = (function)
#define SINGLE(function) .flags = OP_STATEFUL, CREATE(iterator_kind, function)
#define MULTI(function) .flags = OP_STATEFUL, CREATE(multi_device_iterator_kind, function)
#define NAMED "shared_name: string; container: string;" ELEMENTS
#define DEVICES "devices: list(string);"
#define WITH_DELETER "-> handle: resource, deleter: variant"
#define FROM_STRING(kind) \
    "output_types: list(type) = []; output_shapes: list(shape) = []", .flags = OP_STATEFUL, .variant = &(kind), \
                                                                      STRUCTURE_STATE, .cpu = from_string_cpu
#define TO_STRING(kind) .flags = OP_STATEFUL, .variant = &(kind), .cpu = to_string_cpu

OP_TABLE({"Iterator", "-> handle: resource", NAMED, SINGLE(create_cpu)},
         {"IteratorV2", "-> handle: resource", NAMED, SINGLE(create_cpu)},
         {"AnonymousIterator", "-> handle: resource", ELEMENTS, SINGLE(lasting_cpu)},
         {"AnonymousIteratorV2", WITH_DELETER, ELEMENTS, SINGLE(anonymous_cpu)},
         {"AnonymousIteratorV3", "-> handle: resource", ELEMENTS, SINGLE(anonymous_cpu)},
         {"OneShotIterator", "-> handle: resource",
          "dataset_factory: func; container: string = ''; shared_name: string = '';" ELEMENTS,
          .flags = OP_STATEFUL | OP_BLOCKS | OP_CALLS, CREATE(iterator_kind, one_shot_cpu)},
         {"MultiDeviceIterator", "-> handle: resource", DEVICES NAMED, MULTI(create_cpu)},
         {"AnonymousMultiDeviceIterator", WITH_DELETER, DEVICES ELEMENTS, MULTI(anonymous_cpu)},
         {"AnonymousMultiDeviceIteratorV3", "-> handle: resource", DEVICES ELEMENTS, MULTI(anonymous_cpu)},
         {"DeleteIterator", "handle: resource, deleter: variant ->", .flags = OP_STATEFUL, .cpu = delete_cpu},
         {"DeleteMultiDeviceIterator", "multi_device_iterator: resource, iterators: N * resource, deleter: variant ->",
          .flags = OP_STATEFUL, .cpu = delete_cpu},
         {"IteratorToStringHandle", "resource_handle: resource -> string_handle: string", TO_STRING(iterator_kind)},
         {"MultiDeviceIteratorToStringHandle", "multi_device_iterator: resource -> string_handle: string",
          TO_STRING(multi_device_iterator_kind)},
         {"IteratorFromStringHandle", "string_handle: string -> resource_handle: resource", FROM_STRING(iterator_kind)},
         {"IteratorFromStringHandleV2", "string_handle: string -> resource_handle: resource",
          FROM_STRING(iterator_kind)},
         {"MultiDeviceIteratorFromStringHandle", "string_handle: string -> multi_device_iterator: resource",
          FROM_STRING(multi_device_iterator_kind)},
         {"IteratorGetDevice", "resource: resource -> device: string", .flags = OP_STATEFUL, .cpu = get_device_cpu});
