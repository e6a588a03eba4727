#include "daemon/check/graph-file.h"

#include <errno.h>
#include <grpc/slice.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/rpc/message.h"

#define TEXT_SAMPLE_BYTES 4096

static char *find_file(const char *path, Status *status) {
    if (!g_file_test(path, G_FILE_TEST_IS_DIR))
        return g_strdup(path);
    static const char *const names[] = {"saved_model.pb", "saved_model.pbtxt"};
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        g_autofree char *file = g_build_filename(path, names[i], NULL);
        if (access(file, F_OK) == 0 || errno != ENOENT)
            return g_steal_pointer(&file);
    }
    status_invalid(status, "%s is a directory without a saved_model.pb", path);
    return NULL;
}

static int read_file(const char *path, char **ret, size_t *ret_size, Status *status) {
    struct stat about;
    if (stat(path, &about) < 0 || access(path, R_OK) < 0)
        return status_invalid(status, "Cannot read %s: %s", path, g_strerror(errno));
    if (about.st_size > MESSAGE_MAX_BYTES)
        return status_invalid(status, "%s is longer than a graph can be, which is 2 GiB", path);
    if (!S_ISREG(about.st_mode) && !S_ISFIFO(about.st_mode))
        return status_invalid(status, "%s is not a file", path);
    g_autoptr(GError) error = NULL;
    return g_file_get_contents(path, ret, ret_size, &error) ? 0 : status_invalid(status, "%s", error->message);
}

/* Protobuf has no magic number, and much that is not a graph decodes as one. */
static bool is_graph(const GraphDef *graph) {
    if (!graph)
        return false;
    for (size_t i = 0; i < graph->n_node; i++)
        if (!*graph->node[i]->name || !g_ascii_isgraph(*graph->node[i]->op))
            return false;
    size_t n_functions = graph->library ? graph->library->n_function : 0;
    for (size_t i = 0; i < n_functions; i++)
        if (!graph->library->function[i]->signature || !*graph->library->function[i]->signature->name)
            return false;
    return graph->n_node + n_functions > 0;
}

static SavedModel *decode_as(const ProtobufCMessageDescriptor *type, grpc_byte_buffer *bytes, Arena *arena,
                             Status *status) {
    void *message = message_decode(bytes, type, arena, status);
    SavedModel *model = message;
    if (message && type != &saved_model__descriptor) {
        if (!(model = proto_new(arena, saved_model, status)) ||
            !(model->meta_graphs = proto_new_list(arena, meta_graph_def, model->n_meta_graphs = 1, status)))
            return NULL;
        model->meta_graphs[0]->graph_def =
            type == &graph_def__descriptor ? message : ((MetaGraphDef *)message)->graph_def;
    }
    for (size_t i = 0; model && i < model->n_meta_graphs; i++)
        if (!is_graph(model->meta_graphs[i]->graph_def))
            return NULL;
    return model && model->n_meta_graphs > 0 ? model : NULL;
}

static bool is_text_format(const char *contents) {
    g_autofree char *sample = g_strndup(contents, TEXT_SAMPLE_BYTES);
    return g_regex_match_simple(
        "^(\\xef\\xbb\\xbf)?\\s*(node|library|versions|meta_graphs|meta_info_def|graph_def):?\\s*[{<]", sample,
        G_REGEX_MULTILINE | G_REGEX_RAW, 0);
}

SavedModel *graph_file_read(const char *path, const char **ret_format, Arena *arena, Status *status) {
    g_autofree char *file = find_file(path, status), *contents = NULL;
    size_t size = 0;
    if (!file || read_file(file, &contents, &size, status) < 0)
        return NULL;

    static const ProtobufCMessageDescriptor *const types[] = {&graph_def__descriptor, &saved_model__descriptor,
                                                              &meta_graph_def__descriptor};
    grpc_slice slice = grpc_slice_from_static_buffer(contents, size);
    grpc_byte_buffer *bytes = grpc_raw_byte_buffer_create(&slice, 1);
    SavedModel *model = NULL;
    for (size_t i = 0; !model && i < G_N_ELEMENTS(types) && status->code != STATUS_RESOURCE_EXHAUSTED; i++) {
        arena_clear(arena);
        status_clear(status);
        if ((model = decode_as(types[i], bytes, arena, status)))
            *ret_format = types[i]->short_name;
    }
    grpc_byte_buffer_destroy(bytes);
    if (model || status->code == STATUS_RESOURCE_EXHAUSTED)
        return model;

    if (size == 0)
        status_invalid(status, "%s is empty", file);
    else if (is_text_format(contents))
        status_invalid(status, "%s is in protobuf's text format; write it in binary, with as_text=False", file);
    else
        status_invalid(status, "%s is not a binary GraphDef, MetaGraphDef or SavedModel, or it is damaged", file);
    return NULL;
}
