/* The collective ops. Their three versions differ only in where the keys come from: attributes, inputs, or a
 * communicator. NcclAllReduce has none. */
#include "daemon/collective/instance.h"
#include "kernels/resource.h"

#define MAX_SUBDIVS 1024

typedef struct Form {
    CollectiveKind kind;
    int version;
    bool is_source;
} Form;

typedef struct Communicator {
    Resource resource;
    int32_t group_key, group_size, rank;
    double timeout_seconds;
    atomic_uint n_instances;
} Communicator;

static int read_key(const OpNode *node, const char *name, int32_t *ret, Status *status) {
    int64_t value = attr_int(node, name);
    if (value != (int32_t)value)
        return status_invalid(status, "%s must fit in 32 bits, but is %" PRId64, name, value);
    *ret = (int32_t)value;
    return 0;
}

static int read_reduction(const OpNode *node, CollectiveSpec *spec, Status *status) {
    static const Formula formulas[] = {FORMULA_MIN, FORMULA_MAX, FORMULA_MUL, FORMULA_ADD};
    static const char *const names[] = {"Min", "Max", "Mul", "Add"};
    bool has_final = attr_declared(node, "final_op");
    int merge = attr_choice(node, has_final ? "merge_op" : "reduction",
                            spec->shared_name ? "min|max|prod|sum" : "Min|Max|Mul|Add", status);
    int final = has_final ? attr_choice(node, "final_op", "Id|Div", status) : 0;
    if (merge < 0 || final < 0)
        return -1;
    spec->merge = formulas[merge];
    spec->merge_name = names[merge];
    spec->divides = final == 1;
    spec->max_subdivs_per_device =
        attr_declared(node, "max_subdivs_per_device") ? attr_int(node, "max_subdivs_per_device") : -1;
    if (!attr_declared(node, "subdiv_offsets"))
        return 0;
    const AttrList *offsets = attr_list(node, "subdiv_offsets");
    if (offsets->n_i > MAX_SUBDIVS)
        return status_invalid(status, "subdiv_offsets has %zu entries, over the limit of %d", offsets->n_i,
                              MAX_SUBDIVS);
    spec->subdiv_offsets = g_new(int32_t, offsets->n_i);
    for (; spec->n_subdiv_offsets < offsets->n_i; spec->n_subdiv_offsets++)
        spec->subdiv_offsets[spec->n_subdiv_offsets] = (int32_t)offsets->i[spec->n_subdiv_offsets];
    return 0;
}

static int collective_init(const OpNode *node, void *state, Status *status) {
    CollectiveSpec *spec = state;
    const Form *form = node->op->variant;
    *spec = (CollectiveSpec){form->kind, .is_source = form->is_source,
                             .timeout_seconds = attr_float(node, "timeout_seconds"), .dtype = node->output_types[0]};
    if (form->kind == COLLECTIVE_REDUCE || form->kind == COLLECTIVE_REDUCE_SCATTER)
        TRY(read_reduction(node, spec, status));
    if (form->version > 1)
        return 0;
    TRY(read_key(node, "group_size", &spec->group_size, status));
    TRY(read_key(node, "group_key", &spec->group_key, status));
    TRY(read_key(node, "instance_key", &spec->instance_key, status));
    return form->kind == COLLECTIVE_BROADCAST && !form->is_source ? attr_shape(node, "shape", &spec->shape, status) : 0;
}

static int named_reduce_init(const OpNode *node, void *state, Status *status) {
    CollectiveSpec *spec = state;
    *spec = (CollectiveSpec){COLLECTIVE_REDUCE, .group_key = MEETING_GROUP_KEYS,
                             .shared_name = attr_string(node, "shared_name"), .dtype = node->output_types[0]};
    TRY(read_reduction(node, spec, status));
    return read_key(node, "num_devices", &spec->group_size, status);
}

static void collective_destroy(void *state) {
    CollectiveSpec *spec = state;
    g_free(spec->subdiv_offsets);
    g_free((char *)spec->shared_name);
}

static int read_scalar(Call *call, int index, const char *name, int32_t *ret) {
    TRY(tensor_check_rank(call->in[index], 0, name, call->status));
    *ret = (int32_t)tensor_index(call->in[index], 0);
    return 0;
}

static void communicator_clear(Resource *resource) {
}

static void communicator_describe(Resource *resource, ResourceInfo *info) {
    const Communicator *communicator = (Communicator *)resource;
    g_snprintf(info->state, sizeof info->state, "rank %d in group %d", communicator->rank, communicator->group_key);
}

static const ResourceKind communicator_kind = {"communicator", sizeof(Communicator), communicator_clear,
                                               .describe = communicator_describe};

