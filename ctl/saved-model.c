#include "ctl/saved-model.h"

#include <stdlib.h>
#include <string.h>

#include "common/dtype.h"
#include "common/proto.h"
#include "ctl/session.h"
#include "proto/export.pb-c.h"

#define MODEL_FILE "saved_model.pb"
#define INIT_SIGNATURE "__saved_model_init_op"

typedef struct Loader {
    const Invocation *invocation;
    Arena *arena;
    const char *directory;
    const ExportedGraph *graph;
    ModelManifest manifest;
    Status *status;
} Loader;

/* A relative path is flowctl's, and not the task's. */
static char *find_directory(const char *path) {
    g_autofree char *name = g_path_get_basename(path), *working = g_get_current_dir();
    g_autofree char *directory = g_str_equal(name, MODEL_FILE) ? g_path_get_dirname(path) : g_strdup(path);
    return g_build_filename(g_path_is_absolute(path) || strstr(path, "://") ? "" : working, directory, NULL);
}

static TensorProto *path_tensor(const Loader *loader, const char *folder, const char *name) {
    char *path = g_build_filename(loader->directory, folder, name, NULL);
    if (arena_adopt(loader->arena, path, g_free, loader->status) < 0)
        return NULL;
    return string_tensor((ProtobufCBinaryData){strlen(path), (uint8_t *)path}, loader->arena, loader->status);
}

static NodeDef *string_constant(const Loader *loader, const char *name, TensorProto *value) {
    NodeDef *node = value ? proto_new(loader->arena, node_def, loader->status) : NULL;
    AttrValue **values = node ? proto_new_list(loader->arena, attr_value, 2, loader->status) : NULL;
    if (!values || !(node->attr = proto_new_list(loader->arena, attr, node->n_attr = 2, loader->status)))
        return NULL;
    node->name = name;
    node->op = "Const";
    *values[0] = (AttrValue){values[0]->base, ATTR_VALUE__VALUE_TYPE, .type = DT_STRING};
    *values[1] = (AttrValue){values[1]->base, ATTR_VALUE__VALUE_TENSOR, .tensor = value};
    *node->attr[0] = (Attr){node->attr[0]->base, "dtype", values[0]};
    *node->attr[1] = (Attr){node->attr[1]->base, "value", values[1]};
    return node;
}

