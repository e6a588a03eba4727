#include "ctl/signature.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "ctl/json.h"
#include "ctl/saved-model.h"
#include "proto/export.pb-c.h"

/* Such signatures name ops for the loader. */
#define INTERNAL_PREFIX "__saved_model_"
#define SPARSE_PORTS 3

static int add_port(Ports *ports, const char *key, const char *part, Port port, Arena *arena, Status *status) {
    if (!(port.name = arena_printf(arena, status, "%s%s", key, part)))
        return -1;
    if (port.shape && port.shape->unknown_rank)
        port.shape = NULL;
    ports->items[ports->count++] = port;
    return 0;
}

static int add_argument(Ports *ports, const char *key, const ExportedTensor *tensor, Arena *arena, Status *status) {
    const ExportedSparse *sparse = tensor->sparse;
    if (sparse) {
        TRY(add_port(ports, key, ".values", (Port){NULL, sparse->values, tensor->dtype}, arena, status));
        TRY(add_port(ports, key, ".indices", (Port){NULL, sparse->indices, DT_INT64}, arena, status));
        return add_port(ports, key, ".dense_shape", (Port){NULL, sparse->dense_shape, DT_INT64}, arena, status);
    }
    if (!tensor->composite)
        return add_port(ports, key, "", (Port){NULL, tensor->name, tensor->dtype, tensor->shape}, arena, status);
    for (size_t i = 0; i < tensor->composite->n_components; i++) {
        const ExportedComponent *part = tensor->composite->components[i];
        g_autofree char *suffix = g_strdup_printf(".%zu", i);
        TRY(add_port(ports, key, suffix, (Port){NULL, part->name, part->dtype, part->shape}, arena, status));
    }
    return 0;
}

static int compare_ports(const void *a, const void *b) {
    return strcmp(((const Port *)a)->name, ((const Port *)b)->name);
}

static int list_ports(ExportedArgument **arguments, size_t count, Arena *arena, Ports *ret, Status *status) {
    size_t room = count * SPARSE_PORTS;
    for (size_t i = 0; i < count; i++)
        if (arguments[i]->value && arguments[i]->value->composite)
            room += arguments[i]->value->composite->n_components;
    if (!(ret->items = arena_new(arena, Port, room, status)))
        return -1;
    for (size_t i = 0; i < count; i++)
        if (arguments[i]->value)
            TRY(add_argument(ret, arguments[i]->key, arguments[i]->value, arena, status));
    qsort(ret->items, ret->count, sizeof(Port), compare_ports);
    return 0;
}

static Port *find_port(Ports ports, const char *name) {
    return bsearch(&(Port){name}, ports.items, ports.count, sizeof(Port), compare_ports);
}

static int unpack(const ModelManifest *manifest, const NamedSignature *named, Arena *arena, Signature *ret,
                  Status *status) {
    const ExportedSignature *exported = named->value;
    *ret = (Signature){named->key, .assets = manifest->assets, .n_assets = manifest->n_assets};
    TRY(list_ports(exported->inputs, exported->n_inputs, arena, &ret->inputs, status));
    for (size_t i = 0; i < exported->n_defaults; i++) {
        Port *port = find_port(ret->inputs, exported->defaults[i]->name);
        if (port)
            port->fallback = exported->defaults[i]->tensor;
    }
    return list_ports(exported->outputs, exported->n_outputs, arena, &ret->outputs, status);
}

static int compare_signatures(const void *a, const void *b) {
    return strcmp((*(NamedSignature *const *)a)->key, (*(NamedSignature *const *)b)->key);
}

/* With the public signatures only, sorted. */
static const ModelManifest *fetch_manifest(const Invocation *invocation, const char *handle, Status *status) {
    ProtobufCBinaryData bytes;
    if (session_fetch_string(invocation, handle, MANIFEST_NODE, &bytes, status) < 0) {
        if (status->code == STATUS_NOT_FOUND && strstr(status->message, MANIFEST_NODE))
            status_set(status, STATUS_NOT_FOUND, "Session %s has no signatures: it was not made with --saved-model",
                       handle);
        return NULL;
    }
    ModelManifest *manifest = message_unpack(&model_manifest__descriptor, bytes, invocation->arena, status);
    if (!manifest || manifest->n_signatures == 0)
        return manifest;
    size_t kept = 0;
    for (size_t i = 0; i < manifest->n_signatures; i++)
        if (manifest->signatures[i]->value && !g_str_has_prefix(manifest->signatures[i]->key, INTERNAL_PREFIX))
            manifest->signatures[kept++] = manifest->signatures[i];
    qsort(manifest->signatures, manifest->n_signatures = kept, sizeof(NamedSignature *), compare_signatures);
    return manifest;
}

