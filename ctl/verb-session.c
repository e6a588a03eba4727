/* The verbs that begin and end sessions. */
#include "ctl/file.h"
#include "ctl/json.h"
#include "ctl/saved-model.h"
#include "ctl/session.h"

#define GRAPH_DEF_NODE_FIELD 1

/* A SavedModel is a valid message too, but its first field is not a list of nodes. */
static bool resembles_graph(const ProtobufCMessage *message) {
    for (unsigned i = 0; i < message->n_unknown_fields; i++)
        if (message->unknown_fields[i].tag == GRAPH_DEF_NODE_FIELD &&
            message->unknown_fields[i].wire_type != PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED)
            return false;
    return message->n_unknown_fields > 0;
}

/* Read as a message without fields, the graph is all unknown fields, which are sent on unchanged. */
static int read_graph(const char *path, Arena *arena, GraphDef **ret, Status *status) {
    ProtobufCBinaryData bytes;
    TRY(file_read(path, MESSAGE_BYTES_MAX, arena, &bytes, status));
    ProtobufCMessage *graph = message_unpack(&empty__descriptor, bytes, arena, status);
    if (!graph || !resembles_graph(graph))
        return status_invalid(status, "%s is not a binary GraphDef, as tf.io.write_graph(..., as_text=False) writes",
                              path);
    *ret = (GraphDef *)graph;
    return 0;
}

int verb_session_create(Invocation *invocation, Status *status) {
    const CommandLine *options = invocation->options;
    GraphDef *graph = NULL;
    if (options->graph)
        TRY(read_graph(options->graph, invocation->arena, &graph, status));
    const char *handle = graph ? session_open(invocation, graph, NULL, status)
                               : saved_model_load(invocation, options->saved_model, options->tags, status);
    if (!handle)
        return -1;
    invocation->result = json_pack("{so}", "session_handle", json_from_text(handle));
    return 0;
}

int verb_session_close(Invocation *invocation, Status *status) {
    static const Method method = {SERVICE_MASTER, "CloseSession", &empty__descriptor};
    SessionRequest request = SESSION_REQUEST__INIT;
    request.session_handle = invocation->arguments[0];
    g_autofree char *question = g_strdup_printf("Close session %s and cancel its steps?", request.session_handle);
    TRY(invocation_confirm(invocation, question, status));
    int result = invocation_report(invocation, &method, &request.base, status);
    clarify_missing_session(status);
    return result;
}

int verb_session_reset(Invocation *invocation, Status *status) {
    static const Method method = {SERVICE_MASTER, "Reset", &empty__descriptor};
    ResetRequest request = RESET_REQUEST__INIT;
    request.container = (const char **)invocation->arguments;
    request.n_container = invocation->n_arguments;
    g_autofree char *names = g_strjoinv(", ", invocation->arguments);
    g_autofree char *question = g_strdup_printf("Close every session and discard the variables and queues in %s?",
                                                request.n_container > 0 ? names : "the default container");
    TRY(invocation_confirm(invocation, question, status));
    return invocation_report(invocation, &method, &request.base, status);
}
