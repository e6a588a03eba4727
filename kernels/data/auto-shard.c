/* What tf.distribute does to a dataset. All workers must split it alike, stock ones too, so the rules for where the
 * shard goes are TensorFlow's. The functions that rewrite return a new reference. */
#include "common/proto.h"
#include "kernels/data/options.h"

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})
#define SHARD_BY_HINT (-1)

typedef struct Sharding {
    ShardPolicy policy;
    int64_t replicas, workers, index;
    Status *status;
    const Dataset *shuffle; /* The last that was removed. */
} Sharding;

typedef Dataset *(*Rewrite)(Sharding *sharding, Dataset *dataset);

/* Whether the op is any version of a dataset whose name starts with one of `stems`. */
static bool op_is(const char *op, const char *const *stems) {
    for (; *stems; stems++)
        if (g_str_has_prefix(op, *stems) && g_str_has_prefix(op + strlen(*stems), "Dataset"))
            return true;
    return false;
}

static bool is(const Dataset *dataset, const char *const *stems) {
    return op_is(dataset->kernel->op->name, stems);
}

#define NESTING "FlatMap", "Interleave", "ParallelInterleave", "LegacyParallelInterleave"
/* These do not change the size of a batch. */
#define PASSING \
    "Cache", "Filter", "Finalize", "Model", "Optimize", "Options", "ParseExample", "Prefetch", "Repeat", "Rewrite", \
        "Shard", "Shuffle", "ShuffleAndRepeat", "Skip", "Take"
#define BATCHING "Batch", "PaddedBatch", "MapAndBatch"

static Dataset *rewrite_sources(Sharding *sharding, Dataset *dataset, Rewrite rewrite) {
    ITEMS(inputs);
    if (strand_check(sharding->status) < 0 || items_extend(&inputs, &dataset->inputs, sharding->status) < 0)
        return NULL;
    for (int i = 0; i < dataset->node->n_sources; i++) {
        tensor_unref(inputs.at[i]);
        if (!(inputs.at[i] = dataset_to_tensor(rewrite(sharding, dataset_source(dataset, i)), sharding->status)))
            return NULL;
    }
    return dataset_new(dataset->kernel, inputs.at, sharding->status);
}

/* Applies an op that takes `source`, whose reference this takes, and int64 parameters. `flag` is a bool attribute. */
static Dataset *apply(Dataset *source, const char *op, const char *flag, bool on, const int64_t *parameters, int count,
                      Status *status) {
    _unref_ Dataset *taken = source;
    ARENA(arena);
    ITEMS(inputs);
    AttrValue *value = source ? proto_new(&arena, attr_value, status) : NULL;
    if (!value || items_resize(&inputs, count + 1, status) < 0)
        return NULL;
    value->value_case = ATTR_VALUE__VALUE_B;
    value->b = on;
    for (int i = 0; i <= count; i++)
        if (!(inputs.at[i] =
                  i ? scalar_new(DT_INT64, parameters[i - 1], status) : dataset_to_tensor(object_ref(source), status)))
            return NULL;
    _cleanup_(structure_clear) Structure structure = {0};
    if (structure_copy(&structure, source->structure, status) < 0)
        return NULL;
    for (int i = 0; g_str_equal(op, "RebatchDataset") && i < structure.width; i++)
        structure.shapes[i].dims[0] = SHAPE_UNKNOWN;
    _unref_ Kernel *kernel = dataset_kernel_new(op, &structure, &(Attr){.key = flag, value}, 1, &arena, status);
    return kernel ? dataset_new(kernel, inputs.at, status) : NULL;
}

static Dataset *add_shard(const Sharding *sharding, Dataset *source) {
    return apply(source, "ShardDataset", "require_non_empty", true, (int64_t[]){sharding->workers, sharding->index}, 2,
                 sharding->status);
}

static Dataset *remove_shuffles(Sharding *sharding, Dataset *dataset) {
    if (!is(dataset, NAMES("Shuffle")))
        return rewrite_sources(sharding, dataset, remove_shuffles);
    sharding->shuffle = dataset;
    return remove_shuffles(sharding, dataset_source(dataset, 0));
}

/* Workers would shuffle the names differently, so that is done after the shard. */
static Dataset *shard_file_names(Sharding *sharding, Dataset *names) {
    sharding->shuffle = NULL;
    Dataset *sharded = add_shard(sharding, remove_shuffles(sharding, names));
    const Dataset *shuffle = sharding->shuffle;
    if (!shuffle)
        return sharded;
    int64_t parameters[] = {dataset_int(shuffle, "buffer_size", 0), dataset_int(shuffle, "seed", 0),
                            dataset_int(shuffle, "seed2", 0)};
    bool reshuffles = !dataset_tensor(shuffle, "seed") || dataset_flag(shuffle, "reshuffle_each_iteration");
    return apply(sharded, "ShuffleDataset", "reshuffle_each_iteration", reshuffles, parameters, 3, sharding->status);
}

static bool function_reads_files(const Dataset *dataset) {
    g_autoptr(GPtrArray) functions = g_ptr_array_new();
    if (attr_declared(&dataset->node->def, "f"))
        function_list_reachable(dataset->node->functions[0], functions);
    for (size_t i = 0; i < functions->len; i++) {
        const FunctionDef *function = functions->pdata[i];
        for (size_t j = 0; j < function->n_node_def; j++)
            if (op_is(function->node_def[j]->op, NAMES("TFRecord", "TextLine", "FixedLengthRecord")))
                return true;
    }
    return false;
}