static void list_name(GString *list, const char *name) {
    g_string_append_printf(list, "%s'%s'", list->len > 0 ? ", " : "", name);
}

int signature_get(const Invocation *invocation, const char *handle, const char *name, Signature *ret, Status *status) {
    const ModelManifest *manifest = fetch_manifest(invocation, handle, status);
    if (!manifest)
        return -1;
    g_autoptr(GString) names = g_string_new(NULL);
    for (size_t i = 0; i < manifest->n_signatures; i++) {
        if (g_str_equal(manifest->signatures[i]->key, name))
            return unpack(manifest, manifest->signatures[i], invocation->arena, ret, status);
        list_name(names, manifest->signatures[i]->key);
    }
    return status_set(status, STATUS_NOT_FOUND, "The model has no signature '%s'; it has %s", name,
                      names->len > 0 ? names->str : "none");
}

const Port *signature_find(const Signature *signature, bool is_input, const char *name, Status *status) {
    Ports ports = is_input ? signature->inputs : signature->outputs;
    const Port *port = find_port(ports, name);
    if (port)
        return port;
    g_autoptr(GString) names = g_string_new(NULL);
    for (size_t i = 0; i < ports.count; i++)
        list_name(names, ports.items[i].name);
    status_set(status, STATUS_NOT_FOUND, "Signature '%s' has no %s '%s'; it has %s", signature->name,
               is_input ? "input" : "output", name, names->len > 0 ? names->str : "none");
    return NULL;
}

/* -1 is an unknown size, and null an unknown rank. */
static json_t *shape_to_json(const TensorShapeProto *shape) {
    json_t *sizes = shape ? json_array() : json_null();
    for (size_t i = 0; shape && i < shape->n_dim; i++)
        json_array_append_new(sizes, json_integer(shape->dim[i]->size));
    return sizes;
}

int port_accepts(const Port *port, const Array *array, Status *status) {
    if (array->dtype != port->dtype)
        return status_invalid(status, "The signature wants %s, not %s", dtype_name(port->dtype),
                              dtype_name(array->dtype));
    const TensorShapeProto *shape = port->shape;
    bool fits = !shape || shape->n_dim == array->rank;
    for (size_t i = 0; shape && fits && i < array->rank; i++)
        fits = shape->dim[i]->size < 0 || shape->dim[i]->size == array->dims[i];
    if (fits)
        return 0;
    json_auto_t *wanted = shape_to_json(shape), *given = array_shape_to_json(array);
    g_autofree char *wanted_text = json_dumps(wanted, 0), *given_text = json_dumps(given, 0);
    return status_invalid(status, "The signature wants the shape %s, not %s", wanted_text, given_text);
}

static bool is_fed(const RunStepRequest *request, const char *tensor) {
    for (size_t i = 0; i < request->n_feed; i++)
        if (g_str_equal(request->feed[i]->name, tensor))
            return true;
    return false;
}

int signature_complete_feeds(const Signature *signature, RunStepRequest *request, GString *missing, Arena *arena,
                             Status *status) {
    for (size_t i = 0; i < signature->inputs.count; i++) {
        const Port *port = &signature->inputs.items[i];
        if (is_fed(request, port->tensor))
            continue;
        if (port->fallback)
            TRY(step_add_feed(request, port->tensor, port->fallback, arena, status));
        else
            list_name(missing, port->name);
    }
    for (size_t i = 0; i < signature->n_assets; i++)
        if (!is_fed(request, signature->assets[i]->name))
            request->feed[request->n_feed++] = signature->assets[i];
    return 0;
}

static void add_rows(json_t *rows, const char *signature, const char *role, Ports ports) {
    for (const Port *port = ports.items; port < ports.items + ports.count; port++)
        json_array_append_new(rows, json_pack("{so ss so ss so so}", "signature", json_from_text(signature), "role",
                                              port->fallback ? "optional" : role, "name", json_from_text(port->name),
                                              "dtype", dtype_name(port->dtype), "shape", shape_to_json(port->shape),
                                              "tensor", json_from_text(port->tensor)));
}

int verb_session_signatures(Invocation *invocation, Status *status) {
    const ModelManifest *manifest = fetch_manifest(invocation, invocation->arguments[0], status);
    if (!manifest)
        return -1;
    json_auto_t *rows = json_array();
    for (size_t i = 0; i < manifest->n_signatures; i++) {
        Signature signature;
        TRY(unpack(manifest, manifest->signatures[i], invocation->arena, &signature, status));
        add_rows(rows, signature.name, "input", signature.inputs);
        add_rows(rows, signature.name, "output", signature.outputs);
    }
    invocation->result = json_pack("{sO}", "signatures", rows);
    return 0;
}
