/* A multi-device iterator deals one pipeline's elements to its shards in turn. */
#include "common/memory.h"
#include "kernels/data/backlog.h"
#include "kernels/data/iterator-resource.h"

typedef struct Shard {
    Backlog elements; /* One that failed keeps its place, as NULLs. */
    Status failure;   /* The latest. */
} Shard;

typedef struct Dealer {
    Object object;
    int64_t incarnation;
    Turn turn;
    int n_shards, next;
    Structure structure;
    Shard shards[];
} Dealer;

static size_t dealer_size(int n_shards) {
    return sizeof(Dealer) + n_shards * sizeof(Shard);
}

static void dealer_destroy(Object *object) {
    Dealer *dealer = (Dealer *)object;
    for (int i = 0; i < dealer->n_shards; i++) {
        backlog_clear(&dealer->shards[i].elements);
        status_clear(&dealer->shards[i].failure);
    }
    structure_clear(&dealer->structure);
    memory_free(dealer, dealer_size(dealer->n_shards));
}

static int initialize(Call *call) {
    static _Atomic int64_t incarnations;
    _unref_ IteratorResource *iterator = call_resource(call, 1, &multi_device_iterator_kind, NULL);
    _unref_ Pipeline *pipeline = iterator ? iterator_resource_start(iterator, call->in[0], call) : NULL;
    _unref_ Dealer *dealer = pipeline ? memory_alloc(dealer_size(iterator->n_shards), call->status) : NULL;
    if (!dealer)
        return -1;
    *dealer = (Dealer){{1, dealer_destroy}, ++incarnations, .n_shards = iterator->n_shards};
    for (int i = 0; i < dealer->n_shards; i++)
        dealer->shards[i] = (Shard){{&dealer->structure}};
    TRY(structure_copy(&dealer->structure, &iterator->structure, call->status));
    iterator_resource_set(iterator, pipeline, dealer);
    return (call->out[0] = scalar_new(DT_INT64, dealer->incarnation, call->status)) ? 0 : -1;
}

static int init_cpu(Call *call) {
    return call_on_strand(call, "its dataset to be opened", initialize);
}

static int deal(Dealer *dealer, Pipeline *pipeline, Status *status) {
    Shard *shard = &dealer->shards[dealer->next];
    Tensor **element = backlog_add(&shard->elements, status);
    if (!element)
        return -1;
    int result = pipeline_next(pipeline, element, status);
    if (result == 0 || (result < 0 && status->code == STATUS_CANCELLED)) {
        shard->elements.count--;
        return result < 0 ? -1 : status_set(status, STATUS_OUT_OF_RANGE, "End of sequence");
    }
    if (result < 0)
        status_copy(&shard->failure, status);
    status_clear(status);
    dealer->next = (dealer->next + 1) % dealer->n_shards;
    return 0;
}

static int next_from_shard(Call *call) {
    _unref_ IteratorResource *iterator = call_resource(call, 0, &multi_device_iterator_kind, NULL);
    _unref_ Dealer *dealer = NULL;
    _unref_ Pipeline *pipeline = iterator ? iterator_resource_get(iterator, (void **)&dealer, call->status) : NULL;
    if (!pipeline)
        return -1;
    int64_t index = tensor_index(call->in[1], 0);
    if (index < 0 || index >= dealer->n_shards)
        return call_invalid(call, "There is no shard %" PRId64 " among %d", index, dealer->n_shards);
    if (tensor_index(call->in[2], 0) != dealer->incarnation)
        return call_invalid(call, "Invalid incarnation id: the multi-device iterator has been initialised again");
    TRY(structure_check_types(call->state, dealer->structure.types, dealer->structure.width, call->status));

    _cleanup_(turn_endp) Turn *turn = turn_take(&dealer->turn, call->status);
    if (!turn)
        return -1;
    Shard *shard = &dealer->shards[index];
    while (shard->elements.count == 0)
        TRY(deal(dealer, pipeline, call->status));
    element_move(call->out, backlog_at(&shard->elements, 0), call->n_out);
    backlog_drop(&shard->elements, 1);
    return call->out[0] ? 0 : status_copy(call->status, &shard->failure);
}

static int next_from_shard_cpu(Call *call) {
    TRY(tensor_check_rank(call->in[1], 0, "shard_num", call->status));
    TRY(tensor_check_rank(call->in[2], 0, "incarnation_id", call->status));
    return call_on_strand(call, "the next element of its shard", next_from_shard);
}

OP_TABLE({"MultiDeviceIteratorInit",
          "dataset: variant, multi_device_iterator: resource, max_buffer_size: int64 -> incarnation_id: int64",
          .flags = OP_STATEFUL | OP_BLOCKS, .cpu = init_cpu},
         {"MultiDeviceIteratorGetNextFromShard",
          "multi_device_iterator: resource, shard_num: int32, incarnation_id: int64 -> components: output_types[]",
          "output_shapes: list(shape)", .flags = OP_STATEFUL | OP_BLOCKS, STRUCTURE_STATE, .cpu = next_from_shard_cpu});
