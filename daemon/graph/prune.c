/* Copies the part of a session's graph that one step needs. The session's graph is only read. */
#include "daemon/graph/passes.h"

/* A tensor of the source graph that the step replaces. */
typedef struct Cut {
    struct Cut *next; /* On the same node. */
    int output;
    size_t feed;
    Node *feed_node;
    Edge alias; /* If it has a node, the cut is not a feed. */
} Cut;

typedef struct Pruner {
    Graph *source, *graph;
    const StepSpec *spec;
    const Device *client;
    Arena arena;
    Node **copies;      /* By source id. */
    Cut **cuts;         /* By source id. */
    GPtrArray *unwired; /* Source nodes whose copies have no edges yet. */
    Status *status;
} Pruner;

char *partial_tensor_name(bool is_feed, size_t index) {
    return g_strdup_printf("%s_%zu", is_feed ? "feed" : "fetch", index);
}

static int find_tensor(Pruner *pruner, const char *what, const char *name, Edge *ret) {
    if (graph_find_edge(pruner->source, name, ret, pruner->status) < 0)
        return status_prefix(pruner->status, "Cannot %s it", what);
    if (ret->index == EDGE_CONTROL || (ret->node->def.signature && ret->index >= ret->node->def.n_outputs))
        return status_invalid(pruner->status, "Cannot %s '%s': the node has %d outputs", what, name,
                              ret->node->def.n_outputs);
    return 0;
}

static Cut *find_cut(const Pruner *pruner, Edge edge) {
    Cut *cut = pruner->cuts[edge.node->id];
    while (cut && cut->output != edge.index)
        cut = cut->next;
    return cut;
}

static Cut *add_cut(Pruner *pruner, const char *name) {
    Edge edge;
    if (find_tensor(pruner, "feed", name, &edge) < 0)
        return NULL;
    if (find_cut(pruner, edge)) {
        status_invalid(pruner->status, "Endpoint \"%s\" fed more than once.", name);
        return NULL;
    }
    Cut *cut = arena_new(&pruner->arena, Cut, 1, pruner->status);
    if (!cut)
        return NULL;
    *cut = (Cut){pruner->cuts[edge.node->id], edge.index};
    return pruner->cuts[edge.node->id] = cut;
}

static Node *add_client_node(Pruner *pruner, const Node *near, bool is_feed, size_t index, DType dtype) {
    Graph *graph = pruner->graph;
    g_autofree char *suffix = partial_tensor_name(is_feed, index);
    const Device *client = pruner->client;
    Node *node;
    if (pruner->spec->partial) {
        const char *tensor_name = graph_printf(graph, "%s", suffix);
        node = graph_add(graph, near, suffix, is_feed ? "_Recv" : "_Send",
                         ATTRS(ATTR_TYPE(is_feed ? "tensor_type" : "T", dtype), ATTR_STRING("tensor_name", tensor_name),
                               ATTR_STRING("send_device", client->name), ATTR_STRING("recv_device", client->name),
                               ATTR_INT("send_device_incarnation", (int64_t)client->incarnation)));
    } else {
        node = graph_add(graph, near, "", is_feed ? "_Arg" : "_Retval",
                         ATTRS(ATTR_TYPE("T", dtype), ATTR_INT("index", (int64_t)index)));
    }
    node_set_device(node, client);
    return node;
}

/* Reports why a node is unbound. */
static int require_signature(Pruner *pruner, const Node *node) {
    Node *copy = graph_add_copy(pruner->graph, node);
    if (copy && node_bind(pruner->graph, copy, pruner->status) < 0)
        return status_blame_node(pruner->status, node->def.name);
    return 0;
}

/* Running a placeholder that is fed would fail, so whatever must follow it follows the feed. */
static Edge fed_tensor(Edge edge) {
    bool follows_feed = edge.index == EDGE_CONTROL && g_str_has_prefix(edge.node->def.op_name, "Placeholder");
    return follows_feed ? (Edge){edge.node, 0} : edge;
}

/* `consumed_as` tells the type of a fed tensor whose own op is unknown. */
static int translate(Pruner *pruner, Edge edge, DType consumed_as, Edge *ret) {
    Edge tensor = fed_tensor(edge);
    Cut *cut = find_cut(pruner, tensor);
    for (size_t hops = 0; cut && cut->alias.node; cut = find_cut(pruner, tensor)) {
        if (hops++ > pruner->spec->aliases.count)
            return status_invalid(pruner->status, "The tensor connections form a cycle at '%s'", edge.node->def.name);
        tensor = cut->alias;
    }

    if (cut && !cut->feed_node) {
        DType dtype = edge_type(tensor) ?: consumed_as;
        if (dtype == DT_INVALID)
            TRY(require_signature(pruner, tensor.node));
        cut->feed_node = add_client_node(pruner, tensor.node, true, cut->feed, dtype);
    } else if (!cut && !pruner->copies[tensor.node->id]) {
        pruner->copies[tensor.node->id] = graph_add_copy(pruner->graph, tensor.node);
        g_ptr_array_add(pruner->unwired, tensor.node);
    }
    *ret = cut ? (Edge){cut->feed_node, 0} : (Edge){pruner->copies[tensor.node->id], tensor.index};
    if (edge.index == EDGE_CONTROL)
        ret->index = EDGE_CONTROL;
    return pruner->graph->failure.code ? status_copy(pruner->status, &pruner->graph->failure) : 0;
}

