/* The ops that use a reader. All but the counters run on a strand and have the reader's turn. */
#include "common/proto.h"
#include "common/varint.h"
#include "kernels/io/data-dirs.h"
#include "kernels/io/file-op.h"
#include "kernels/io/queue-reader.h"
#include "kernels/state/handle-ref.h"
#include "proto/reader.pb-c.h"

/* The `variant` of a row. */
typedef struct Action {
    int (*run)(QueueReader *reader, Call *call);
} Action;

/* The state of a reading op is the kernel that takes a unit from its queue. */
static int read_init(const OpNode *node, void *state, Status *status) {
    AttrList types = ATTR_LIST__INIT;
    types.n_type = 1;
    types.type = &(int32_t){DT_STRING};
    AttrValue value = {.value_case = ATTR_VALUE__VALUE_LIST, .list = &types};
    const char *op = node->input_types[1] == DT_RESOURCE ? "QueueDequeueV2" : "QueueDequeue";
    OpNode dequeue = {node->name, op, node->device, 1, &(Attr *){&(Attr){.key = "component_types", &value}},
                      op_find(op)};
    ARENA(arena);
    TRY(op_node_bind(&dequeue, op_signature(dequeue.op), &arena, status));
    return (*(Kernel **)state = kernel_new(&dequeue, status)) ? 0 : -1;
}

static void read_destroy(void *state) {
    object_unref(*(Kernel **)state);
}

static int begin_unit(QueueReader *reader, Call *call) {
    _cleanup_(tensor_unrefp) Tensor *unit = NULL;
    TRY(strand_call(*(Kernel **)call->state, call->in + 1, &unit, call));
    if (unit->count != 1)
        return call_invalid(call, "A reader needs a queue of single strings, but got shape %s",
                            SHAPE_TEXT(&unit->shape));
    if (!(reader->unit = object_ref(tensor_object(unit, 0)) ?: string_new("", 0, call->status)))
        return -1;
    if (!reader->spec.format->begin)
        return 0;
    const char *path = data_path_from_string(reader->unit, call->status);
    if (!path || reader_open(&reader->file, path, reader->spec.compression, call->status) < 0 ||
        reader->spec.format->begin(reader, call->status) < 0)
        return file_op_failed(call->kernel, call->status);
    return 0;
}

static int read_whole_unit(const QueueReader *reader, String **ret, Status *status) {
    const char *path = reader->spec.format->reads_file ? data_path_from_string(reader->unit, status) : "";
    *ret = !path ? NULL : reader->spec.format->reads_file ? file_read_all(path, status) : object_ref(reader->unit);
    return *ret ? 1 : -1;
}

/* Appends a key and a value, as references. Returns 1 unless the unit is finished. */
static int read_one(QueueReader *reader, Buffer *found, Call *call) {
    const ReaderFormat *format = reader->spec.format;
    _unref_ String *value = NULL;
    int64_t number = 0;
    int result = format->read ? format->read(reader, &value, &number, call->status)
                              : read_whole_unit(reader, &value, call->status);
    if (result <= 0)
        return result < 0 ? file_op_failed(call->kernel, call->status) : 0;
    BUFFER(text, call->status);
    buffer_append_string(&text, reader->unit);
    if (format->read)
        buffer_printf(&text, ":%" PRId64, number);
    _unref_ String *key = text.failed ? NULL : string_new(text.data ?: "", text.size, call->status);
    String **pair = key ? (String **)buffer_extend(found, 2 * sizeof(String *)) : NULL;
    if (!pair)
        return -1;
    pair[0] = g_steal_pointer(&key);
    pair[1] = g_steal_pointer(&value);
    reader->records_produced++;
    return format->read != NULL;
}

/* As in TensorFlow, the end of a unit also ends a batch. A unit that fails is dropped. */
static int read_some(QueueReader *reader, int64_t wanted, Buffer *found, Call *call) {
    while (found->size / (2 * sizeof(String *)) < (uint64_t)wanted) {
        TRY(strand_check(call->status));
        int result = !reader->unit && begin_unit(reader, call) < 0 ? -1 : read_one(reader, found, call);
        if (result > 0)
            continue;
        queue_reader_close(reader);
        TRY(result);
        reader->units_completed++;
        if (found->size > 0)
            break;
    }
    return 0;
}

