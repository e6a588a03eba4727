#include "kernels/summary/writer.h"

#include <unistd.h>

#include "kernels/io/checksum.h"
#include "kernels/io/records.h"
#include "kernels/parse/wire.h"
#include "kernels/resource.h"
#include "kernels/summary/summary.h"

typedef enum EventField {
    EVENT_WALL_TIME = 1,
    EVENT_STEP,
    EVENT_FILE_VERSION,
    EVENT_GRAPH_DEF,
    EVENT_SUMMARY
} EventField;

typedef struct Writer {
    Resource resource;
    char *path; /* NULL until the file is there, and after it is closed. */
} Writer;

static void writer_clear(Resource *resource) {
    g_clear_pointer(&((Writer *)resource)->path, g_free);
}

static void writer_describe(Resource *resource, ResourceInfo *info) {
    const char *path = ((Writer *)resource)->path;
    g_snprintf(info->state, sizeof info->state, "%s", path ? "open" : "closed");
}

static const ResourceKind writer_kind = {"summary writer", sizeof(Writer), writer_clear, NULL, writer_describe};

static void append_checked(Buffer *record, const void *data, size_t size) {
    uint32_t checksum = GUINT32_TO_LE(checksum_mask(checksum_extend(0, data, size)));
    buffer_append(record, data, size);
    buffer_append(record, &checksum, sizeof checksum);
}

/* As a record of a TFRecord file. */
static int append_record(const char *path, Span event, Status *status) {
    BUFFER(record, status);
    append_checked(&record, &(uint64_t){GUINT64_TO_LE(event.size)}, sizeof(uint64_t));
    append_checked(&record, event.data, event.size);
    return record.failed ? -1 : file_append(path, record.data, record.size, status);
}

static int pack_event(Buffer *event, int64_t step, EventField what, Span bytes) {
    double now = (double)g_get_real_time() / G_USEC_PER_SEC;
    buffer_append_varint(event, WIRE_TAG(EVENT_WALL_TIME, WIRE_FIXED64));
    buffer_append(event, &now, sizeof now);
    buffer_append_varint(event, WIRE_TAG(EVENT_STEP, WIRE_VARINT));
    buffer_append_varint(event, step);
    wire_append(event, what, bytes);
    return event->failed ? -1 : 0;
}

/* With `event` NULL it only checks that the writer is open. */
static int write_packed(Call *call, const Span *event) {
    _unref_ Writer *writer = call_resource(call, 0, &writer_kind, NULL);
    if (!writer)
        return -1;
    RESOURCE_LOCKED(&writer->resource);
    if (!writer->path)
        return status_set(call->status, STATUS_NOT_FOUND, "The summary writer has no file");
    return event ? append_record(writer->path, *event, call->status) : 0;
}

static int write_event(Call *call, EventField what, Span bytes) {
    TRY(tensor_check_rank(call->in[1], 0, "step", call->status));
    BUFFER(event, call->status);
    TRY(pack_event(&event, tensor_index(call->in[1], 0), what, bytes));
    return write_packed(call, &(Span){event.data ?: "", event.size});
}

int writer_add_summary(Call *call, Span summary) {
    return write_event(call, EVENT_SUMMARY, summary);
}

static int no_setup(Resource *resource, Call *call) {
    return 0;
}

/* The file is made outside the resource's setup, which runs with every container locked. */
static int create_file(Call *call) {
    static atomic_int files;
    for (int i = 1; i < call->n_in; i++)
        TRY(tensor_check_rank(call->in[i], 0, "Each setting of a writer", call->status));
    const char *directory = call_path(call, 1), *suffix = tensor_span(call->in[4], 0).data;
    _unref_ Writer *writer = directory ? call_resource(call, 0, &writer_kind, no_setup) : NULL;
    if (!writer)
        return -1;
    RESOURCE_LOCKED(&writer->resource);
    if (writer->path)
        return 0;
    g_autofree char *name =
        g_strdup_printf("events.out.tfevents.%010" PRId64 ".%s.%d.%d%s%.255s", g_get_real_time() / G_USEC_PER_SEC,
                        g_get_host_name(), getpid(), files++, *suffix == '.' ? "" : ".", suffix);
    g_autofree char *path = g_build_filename(directory, name, NULL);
    BUFFER(first, call->status);
    TRY(pack_event(&first, 0, EVENT_FILE_VERSION, SPAN("brain.Event:2")));
    _cleanup_(record_writer_clear) RecordWriter records = {0};
    TRY(record_writer_open(&records, path, COMPRESSION_NONE, call->status));
    TRY(record_writer_add(&records, first.data, first.size, call->status));
    TRY(record_writer_commit(&records, call->status));
    writer->path = g_steal_pointer(&path);
    return 0;
}

static int check_message(Call *call, const char *type, Span bytes) {
    for (WireField field; wire_next(&bytes, &field);)
        continue;
    return bytes.size == 0 ? 0 : status_set(call->status, STATUS_DATA_LOSS, "Bad %s binary proto: it is damaged", type);
}

static int write_summaries(Call *call) {
    BUFFER(merged, call->status);
    for (int64_t i = 0; i < call->in[2]->count; i++) {
        TRY(check_message(call, "tf.compat.v1.Summary", tensor_span(call->in[2], i)));
        buffer_append_span(&merged, tensor_span(call->in[2], i));
    }
    return merged.failed ? -1 : writer_add_summary(call, (Span){merged.data ?: "", merged.size});
}

static int write_graph(Call *call) {
    TRY(tensor_check_rank(call->in[2], 0, "The graph", call->status));
    return write_event(call, EVENT_GRAPH_DEF, tensor_span(call->in[2], 0));
}

static int import_event(Call *call) {
    TRY(tensor_check_rank(call->in[1], 0, "event", call->status));
    Span event = tensor_span(call->in[1], 0);
    TRY(check_message(call, "tf.Event", event));
    return write_packed(call, &event);
}

static int flush_cpu(Call *call) {
    return write_packed(call, NULL);
}

static int close_cpu(Call *call) {
    Handle *handle = handle_from_tensor(call->in[0], call->status);
    return handle && flush_cpu(call) == 0 ? handle_delete(handle, call) : -1;
}

static int handle_init(const OpNode *node, void *state, Status *status) {
    return (*(Tensor **)state = handle_tensor_for_node(node, false, status)) ? 0 : -1;
}

static void handle_destroy(void *state) {
    tensor_unref(*(Tensor **)state);
}

static int handle_cpu(Call *call) {
    return (call->out[0] = handle_tensor_for_run(*(Tensor **)call->state, call->status)) ? 0 : -1;
}

OP_TABLE({"SummaryWriter", "-> writer: resource", "shared_name: string = ''; container: string = ''",
          .flags = OP_STATEFUL, OP_STATE(Tensor *, handle_init), .destroy = handle_destroy, .cpu = handle_cpu},
         {"CreateSummaryFileWriter",
          "writer: resource, logdir: string, max_queue: int32, flush_millis: int32, filename_suffix: string ->",
          FILE_OP(create_file)},
         {"FlushSummaryWriter", "writer: resource ->", .flags = OP_STATEFUL | OP_SLOW, .cpu = flush_cpu},
         {"CloseSummaryWriter", "writer: resource ->", .flags = OP_STATEFUL | OP_SLOW, .cpu = close_cpu},
         {"WriteRawProtoSummary", WRITER_INPUTS "tensor: string ->", FILE_OP(write_summaries)},
         {"WriteGraphSummary", WRITER_INPUTS "tensor: string ->", FILE_OP(write_graph)},
         {"ImportEvent", "writer: resource, event: string ->", FILE_OP(import_event)}, );
