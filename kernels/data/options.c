/* Options, and the datasets that only tune how TensorFlow runs a pipeline, which here stand for their sources. */
#include "kernels/data/options.h"

#include "common/proto.h"
#include "kernels/resource.h"
#include "proto/dataset.pb-c.h"

#define OPTIONS_MAX_BYTES (1 << 20)

int options_merge(String **options, String *later, Status *status) {
    size_t old = string_size(*options), added = string_size(later);
    if (added == 0 || (added <= old && memcmp((*options)->data + old - added, later->data, added) == 0))
        return 0;
    if (old + added > OPTIONS_MAX_BYTES)
        return status_invalid(status, "A dataset's options can have at most %d bytes", OPTIONS_MAX_BYTES);
    String *merged = old == 0 ? object_ref(later) : string_new(NULL, old + added, status);
    if (!merged)
        return -1;
    if (old > 0)
        memcpy(mempcpy(merged->data, (*options)->data, old), later->data, added);
    object_unref(*options);
    *options = merged;
    return 0;
}

int options_parse(const String *options, Options *ret, Status *status) {
    static const OptimizationOptions unset = OPTIMIZATION_OPTIONS__INIT;
    ARENA(arena);
    const DatasetOptions *proto =
        proto_unpack(&arena, &dataset_options__descriptor, string_data(options), string_size(options), status);
    if (!proto)
        return status_prefix(status, "Cannot read the dataset's options");
    const OptimizationOptions *wishes = proto->optimization ?: &unset;
    bool tuned = !proto->autotune || !proto->autotune->has_enabled || proto->autotune->enabled;
    bool usual = !wishes->has_apply_default_optimizations || wishes->apply_default_optimizations;
    *ret = (Options){tuned && (wishes->has_inject_prefetch ? wishes->inject_prefetch : usual),
                     tuned && (wishes->has_map_parallelization ? wishes->map_parallelization : usual),
                     proto->distribute ? proto->distribute->auto_shard_policy : SHARD_AUTO,
                     proto->has_deterministic && !proto->deterministic,
                     proto->has_external_state_policy,
                     proto->external_state_policy};
    return 0;
}

int options_check_state(const Dataset *dataset, StatePolicy policy, Status *status) {
    Options options;
    TRY(options_parse(dataset->options, &options, status));
    if ((options.has_state_policy ? options.state_policy : policy) != STATE_FAIL ||
        !(dataset->traits & DATASET_STATEFUL))
        return 0;
    return status_set(status, STATUS_FAILED_PRECONDITION,
                      "A function of the dataset is stateful, and that state cannot be saved with it. To save it "
                      "anyway, set the option experimental_external_state_policy to IGNORE");
}

static int options_prepare(Dataset *dataset, Status *status) {
    ProtobufCBinaryData bytes = attr_find(&dataset->node->def, "serialized_options")->s;
    _unref_ String *own = string_new(bytes.data, bytes.len, status);
    if (!own)
        return -1;
    TRY(options_parse(own, &(Options){0}, status));
    return options_merge(&dataset->options, own, status);
}

static int threads_prepare(Dataset *dataset, Status *status) {
    int64_t threads = tensor_index(dataset->inputs.at[1], 0);
    return threads >= 0 ? 0 : status_invalid(status, "The number of threads must be >= 0, but is %" PRId64, threads);
}

static int get_options_cpu(Call *call) {
    const Dataset *dataset = dataset_from_tensor(call->in[0], call->status);
    return dataset && (call->out[0] = scalar_of_object(DT_STRING, object_ref(dataset->options), call->status)) ? 0 : -1;
}

static int cardinality_cpu(Call *call) {
    const Dataset *dataset = dataset_from_tensor(call->in[0], call->status);
    return dataset && (call->out[0] = scalar_new(DT_INT64, dataset->cardinality, call->status)) ? 0 : -1;
}

static int wrap_cpu(Call *call) {
    return dataset_from_tensor(call->in[0], call->status) ? call_forward(call, 0, call->in[0]) : -1;
}

/* Nothing looks at the resource. The handle is named after the op, which lets dataset_to_graph() make it again. */
static int dummy_cpu(Call *call) {
    Handle *handle = handle_new(call->kernel->device, "", call->kernel->op->name);
    handle->anonymous = true;
    return (call->out[0] = scalar_of_object(DT_RESOURCE, handle, call->status)) ? 0 : -1;
}

#define TRANSPARENT .keeps_types = true, .keeps_count = true
static const DatasetKind options = {TRANSPARENT, .prepare = options_prepare}, hint = {TRANSPARENT},
                         threads = {TRANSPARENT, .prepare = threads_prepare};

#define CONFIGS ELEMENTS "optimization_configs: list(string) = []"

OP_TABLE(
    DATASET("OptionsDataset", SOURCE, "serialized_options: string;" ELEMENTS METADATA, options),
    DATASET("FinalizeDataset", SOURCE, "has_captured_ref: bool = false;" ELEMENTS, hint),
    DATASET("ModelDataset", SOURCE, "algorithm: int = 0; cpu_budget: int = 0; ram_budget: int = 0;" ELEMENTS, hint),
    DATASET("OptimizeDataset", SOURCE ", optimizations: string", CONFIGS, hint),
    DATASET("OptimizeDatasetV2",
            SOURCE ", optimizations_enabled: string, optimizations_disabled: string, optimizations_default: string",
            CONFIGS, hint),
    DATASET("RewriteDataset", SOURCE ", rewrite_name: string", ELEMENTS, hint),
    DATASET("ExperimentalNonSerializableDataset", SOURCE, ELEMENTS, hint),
    DATASET("NonSerializableDataset", SOURCE, ELEMENTS, hint),
    DATASET("MaxIntraOpParallelismDataset", SOURCE ", max_intra_op_parallelism: int64", ELEMENTS, threads),
    DATASET("PrivateThreadPoolDataset", SOURCE ", num_threads: int64", ELEMENTS, threads),
    DATASET("ThreadPoolDataset", SOURCE ", thread_pool: resource", ELEMENTS, hint),
    {"ThreadPoolHandle", "-> handle: resource",
     "num_threads: int; max_intra_op_parallelism: int = 1; display_name: string; container: string = '';"
     "shared_name: string = ''",
     .cpu = dummy_cpu},
    {"DummySeedGenerator", "-> handle: resource", .cpu = dummy_cpu},
    {"DummyMemoryCache", "-> handle: resource", .cpu = dummy_cpu},
    {"GetOptions", SOURCE " -> serialized_options: string", .cpu = get_options_cpu},
    {"DatasetCardinality", SOURCE " -> cardinality: int64", "cardinality_options: string = ''", .cpu = cardinality_cpu},
    {"WrapDatasetVariant", "input_handle: variant -> output_handle: variant", .cpu = wrap_cpu},
    {"UnwrapDatasetVariant", "input_handle: variant -> output_handle: variant", .cpu = wrap_cpu});
