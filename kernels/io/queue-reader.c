/* The formats, and the ops that make readers. */
#include "kernels/io/queue-reader.h"

#include "kernels/io/records.h"
#include "kernels/state/handle-ref.h"

void queue_reader_close(QueueReader *reader) {
    g_clear_pointer(&reader->unit, object_unref);
    reader_close(&reader->file);
    buffer_clear(&reader->overlap);
    reader->overlap = (Buffer){0};
    reader->count = 0;
}

/* A read may be under way, so the file stays open until the last reference goes. */
static void keep_until_freed(Resource *resource) {
}

static void finalize(Resource *resource) {
    queue_reader_close((QueueReader *)resource);
}

static void describe(Resource *resource, ResourceInfo *info) {
    QueueReader *reader = (QueueReader *)resource;
    g_snprintf(info->state, sizeof info->state, "%s, %" PRId64 " records", reader->spec.format->name,
               (int64_t)reader->records_produced);
}

const ResourceKind queue_reader_kind = {"reader", sizeof(QueueReader), keep_until_freed, finalize, describe};

static int read_line(QueueReader *reader, String **ret, int64_t *ret_number, Status *status) {
    *ret_number = ++reader->count;
    return reader_line(&reader->file, ret, status);
}

static int skip_lines(QueueReader *reader, Status *status) {
    for (int result = 1; result > 0 && reader->count < reader->spec.header;) {
        _unref_ String *line = NULL;
        TRY(result = read_line(reader, &line, &(int64_t){0}, status));
    }
    return 0;
}

static int read_record(QueueReader *reader, String **ret, int64_t *ret_number, Status *status) {
    *ret_number = reader_position(&reader->file);
    return reader_record(&reader->file, ret, status);
}

static int skip_bytes(QueueReader *reader, Status *status) {
    return reader_read(&reader->file, NULL, reader->spec.header, status) < 0 ? -1 : 0;
}

/* A record counts only if a footer's worth of bytes follows it. */
static int read_fixed(QueueReader *reader, String **ret, int64_t *ret_number, Status *status) {
    const ReaderSpec *spec = &reader->spec;
    Buffer *overlap = &reader->overlap;
    overlap->status = status;
    int64_t needed = spec->record_bytes + spec->footer_bytes, missing = needed - (int64_t)overlap->size, got;
    char *room = buffer_extend(overlap, missing);
    if (overlap->failed)
        return -1;
    TRY(got = reader_read(&reader->file, room, missing, status));
    if (got < missing)
        return 0;
    TRY(reader_read(&reader->file, NULL, spec->hop_bytes - needed, status));
    if (!(*ret = string_new(overlap->data, spec->record_bytes, status)))
        return -1;
    overlap->size = MAX(needed - spec->hop_bytes, 0);
    memmove(overlap->data, overlap->data + needed - overlap->size, overlap->size);
    *ret_number = reader->count++;
    return 1;
}

static const ReaderFormat identity = {"IdentityReader"}, whole_file = {"WholeFileReader", .reads_file = true},
                          text_line = {"TextLineReader", skip_lines, read_line},
                          tf_record = {"TFRecordReader", skip_bytes, read_record},
                          fixed_length = {"FixedLengthRecordReader", skip_bytes, read_fixed};

typedef struct ReaderNode {
    Tensor *handle;
    ReaderSpec spec;
} ReaderNode;

static int read_size(const OpNode *node, const char *name, int64_t least, int64_t *ret, Status *status) {
    if (!attr_declared(node, name) || ((*ret = attr_int(node, name)) >= least && *ret < INT64_MAX / 2))
        return 0;
    return status_invalid(status, "%s must be >= %" PRId64 " and of a possible size, but is %" PRId64, name, least,
                          *ret);
}

static int create_init(const OpNode *node, void *state, Status *status) {
    ReaderSpec *spec = &((ReaderNode *)state)->spec;
    spec->format = node->op->variant;
    TRY(read_size(node, "skip_header_lines", 0, &spec->header, status));
    TRY(read_size(node, "header_bytes", 0, &spec->header, status));
    TRY(read_size(node, "record_bytes", 1, &spec->record_bytes, status));
    TRY(read_size(node, "footer_bytes", 0, &spec->footer_bytes, status));
    TRY(read_size(node, "hop_bytes", 0, &spec->hop_bytes, status));
    spec->hop_bytes = spec->hop_bytes ?: spec->record_bytes;
    const char *attr = attr_declared(node, "encoding") ? "encoding" : "compression_type";
    g_autofree char *name = attr_declared(node, attr) ? attr_string(node, attr) : NULL;
    int compression = compression_parse(name ?: "", status);
    TRY(compression);
    spec->compression = compression;
    return (((ReaderNode *)state)->handle = handle_tensor_for_node(node, true, status)) ? 0 : -1;
}

static void create_destroy(void *state) {
    tensor_unref(((ReaderNode *)state)->handle);
}

static int setup(Resource *resource, Call *call) {
    ((QueueReader *)resource)->spec = ((ReaderNode *)call->state)->spec;
    return 0;
}

static int create_cpu(Call *call) {
    Tensor *handle = ((ReaderNode *)call->state)->handle;
    _unref_ QueueReader *reader = handle_resolve(tensor_object(handle, 0), &queue_reader_kind, setup, call);
    return reader ? call_output_handle(call, handle) : -1;
}

#define CREATE(attrs, format) \
    attrs "container: string = ''; shared_name: string = ''", \
        .flags = OP_STATEFUL, .variant = &(format), OP_STATE(ReaderNode, create_init), .destroy = create_destroy, \
        .cpu = create_cpu
#define FIXED "header_bytes: int = 0; record_bytes: int; footer_bytes: int = 0; hop_bytes: int = 0;"

/* clang-format off */
#define READER_ROWS(version, handle, encoding) \
    {"IdentityReader" version, handle, CREATE("", identity)}, \
    {"WholeFileReader" version, handle, CREATE("", whole_file)}, \
    {"TextLineReader" version, handle, CREATE("skip_header_lines: int = 0;", text_line)}, \
    {"TFRecordReader" version, handle, CREATE("compression_type: string = '';", tf_record)}, \
    {"FixedLengthRecordReader" version, handle, CREATE(FIXED encoding, fixed_length)}
/* clang-format on */

OP_TABLE(READER_ROWS("", "-> reader_handle: ref string", ""),
         READER_ROWS("V2", "-> reader_handle: resource", "encoding: string = '';"));