static Dataset *by_file(Sharding *sharding, Dataset *dataset) {
    if (is(dataset, NAMES("AssertCardinality")))
        return by_file(sharding, dataset_source(dataset, 0));
    if (is(dataset, NAMES(NESTING, PASSING, BATCHING, "Concatenate", "Map", "MaxIntraOpParallelism", "ParallelBatch",
                          "ParallelMap", "PrivateThreadPool", "Rebatch", "Unbatch", "Window", "Zip")))
        return rewrite_sources(sharding, dataset, function_reads_files(dataset) ? shard_file_names : by_file);
    status_set(sharding->status, STATUS_NOT_FOUND,
               "Found an unshardable source dataset: %s is not fed by a dataset of file names. Set the option "
               "experimental_distribute.auto_shard_policy to DATA or OFF",
               dataset->kernel->op->name);
    return NULL;
}

static Dataset *by_data(Sharding *sharding, Dataset *dataset) {
    if (is(dataset, NAMES("Prefetch", "Options", "Finalize")))
        return rewrite_sources(sharding, dataset, by_data);
    if (!g_str_equal(dataset->kernel->op->name, "RebatchDatasetV2"))
        return add_shard(sharding, object_ref(dataset));
    /* Its sizes are for a worker that reads whole batches. */
    return add_shard(sharding, apply(object_ref(dataset_source(dataset, 0)), "RebatchDataset", "use_fallback", true,
                                     &sharding->replicas, 1, sharding->status));
}

static Dataset *by_hint(Sharding *sharding, Dataset *dataset) {
    if (is(dataset, NAMES("Shard")) && dataset_int(dataset, "num_shards", 0) == SHARD_BY_HINT)
        return add_shard(sharding, by_hint(sharding, dataset_source(dataset, 0)));
    return rewrite_sources(sharding, dataset, by_hint);
}

static Dataset *by_policy(Sharding *sharding, Dataset *dataset) {
    switch (sharding->policy) {
    case SHARD_OFF: return object_ref(dataset);
    case SHARD_FILE: return sharding->workers == 1 ? object_ref(dataset) : by_file(sharding, dataset);
    case SHARD_DATA: return by_data(sharding, dataset);
    case SHARD_HINT: return by_hint(sharding, dataset);
    case SHARD_AUTO: break;
    default: status_invalid(sharding->status, "There is no auto_shard_policy %d", sharding->policy); return NULL;
    }
    Dataset *sharded = by_file(sharding, dataset);
    if (sharded || sharding->status->code != STATUS_NOT_FOUND)
        return sharded;
    status_clear(sharding->status);
    return by_data(sharding, dataset);
}

static int auto_shard_init(const OpNode *node, void *state, Status *status) {
    *(Sharding *)state = (Sharding){(ShardPolicy)attr_int(node, "auto_shard_policy"), attr_int(node, "num_replicas")};
    return 0;
}

static int auto_shard(Call *call) {
    Sharding sharding = *(Sharding *)call->state;
    Dataset *dataset = dataset_from_tensor(call->in[0], call->status);
    Options options;
    if (!dataset || options_parse(dataset->options, &options, call->status) < 0)
        return -1;
    TRY(tensor_check_rank(call->in[1], 0, "num_workers", call->status));
    TRY(tensor_check_rank(call->in[2], 0, "index", call->status));
    sharding.policy = options.shard_policy ?: sharding.policy;
    sharding.workers = tensor_index(call->in[1], 0);
    sharding.index = tensor_index(call->in[2], 0);
    sharding.status = call->status;
    if (sharding.index < 0 || sharding.index >= sharding.workers)
        return call_invalid(call, "There is no worker %" PRId64 " among %" PRId64, sharding.index, sharding.workers);
    return (call->out[0] = dataset_to_tensor(by_policy(&sharding, dataset), call->status)) ? 0 : -1;
}

static int auto_shard_cpu(Call *call) {
    return call_on_strand(call, "its dataset to be sharded", auto_shard);
}

/* -1 if it cannot be told. */
static int64_t batch_size(const Dataset *dataset) {
    if (is(dataset, NAMES(BATCHING)))
        return dataset_int(dataset, "batch_size", -1);
    if (current_strand->cancelled || !is(dataset, NAMES(PASSING, "AssertCardinality", "Concatenate", "Zip")))
        return -1;
    int64_t size = batch_size(dataset_source(dataset, 0));
    for (int i = 1; i < dataset->node->n_sources; i++)
        if (batch_size(dataset_source(dataset, i)) != size)
            return -1;
    return size;
}

static int compute_batch_size(Call *call) {
    const Dataset *dataset = dataset_from_tensor(call->in[0], call->status);
    return dataset && (call->out[0] = scalar_new(DT_INT64, batch_size(dataset), call->status)) ? 0 : -1;
}

static int batch_size_cpu(Call *call) {
    return call_on_strand(call, "its dataset to be examined", compute_batch_size);
}

OP_TABLE({"AutoShardDataset", SOURCE ", num_workers: int64, index: int64 -> handle: variant",
          "auto_shard_policy: int = 0; num_replicas: int = 0;" ELEMENTS, .flags = OP_BLOCKS,
          OP_STATE(Sharding, auto_shard_init), .cpu = auto_shard_cpu},
         {"ComputeBatchSize", SOURCE " -> batch_size: int64", .flags = OP_BLOCKS, .cpu = batch_size_cpu});
