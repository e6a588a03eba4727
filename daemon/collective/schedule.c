#include "daemon/collective/schedule.h"

#include <stdlib.h>

#define STOCK_ALIGNMENT 64
#define STOCK_FIELD_BYTES (4 << 20)
#define STOCK_SUBDIVS_PER_DEVICE 2
/* Up to this much sent by each member, one round trip beats the ring's fewer bytes. */
#define DIRECT_BYTES (128 << 10)
/* A field is merged while it is still in the cache, and the next ones travel meanwhile. */
#define PIPELINE_FIELD_BYTES (1 << 20)
#define PIPELINE_FIELDS_PER_MEMBER 2

typedef struct Builder {
    Schedule schedule;
    const CollectiveSpec *spec;
    const DeviceGroup *group;
    int rank, size;
    int64_t count, element_bytes; /* Of the result. */
    int64_t offset, length;       /* The part that the next moves are about. */
} Builder;

static Move *last_move(const Builder *builder) {
    GArray *moves = builder->schedule.moves;
    return moves->len > 0 ? &g_array_index(moves, Move, moves->len - 1) : NULL;
}

static Move *add(Builder *builder, MoveKind kind, int peer) {
    g_array_append_vals(builder->schedule.moves, &(Move){kind, peer, builder->offset, builder->length, builder->offset},
                        1);
    return last_move(builder);
}

static Move *add_keyed(Builder *builder, MoveKind kind, int peer, int a, int b, int c) {
    Move *move = add(builder, kind, peer);
    g_snprintf(move->key, sizeof move->key, ":%d:%d:%d", a, b, c);
    return move;
}

static void end_lane(Builder *builder) {
    Move *move = last_move(builder);
    if (move && !move->ends_lane) {
        move->ends_lane = true;
        builder->schedule.n_lanes++;
    }
}

typedef struct Ring {
    int position, previous, next; /* The last two are ranks. */
} Ring;

/* A subdivision's offset rotates the devices of each task, and a negative one also reverses them. */
static int rank_at(const DeviceGroup *group, int position, int64_t offset) {
    position = (position + group->size) % group->size;
    int task = group->members[position].task_rank, start = group->task_starts[task];
    int devices = device_group_task_size(group, task), rotated = (int)((position - start + llabs(offset)) % devices);
    return start + (offset < 0 ? devices - 1 - rotated : rotated);
}

static Ring ring_with_offset(const Builder *builder, int64_t offset) {
    int position = 0;
    while (rank_at(builder->group, position, offset) != builder->rank)
        position++;
    return (Ring){position, rank_at(builder->group, position - 1, offset),
                  rank_at(builder->group, position + 1, offset)};
}

static void ring_receive(Builder *builder, MoveKind kind, Ring ring, int pass, int field) {
    add_keyed(builder, kind, ring.previous, pass, field, (ring.position + builder->size - 1) % builder->size);
}

static void ring_send(Builder *builder, MoveKind kind, Ring ring, int pass, int field) {
    add_keyed(builder, kind, ring.next, pass, field, ring.position);
}

/* The field goes round once from position `start` to be merged, and on again to be copied. */
static void reduce_field(Builder *builder, Ring ring, int field, int64_t field_length, int start) {
    builder->offset = field * field_length;
    builder->length = MIN(field_length, builder->count - builder->offset);
    int hops = (ring.position - start + builder->size) % builder->size, last = builder->size - 1;
    if (hops > 0)
        ring_receive(builder, MOVE_MERGE, ring, 0, field);
    if (hops < last) {
        ring_send(builder, hops == 0 ? MOVE_SEND_INPUT : MOVE_SEND, ring, 0, field);
        ring_receive(builder, MOVE_RECEIVE, ring, 1, field);
    } else if (builder->spec->divides) {
        add(builder, MOVE_DIVIDE, -1);
    }
    if (hops != last - 1)
        ring_send(builder, MOVE_SEND, ring, 1, field);
    end_lane(builder);
}

static int64_t divide_up(int64_t dividend, int64_t divisor) {
    return (dividend + divisor - 1) / divisor;
}

static int stock_subdivs(const Builder *builder) {
    const CollectiveSpec *spec = builder->spec;
    if (spec->n_subdiv_offsets > 0)
        return (int)spec->n_subdiv_offsets;
    if (spec->max_subdivs_per_device < 0)
        return 1;
    int64_t most = MIN(spec->max_subdivs_per_device ?: STOCK_SUBDIVS_PER_DEVICE, INT32_MAX) *
                   (builder->size / builder->group->n_tasks);
    int subdivs = 1;
    while (subdivs < most && builder->count * builder->element_bytes / builder->size / subdivs > STOCK_FIELD_BYTES)
        subdivs++;
    return subdivs;
}

static int64_t stock_offset(const Builder *builder, int subdiv, int subdivs) {
    if (builder->spec->n_subdiv_offsets > 0)
        return builder->spec->subdiv_offsets[subdiv];
    int64_t stride = MAX(builder->size / builder->group->n_tasks / subdivs, 1);
    return stride * (subdiv % 2 ? -subdiv : subdiv);
}

static void stock_reduce(Builder *builder) {
    int subdivs = stock_subdivs(builder);
    int64_t bytes = divide_up(builder->count, (int64_t)builder->size * subdivs) * builder->element_bytes;
    /* Stock pads even a size that is aligned already. */
    int64_t length = (bytes / STOCK_ALIGNMENT + 1) * STOCK_ALIGNMENT / builder->element_bytes;
    for (int field = 0; field * length < builder->count; field++)
        reduce_field(builder, ring_with_offset(builder, stock_offset(builder, field % subdivs, subdivs)), field, length,
                     field / subdivs);
}