static ExportedModel *read_model(const Loader *loader) {
    NodeDef read = NODE_DEF__INIT;
    read.name = "read";
    read.op = "ReadFile";
    read.input = (const char *[]){"path"};
    read.n_input = 1;
    GraphDef graph = GRAPH_DEF__INIT;
    graph.node = (NodeDef *[]){string_constant(loader, "path", path_tensor(loader, "", MODEL_FILE)), &read};
    graph.n_node = 2;
    const char *handle = graph.node[0] ? session_open(loader->invocation, &graph, NULL, loader->status) : NULL;
    if (!handle)
        return NULL;
    ProtobufCBinaryData bytes;
    int result = session_fetch_string(loader->invocation, handle, read.name, &bytes, loader->status);
    session_discard(loader->invocation, handle);
    if (result < 0)
        return NULL;
    ExportedModel *model = message_unpack(&exported_model__descriptor, bytes, loader->arena, loader->status);
    if (model && model->n_graphs > 0)
        return model;
    status_set(loader->status, STATUS_DATA_LOSS, "Its " MODEL_FILE " is not a binary SavedModel, or it is damaged");
    return NULL;
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* Equal sets give equal text. */
static char *tag_set(const char **tags, size_t count) {
    GString *text = g_string_new(NULL);
    if (count > 0)
        qsort(tags, count, sizeof *tags, compare_names);
    for (size_t i = 0; i < count; i++)
        if (i == 0 || !g_str_equal(tags[i], tags[i - 1]))
            g_string_append_printf(text, "%s%s", text->len > 0 ? "," : "", tags[i]);
    return g_string_free(text, FALSE);
}

static const ExportedGraph *choose_graph(const ExportedModel *model, const char *tags, Status *status) {
    if (!tags && model->n_graphs == 1)
        return model->graphs[0];
    g_auto(GStrv) words = g_strsplit(tags ?: "serve", ",", 0);
    for (char **word = words; *word; word++)
        g_strstrip(*word);
    g_autofree char *wanted = tag_set((const char **)words, g_strv_length(words));
    g_autoptr(GString) choices = g_string_new(NULL);
    for (size_t i = 0; i < model->n_graphs; i++) {
        const ExportedInfo *info = model->graphs[i]->info;
        g_autofree char *own = info ? tag_set(info->tags, info->n_tags) : g_strdup("");
        if (g_str_equal(own, wanted))
            return model->graphs[i];
        g_string_append_printf(choices, "%s'%s'", i > 0 ? " or " : "", own);
    }
    status_set(status, STATUS_NOT_FOUND, "No graph has the tags '%s'; --tags may be %s", wanted, choices->str);
    return NULL;
}

static const ExportedCollection *find_collection(const ExportedGraph *graph, const char *name) {
    for (size_t i = 0; i < graph->n_collections; i++)
        if (g_str_equal(graph->collections[i]->key, name))
            return graph->collections[i]->value;
    return NULL;
}

/* Older exports list their assets in a collection. */
static int list_assets(Loader *loader) {
    const ExportedGraph *graph = loader->graph;
    const ExportedCollection *old = graph->n_assets > 0 ? NULL : find_collection(graph, "saved_model_assets");
    const ExportedCollection__PackedList *packed = old ? old->packed : NULL;
    size_t count = loader->manifest.n_assets = packed ? packed->n_items : graph->n_assets;
    if (!(loader->manifest.assets = proto_new_list(loader->arena, named_tensor_proto, count, loader->status)))
        return -1;
    for (size_t i = 0; i < count; i++) {
        const ExportedAsset *asset =
            packed ? message_unpack(&exported_asset__descriptor, packed->items[i]->value, loader->arena, loader->status)
                   : graph->assets[i];
        if (!asset || !asset->tensor)
            return status_set(loader->status, STATUS_DATA_LOSS, "Its list of assets is damaged");
        loader->manifest.assets[i]->name = asset->tensor->name;
        if (!(loader->manifest.assets[i]->tensor = path_tensor(loader, "assets", asset->filename)))
            return -1;
    }
    return 0;
}

/* `head`, and then the message. Two serialised graphs, one after the other, are their union. */
static int pack_after(const Loader *loader, ProtobufCBinaryData head, const ProtobufCMessage *message,
                      ProtobufCBinaryData *ret) {
    ret->len = head.len + protobuf_c_message_get_packed_size(message);
    if (!(ret->data = arena_alloc(loader->arena, ret->len, 1, loader->status)))
        return -1;
    if (head.len > 0)
        memcpy(ret->data, head.data, head.len);
    protobuf_c_message_pack(message, ret->data + head.len);
    return 0;
}

static GraphDef *graph_with_manifest(const Loader *loader) {
    ProtobufCBinaryData manifest, whole;
    if (pack_after(loader, (ProtobufCBinaryData){0}, &loader->manifest.base, &manifest) < 0)
        return NULL;
    NodeDef *node = string_constant(loader, MANIFEST_NODE, string_tensor(manifest, loader->arena, loader->status));
    GraphDef addition = GRAPH_DEF__INIT;
    addition.node = &node;
    addition.n_node = 1;
    if (!node || pack_after(loader, loader->graph->graph_def, &addition.base, &whole) < 0)
        return NULL;
    /* As a message without fields it is all unknown fields, which are sent on unchanged. */
    return message_unpack(&empty__descriptor, whole, loader->arena, loader->status);
}

/* NULL if there is none. */
static const char *find_init_op(const ExportedGraph *graph) {
    for (size_t i = 0; i < graph->n_signatures; i++) {
        const ExportedSignature *signature = graph->signatures[i]->value;
        if (g_str_equal(graph->signatures[i]->key, INIT_SIGNATURE) && signature && signature->n_outputs == 1 &&
            signature->outputs[0]->value)
            return signature->outputs[0]->value->name;
    }
    const ExportedCollection *old =
        find_collection(graph, "saved_model_main_op") ?: find_collection(graph, "legacy_init_op");
    return old && old->nodes && old->nodes->n_names > 0 ? old->nodes->names[0] : NULL;
}

/* Feeds the assets' paths and, to `prefix_tensor` unless that is NULL, the checkpoint's. */
static int run_op(const Loader *loader, const char *handle, const char *op, const char *prefix_tensor) {
    const ModelManifest *manifest = &loader->manifest;
    g_autofree char *node = g_strndup(op, strcspn(op, ":"));
    RunStepRequest request = RUN_STEP_REQUEST__INIT;
    request.session_handle = handle;
    request.target = (const char *[]){node};
    request.n_target = 1;
    if (!(request.feed = arena_new(loader->arena, NamedTensorProto *, manifest->n_assets + 1, loader->status)))
        return -1;
    for (; request.n_feed < manifest->n_assets; request.n_feed++)
        request.feed[request.n_feed] = manifest->assets[request.n_feed];
    if (prefix_tensor)
        TRY(step_add_feed(&request, prefix_tensor, path_tensor(loader, "variables", "variables"), loader->arena,
                          loader->status));
    return session_step(loader->invocation->transport, &request, loader->arena, loader->status) ? 0 : -1;
}

static int initialise(const Loader *loader, const char *handle) {
    const ExportedSaver *saver = loader->graph->saver;
    if (saver && *saver->restore_op && run_op(loader, handle, saver->restore_op, saver->filename_tensor) < 0)
        return status_prefix(loader->status, "Restoring its variables");
    const char *init_op = find_init_op(loader->graph);
    if (init_op && run_op(loader, handle, init_op, NULL) < 0)
        return status_prefix(loader->status, "Initialising it");
    return 0;
}

static const char *load(Loader *loader, const char *tags) {
    const ExportedModel *model = read_model(loader);
    if (!model || !(loader->graph = choose_graph(model, tags, loader->status)) || list_assets(loader) < 0)
        return NULL;
    loader->manifest.signatures = loader->graph->signatures;
    loader->manifest.n_signatures = loader->graph->n_signatures;
    /* Models name their variables alike, and may have been exported on a GPU. */
    ConfigProto config = CONFIG_PROTO__INIT;
    config.isolate_session_state = config.allow_soft_placement = true;
    GraphDef *graph = graph_with_manifest(loader);
    const char *handle = graph ? session_open(loader->invocation, graph, &config, loader->status) : NULL;
    if (handle && initialise(loader, handle) < 0)
        session_discard(loader->invocation, g_steal_pointer(&handle));
    return handle;
}

const char *saved_model_load(const Invocation *invocation, const char *path, const char *tags, Status *status) {
    g_autofree char *directory = find_directory(path);
    const char *handle =
        load(&(Loader){invocation, invocation->arena, directory, NULL, MODEL_MANIFEST__INIT, status}, tags);
    if (!handle)
        status_prefix(status, "Cannot load the SavedModel in %s", path);
    return handle;
}