static int read_records(QueueReader *reader, Call *call) {
    bool batched = call->n_in > 2;
    if (batched && (call->in[2]->shape.rank != 0 || tensor_index(call->in[2], 0) < 0))
        return call_invalid(call, "num_records must be a scalar that is not negative");
    BUFFER(found, call->status);
    int result = read_some(reader, batched ? tensor_index(call->in[2], 0) : 1, &found, call);
    int64_t count = (int64_t)(found.size / sizeof(String *));
    const Shape *shape = batched ? SHAPE(count / 2) : SHAPE();
    if (result == 0 && (!call_output(call, 0, shape) || !call_output(call, 1, shape)))
        result = -1;
    for (int64_t i = 0; i < count; i++)
        if (result == 0)
            tensor_set_object(call->out[i % 2], i / 2, ((String **)found.data)[i]);
        else
            object_unref(((String **)found.data)[i]);
    return result;
}

static int reset(QueueReader *reader, Call *call) {
    queue_reader_close(reader);
    reader->units_completed = reader->records_produced = 0;
    return 0;
}

static int check_has_state(const QueueReader *reader, Call *call) {
    if (!reader->spec.format->read)
        return 0;
    return status_set(call->status, STATUS_UNIMPLEMENTED, "The state of a %s cannot be saved",
                      reader->spec.format->name);
}

static int serialize(QueueReader *reader, Call *call) {
    TRY(check_has_state(reader, call));
    ReaderBaseState state = READER_BASE_STATE__INIT;
    state.work_started = state.work_finished = reader->units_completed;
    state.num_records_produced = reader->records_produced;
    uint8_t bytes[3 * (1 + VARINT_MAX_BYTES)];
    size_t size = protobuf_c_message_pack(&state.base, bytes);
    return call_output(call, 0, SHAPE()) ? tensor_set_string(call->out[0], 0, bytes, size, call->status) : -1;
}

static int restore(QueueReader *reader, Call *call) {
    TRY(check_has_state(reader, call));
    TRY(tensor_check_rank(call->in[1], 0, "state", call->status));
    const String *bytes = tensor_object(call->in[1], 0);
    ARENA(arena);
    const ReaderBaseState *state =
        proto_unpack(&arena, &reader_base_state__descriptor, string_data(bytes), string_size(bytes), call->status);
    if (!state || state->base.n_unknown_fields > 0 || state->work_started < 0 ||
        state->work_started > state->work_finished || state->num_records_produced < 0)
        return call_invalid(call, "Could not parse state for %s '%s'", reader->spec.format->name,
                            reader->resource.id.name);
    reader->units_completed = state->work_finished;
    reader->records_produced = state->num_records_produced;
    return 0;
}

static int run_action(Call *call) {
    _unref_ QueueReader *reader = call_handled_resource(call, &queue_reader_kind);
    _cleanup_(turn_endp) Turn *turn = reader ? turn_take(&reader->turn, call->status) : NULL;
    return turn ? ((const Action *)call->kernel->op->variant)->run(reader, call) : -1;
}

static int action_cpu(Call *call) {
    return call_on_strand(call, call->n_out == 2 ? "a record, or a file name from its queue" : "its reader",
                          run_action);
}

static int count_cpu(Call *call) {
    _unref_ QueueReader *reader = call_handled_resource(call, &queue_reader_kind);
    if (!reader || !call_output(call, 0, SHAPE()))
        return -1;
    tensor_set_index(call->out[0], 0, call->kernel->op->variant ? reader->units_completed : reader->records_produced);
    return 0;
}

#define ACTION(function) .flags = OP_STATEFUL | OP_BLOCKS, .variant = &(const Action){function}, .cpu = action_cpu
#define READ ACTION(read_records), OP_STATE(Kernel *, read_init), .destroy = read_destroy
#define COUNT .flags = OP_STATEFUL, .cpu = count_cpu

/* clang-format off */
#define READING_ROWS(version, type) \
    {"ReaderRead" version, "reader_handle: " type ", queue_handle: " type " -> key: string, value: string", READ}, \
    {"ReaderReadUpTo" version, \
     "reader_handle: " type ", queue_handle: " type ", num_records: int64 -> keys: string, values: string", READ}, \
    {"ReaderReset" version, "reader_handle: " type " ->", ACTION(reset)}, \
    {"ReaderSerializeState" version, "reader_handle: " type " -> state: string", ACTION(serialize)}, \
    {"ReaderRestoreState" version, "reader_handle: " type ", state: string ->", ACTION(restore)}, \
    {"ReaderNumRecordsProduced" version, "reader_handle: " type " -> records_produced: int64", COUNT}, \
    {"ReaderNumWorkUnitsCompleted" version, "reader_handle: " type " -> units_completed: int64", COUNT, \
     .variant = "units"}
/* clang-format on */

OP_TABLE(READING_ROWS("", "ref string"), READING_ROWS("V2", "resource"));