static int communicator_setup(Resource *resource, Call *call) {
    Communicator *communicator = (Communicator *)resource;
    TRY(read_scalar(call, 0, "group_key", &communicator->group_key));
    TRY(read_scalar(call, 1, "rank", &communicator->rank));
    TRY(read_scalar(call, 2, "group_size", &communicator->group_size));
    communicator->timeout_seconds = ((CollectiveSpec *)call->state)->timeout_seconds;
    if (communicator->rank < 0 || communicator->rank >= communicator->group_size)
        return call_invalid(call, "A group of size %d has no rank %d", communicator->group_size, communicator->rank);
    return 0;
}

static void use_communicator(CollectiveSpec *spec, const Communicator *communicator) {
    spec->group_key = communicator->group_key;
    spec->group_size = communicator->group_size;
    spec->chosen_place = communicator->rank + 1;
    if (!(spec->timeout_seconds > 0))
        spec->timeout_seconds = communicator->timeout_seconds;
}

static int initialize_cpu(Call *call) {
    CollectiveSpec spec = *(CollectiveSpec *)call->state;
    _unref_ Communicator *communicator = call_output_anonymous(call, &communicator_kind, communicator_setup);
    if (!communicator)
        return -1;
    use_communicator(&spec, communicator);
    return instance_run(call, &spec, NULL);
}

static int read_communicator(Call *call, CollectiveSpec *spec) {
    if (call->in[2]->count > 0)
        return status_set(call->status, STATUS_UNIMPLEMENTED, "group_assignment must be empty, as in TensorFlow");
    _unref_ Communicator *communicator = call_resource(call, 1, &communicator_kind, NULL);
    if (!communicator)
        return -1;
    use_communicator(spec, communicator);
    spec->instance_key = (int32_t)communicator->n_instances++;
    return 0;
}

static int shape_result(Call *call, const Tensor *input, CollectiveSpec *spec) {
    spec->shape = input->shape;
    if (spec->kind == COLLECTIVE_REDUCE || spec->kind == COLLECTIVE_BROADCAST)
        return 0;
    TRY(device_group_check_size(spec->group_size, call->status));
    int64_t *rows = &spec->shape.dims[0];
    if (spec->shape.rank == 0)
        return call_invalid(call, "The input on %s must not be a scalar", call->kernel->device);
    if (spec->kind == COLLECTIVE_GATHER)
        return __builtin_mul_overflow(*rows, spec->group_size, rows) ? call_invalid(call, "The result is too large")
                                                                     : 0;
    if (*rows % spec->group_size != 0)
        return call_invalid(call, "The input on %s has the shape %s, which cannot be split among %d members",
                            call->kernel->device, SHAPE_TEXT(&input->shape), spec->group_size);
    if (spec->kind == COLLECTIVE_REDUCE_SCATTER)
        *rows /= spec->group_size;
    return 0;
}

static int collective_cpu(Call *call) {
    const Form *form = call->kernel->op->variant;
    CollectiveSpec spec = *(CollectiveSpec *)call->state;
    bool has_input = form->kind != COLLECTIVE_BROADCAST || form->is_source;
    if (form->version == 2) {
        int first = has_input;
        TRY(read_scalar(call, first, "group_size", &spec.group_size));
        TRY(read_scalar(call, first + 1, "group_key", &spec.group_key));
        TRY(read_scalar(call, first + 2, "instance_key", &spec.instance_key));
        if (!has_input)
            TRY(tensor_to_shape(call->in[3], &spec.shape, call->status));
    } else if (form->version == 3) {
        TRY(read_communicator(call, &spec));
    }
    if (has_input)
        TRY(shape_result(call, call->in[0], &spec));
    else if (spec.shape.rank == SHAPE_UNKNOWN)
        return call_invalid(call, "The shape of a broadcast must be known");
    return instance_run(call, &spec, has_input ? call->in[0] : NULL);
}

static int assign_group_cpu(Call *call) {
    const Tensor *assignment = call->in[0];
    int32_t device, base_key;
    TRY(tensor_check_rank(assignment, 2, "group_assignment", call->status));
    TRY(read_scalar(call, 1, "device_index", &device));
    TRY(read_scalar(call, 2, "base_key", &base_key));
    for (int64_t i = 0; i < assignment->count; i++) {
        int64_t entry = tensor_index(assignment, i), size = assignment->shape.dims[1];
        int32_t key = (int32_t)(base_key + i / size);
        if (key == 0)
            return call_invalid(call, "base_key %d gives a group the reserved key 0", base_key);
        if (entry < 0 || entry >= assignment->count)
            return call_invalid(call, "group_assignment has %" PRId64 " devices, but names device %" PRId64,
                                assignment->count, entry);
        if (entry != device)
            continue;
        if (!call_output(call, 0, SHAPE()) || !call_output(call, 1, SHAPE()))
            return -1;
        tensor_set_index(call->out[0], 0, size);
        tensor_set_index(call->out[1], 0, key);
        return 0;
    }
    return call_invalid(call, "device_index %d is not in group_assignment", device);
}