static void pipelined_reduce(Builder *builder) {
    int64_t rounds = divide_up(builder->count * builder->element_bytes, (int64_t)builder->size * PIPELINE_FIELD_BYTES);
    int64_t length = divide_up(builder->count, rounds * builder->size);
    Ring ring = ring_with_offset(builder, 0);
    for (int field = 0; field * length < builder->count; field++)
        reduce_field(builder, ring, field, length, field % builder->size);
    builder->schedule.window = PIPELINE_FIELDS_PER_MEMBER * builder->size;
}

static void ring_gather(Builder *builder) {
    Ring ring = ring_with_offset(builder, 0);
    builder->length = builder->count / builder->size;
    for (int field = 0; builder->length > 0 && field < builder->size; field++) {
        builder->offset = field * builder->length;
        if (field == builder->rank)
            add(builder, MOVE_KEEP, -1)->input_offset = 0;
        else
            ring_receive(builder, MOVE_RECEIVE, ring, 0, field);
        if (field != ring.next)
            ring_send(builder, MOVE_SEND, ring, 0, field);
        end_lane(builder);
    }
}

static void add_direct(Builder *builder, MoveKind kind, int from, int to, int64_t input_offset) {
    Move *move = add_keyed(builder, kind, from == builder->rank ? to : from, -1, from, to);
    move->input_offset = input_offset;
    if (!builder->group->generation)
        g_snprintf(move->key, sizeof move->key, "%d%d", from, to);
}

/* Every member sends every other `length` elements: all its input, or if it `scatters` a part for each. */
static void exchange_directly(Builder *builder, int64_t length, bool scatters) {
    builder->length = length;
    for (int peer = 0; peer < builder->size; peer++) {
        int place = builder->spec->kind == COLLECTIVE_ALL_TO_ALL ? builder->group->members[peer].chosen_place : 0;
        builder->offset = (place ? place - 1 : peer) * length;
        add_direct(builder, peer == builder->rank ? MOVE_KEEP : MOVE_SEND_INPUT, builder->rank, peer,
                   scatters ? peer * length : 0);
        if (peer != builder->rank)
            add_direct(builder, MOVE_RECEIVE, peer, builder->rank, 0);
        end_lane(builder);
    }
}

static int tree_parent(int node, int root) {
    return node == root ? -1 : root == 0 ? (node - 1) / 2 : node < 2 ? root : node / 2 - 1;
}

static void add_tree(Builder *builder, int subdiv, const int *ranks, int count, int own, int root) {
    int parent = tree_parent(own, root);
    if (parent >= 0)
        add_keyed(builder, MOVE_RECEIVE, ranks[parent], subdiv, parent, own);
    for (int node = 0; node < count; node++)
        if (tree_parent(node, root) == own)
            add_keyed(builder, MOVE_SEND, ranks[node], subdiv, own, node);
}

/* One tree reaches a device on each task, and from there another reaches the task's other devices. */
static void broadcast(Builder *builder, int source) {
    const DeviceGroup *group = builder->group;
    g_autofree int *ranks = g_new0(int, group->size);
    int task = group->members[builder->rank].task_rank, source_task = group->members[source].task_rank;
    builder->length = builder->count;
    for (int i = 0; i < group->n_tasks; i++)
        ranks[i] = i == source_task ? source : group->task_starts[i];
    int head = ranks[task], start = group->task_starts[task];
    if (head == builder->rank)
        add_tree(builder, 0, ranks, group->n_tasks, task, source_task);
    for (int i = 0; i < device_group_task_size(group, task); i++)
        ranks[i] = start + i;
    add_tree(builder, task + (group->n_tasks > 1), ranks, device_group_task_size(group, task), builder->rank - start,
             head - start);
    end_lane(builder);
}

Schedule schedule_new(const CollectiveSpec *spec, const DeviceGroup *group, int rank, int source) {
    Builder builder = {{g_array_new(FALSE, FALSE, sizeof(Move))},
                       spec,
                       group,
                       rank,
                       group->size,
                       shape_product(&spec->shape, 0, spec->shape.rank),
                       (int64_t)dtype_size(spec->dtype)};
    int64_t share = builder.count / group->size;
    int64_t sent = (spec->kind == COLLECTIVE_GATHER ? share : builder.count) * builder.element_bytes;
    bool direct = group->size == 1 || (group->generation && sent <= DIRECT_BYTES / (group->size - 1));
    builder.schedule.folds = spec->kind == COLLECTIVE_REDUCE_SCATTER || (spec->kind == COLLECTIVE_REDUCE && direct);
    if (spec->kind == COLLECTIVE_BROADCAST)
        broadcast(&builder, source);
    else if (builder.schedule.folds)
        exchange_directly(&builder, builder.count, spec->kind == COLLECTIVE_REDUCE_SCATTER);
    else if (spec->kind == COLLECTIVE_ALL_TO_ALL || direct)
        exchange_directly(&builder, share, spec->kind == COLLECTIVE_ALL_TO_ALL);
    else if (spec->kind == COLLECTIVE_GATHER)
        ring_gather(&builder);
    else if (group->generation)
        pipelined_reduce(&builder);
    else
        stock_reduce(&builder);
    return builder.schedule;
}

char *collective_describe(CollectiveKind kind, DType dtype, const Shape *shape) {
    static const char *const names[] = {"all-reduce", "broadcast", "gather", "permute", "all-to-all", "reduce-scatter"};
    if ((size_t)kind >= G_N_ELEMENTS(names))
        return g_strdup("joining the group");
    return g_strdup_printf("%s of %s%s", names[kind], dtype_name(dtype), SHAPE_TEXT(shape));
}