static int add_cuts(Pruner *pruner) {
    const StepSpec *spec = pruner->spec;
    for (size_t i = 0; i < spec->feeds.count; i++) {
        Cut *cut = add_cut(pruner, spec->feeds.items[i]);
        if (!cut)
            return -1;
        cut->feed = i;
    }
    for (size_t i = 0; i < spec->aliases.count; i++) {
        Cut *cut = add_cut(pruner, spec->aliases.items[i]);
        if (!cut)
            return -1;
        TRY(find_tensor(pruner, "connect", spec->alias_sources.items[i], &cut->alias));
    }
    return 0;
}

static int add_roots(Pruner *pruner) {
    const StepSpec *spec = pruner->spec;
    Edge edge, copy;
    for (size_t i = 0; i < spec->fetches.count; i++) {
        TRY(find_tensor(pruner, "fetch", spec->fetches.items[i], &edge));
        if (!edge.node->def.signature)
            TRY(require_signature(pruner, edge.node));
        TRY(translate(pruner, edge, DT_INVALID, &copy));
        Node *fetch = add_client_node(pruner, edge.node, false, i, edge_type(edge));
        node_add_edge(pruner->graph, fetch, copy);
        if (fetch)
            fetch->is_root = true;
    }
    for (size_t i = 0; i < spec->targets.count; i++) {
        if (graph_find_edge(pruner->source, spec->targets.items[i], &edge, pruner->status) < 0)
            return status_prefix(pruner->status, "Cannot run the target");
        TRY(translate(pruner, (Edge){edge.node, EDGE_CONTROL}, DT_INVALID, &copy));
        copy.node->is_root = true;
    }
    return 0;
}

static int prune(Pruner *pruner) {
    if (!(pruner->copies = arena_new(&pruner->arena, Node *, pruner->source->nodes->len, pruner->status)) ||
        !(pruner->cuts = arena_new(&pruner->arena, Cut *, pruner->source->nodes->len, pruner->status)))
        return -1;
    TRY(add_cuts(pruner));
    TRY(add_roots(pruner));
    while (pruner->unwired->len > 0) {
        const Node *original = g_ptr_array_steal_index_fast(pruner->unwired, pruner->unwired->len - 1);
        for (int i = 0; i < original->n_edges; i++) {
            Edge edge;
            DType consumed_as =
                i < MIN(original->n_data, original->def.n_inputs) ? original->def.input_types[i] : DT_INVALID;
            TRY(translate(pruner, original->edges[i], consumed_as, &edge));
            node_add_edge(pruner->graph, pruner->copies[original->id], edge);
        }
    }
    return graph_sort(pruner->graph, pruner->status);
}

Graph *graph_prune(Graph *source, const StepSpec *spec, const Device *client, Status *status) {
    _unref_ Graph *graph = graph_new(source);
    g_autoptr(GPtrArray) unwired = g_ptr_array_new();
    Pruner pruner = {source, graph, spec, client, .unwired = unwired, .status = status};
    int result = prune(&pruner);
    arena_clear(&pruner.arena);
    return result < 0 ? NULL : g_steal_pointer(&graph);
}

int graph_find_needed_feed(const Graph *graph, const char *fetch, Names feeds, const bool *fed, Status *status) {
    ARENA(arena);
    Cut **cuts = arena_new(&arena, Cut *, graph->nodes->len, status);
    Pruner pruner = {(Graph *)graph, .cuts = cuts, .status = status};
    bool *seen = arena_new(&arena, bool, graph->nodes->len, status);
    Cut *storage = arena_new(&arena, Cut, feeds.count, status);
    if (!cuts || !seen || !storage)
        return -1;
    Edge edge;
    for (size_t i = 0; i < feeds.count; i++) {
        TRY(graph_find_edge(graph, feeds.items[i], &edge, status));
        storage[i] = (Cut){cuts[edge.node->id], edge.index, i};
        cuts[edge.node->id] = &storage[i];
    }
    TRY(graph_find_edge(graph, fetch, &edge, status));
    g_autoptr(GArray) pending = g_array_new(FALSE, FALSE, sizeof(Edge));
    g_array_append_val(pending, edge);
    while (pending->len > 0) {
        edge = g_array_index(pending, Edge, pending->len - 1);
        g_array_set_size(pending, pending->len - 1);
        const Cut *cut = find_cut(&pruner, fed_tensor(edge));
        if (cut && !fed[cut->feed])
            return (int)cut->feed;
        if (!cut && !seen[edge.node->id])
            g_array_append_vals(pending, edge.node->edges, edge.node->n_edges);
        seen[edge.node->id] |= !cut;
    }
    return (int)feeds.count;
}