static const Form reduce_v1 = {COLLECTIVE_REDUCE, 1}, reduce_v2 = {COLLECTIVE_REDUCE, 2},
                  reduce_v3 = {COLLECTIVE_REDUCE, 3};
static const Form gather_v1 = {COLLECTIVE_GATHER, 1}, gather_v2 = {COLLECTIVE_GATHER, 2};
static const Form send_v1 = {COLLECTIVE_BROADCAST, 1, true}, send_v2 = {COLLECTIVE_BROADCAST, 2, true};
static const Form receive_v1 = {COLLECTIVE_BROADCAST, 1}, receive_v2 = {COLLECTIVE_BROADCAST, 2};
static const Form all_to_all_v2 = {COLLECTIVE_ALL_TO_ALL, 2}, all_to_all_v3 = {COLLECTIVE_ALL_TO_ALL, 3};
static const Form reduce_scatter_v2 = {COLLECTIVE_REDUCE_SCATTER, 2}, join_v3 = {COLLECTIVE_JOIN, 3};

#define NUMBERS (TYPES_FLOAT | TYPES_INDEX)
#define TIMEOUT "timeout_seconds: float = 0"
#define HINTS "communication_hint: string = 'auto'; " TIMEOUT
#define KEY_ATTRS "group_size: int; group_key: int; instance_key: int; " HINTS
#define KEYS "group_size: int32, group_key: int32, instance_key: int32"
#define ORDERED "input: T, " KEYS ", ordering_token: Nordering_token * resource -> data: T"
#define ORDERED_ATTRS HINTS "; is_stateless: bool = false; Nordering_token: int = 0"
#define MERGING "; merge_op: string; final_op: string"
#define SUBDIVS "; max_subdivs_per_device: int = -1"
#define WITH_COMMUNICATOR "input: T, communicator: resource, group_assignment: int32 -> data: T"
#define BLOCKING(form) \
    .flags = OP_STATEFUL | OP_BLOCKS, .variant = &(form), OP_STATE(CollectiveSpec, collective_init), \
    .destroy = collective_destroy, .gpu = GPU_PASSES
#define COLLECTIVE(form) .types = NUMBERS, BLOCKING(form), .cpu = collective_cpu
#define BROADCAST(form) .types = NUMBERS | TYPE(DT_BOOL), BLOCKING(form), .cpu = collective_cpu

OP_TABLE({"CollectiveReduce", "input: T -> data: T",
          KEY_ATTRS MERGING "; subdiv_offsets: list(int); wait_for: list(int) = []", COLLECTIVE(reduce_v1)},
         {"CollectiveGather", "input: T -> data: T", KEY_ATTRS "; shape: shape", COLLECTIVE(gather_v1)},
         {"CollectiveBcastSend", "input: T -> data: T", KEY_ATTRS "; shape: shape", BROADCAST(send_v1)},
         {"CollectiveBcastRecv", "-> data: T", KEY_ATTRS "; shape: shape", BROADCAST(receive_v1)},
         {"CollectiveReduceV2", ORDERED, ORDERED_ATTRS MERGING SUBDIVS, COLLECTIVE(reduce_v2)},
         {"CollectiveReduceScatterV2", ORDERED, ORDERED_ATTRS MERGING SUBDIVS, COLLECTIVE(reduce_scatter_v2)},
         {"CollectiveGatherV2", ORDERED, ORDERED_ATTRS, COLLECTIVE(gather_v2)},
         {"CollectiveAllToAllV2", ORDERED, ORDERED_ATTRS, COLLECTIVE(all_to_all_v2)},
         {"CollectiveBcastSendV2", "input: T, " KEYS " -> data: T", HINTS, BROADCAST(send_v2)},
         {"CollectiveBcastRecvV2", KEYS ", shape: Tshape -> data: T", HINTS "; Tshape: index = int32",
          BROADCAST(receive_v2)},
         {"CollectiveInitializeCommunicator",
          "group_key: int32, rank: int32, group_size: int32 -> communicator: resource", HINTS, BLOCKING(join_v3),
          .cpu = initialize_cpu},
         {"CollectiveReduceV3", WITH_COMMUNICATOR, TIMEOUT "; reduction: string", COLLECTIVE(reduce_v3)},
         {"CollectiveAllToAllV3", WITH_COMMUNICATOR, TIMEOUT, COLLECTIVE(all_to_all_v3)},
         {"NcclAllReduce", "input: T -> data: T", "reduction: string; num_devices: int; shared_name: string",
          .types = NUMBERS & ~TYPE(DT_BFLOAT16), .flags = OP_STATEFUL | OP_BLOCKS, .variant = &reduce_v1,
          OP_STATE(CollectiveSpec, named_reduce_init), .destroy = collective_destroy, .cpu = collective_cpu,
          .gpu = GPU_PASSES},
         {"CollectiveAssignGroupV2",
          "group_assignment: int32, device_index: int32, base_key: int32 -> group_size: int32, group_key: int32", "",
          .cpu = assign_group_cpu});
