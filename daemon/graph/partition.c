/* An edge between two tasks becomes a _Send and a _Recv, shared by all consumers on the receiving task.
 *
 * A task that takes part in another's loop must go round exactly as often. It gets a control loop: a loop over a dummy
 * value, driven by the real loop's condition, from which the task's receives in that loop hang. */
#include "daemon/graph/passes.h"

/* A constant up to this size is repeated on the task that needs it instead of being sent in every step. */
#define REPEATED_CONSTANT_MAX_BYTES (1 << 20)

/* An edge of the whole graph as it appears on one task, or the control loop of a frame there. */
typedef struct Arrival {
    const void *source;
    int index, task;
    Edge edge;
} Arrival;

typedef struct Transfer {
    Node *send, *recv;
} Transfer;

typedef struct Splitter {
    Graph *graph;
    Graph **parts;
    Node **copies;
    GHashTable *arrivals;
    GArray *transfers;
    Status *status;
} Splitter;

static guint arrival_hash(const void *key) {
    const Arrival *arrival = key;
    return g_direct_hash(arrival->source) + 31 * arrival->index + 1021 * arrival->task;
}

static gboolean arrival_equal(const void *a, const void *b) {
    const Arrival *left = a, *right = b;
    return left->source == right->source && left->index == right->index && left->task == right->task;
}

static void remember(Splitter *splitter, const void *source, int index, const Node *consumer, Edge edge) {
    g_hash_table_add(splitter->arrivals,
                     g_memdup2(&(Arrival){source, index, consumer->device->task, edge}, sizeof(Arrival)));
}

static const Arrival *recall(const Splitter *splitter, const void *source, int index, const Node *consumer) {
    return g_hash_table_lookup(splitter->arrivals, &(Arrival){source, index, consumer->device->task});
}

static Graph *part_of(const Splitter *splitter, const Node *node) {
    return splitter->parts[node->device->task];
}

static int bring(Splitter *splitter, Edge edge, DType consumed_as, const Node *consumer, Edge *ret);

/* The node that runs once in every iteration of `frame` on the task of `near`; NULL for the top level. */
static int control_loop(Splitter *splitter, const Frame *frame, const Node *near, Node **ret) {
    const Arrival *known = recall(splitter, frame, 0, near);
    if (known || !frame->parent) {
        *ret = known ? known->edge.node : NULL;
        return 0;
    }
    if (!frame->loop_cond)
        return status_invalid(splitter->status, "The loop '%s' spans tasks but has no LoopCond", frame->name);
    Graph *part = part_of(splitter, near);
    Node *outer, base = *near;
    TRY(control_loop(splitter, frame->parent, near, &outer));
    base.def.name = graph_printf(part, "control_loop_%d", frame->id);
    Node *token = graph_add_token(part, &base, "token");
    node_add_control(part, token, outer);
    Node *enter =
        graph_add(part, &base, "Enter", "Enter",
                  ATTRS(ATTR_TYPE("T", DT_FLOAT), ATTR_STRING("frame_name", frame->name),
                        ATTR_INT("parallel_iterations", attr_int(&frame->enter->def, "parallel_iterations"))));
    node_add_edge(part, enter, (Edge){token, 0});
    Node *merge = graph_add(part, &base, "Merge", "Merge", ATTRS(ATTR_TYPE("T", DT_FLOAT), ATTR_INT("N", 2)));
    node_add_edge(part, merge, (Edge){enter, 0});
    if (!merge)
        return status_copy(splitter->status, &part->failure);
    merge->is_root = true;
    remember(splitter, frame, 0, near, (Edge){merge, 0});

    Edge go_on;
    TRY(bring(splitter, (Edge){frame->loop_cond, 0}, DT_BOOL, near, &go_on));
    Node *test = graph_add_unary(part, &base, "Switch", "Switch", (Edge){merge, 0});
    node_add_edge(part, test, go_on);
    node_add_edge(part, merge,
                  (Edge){graph_add_unary(part, &base, "NextIteration", "NextIteration", (Edge){test, 1}), 0});
    *ret = merge;
    return 0;
}

static Node *add_transfer(Graph *part, const Node *near, bool sends, DType dtype, const char *name, const Node *source,
                          const Node *consumer) {
    Node base = *near;
    base.def.name = name;
    return graph_add(part, &base, sends ? "send" : "recv", sends ? "_Send" : "_Recv",
                     ATTRS(ATTR_TYPE(sends ? "T" : "tensor_type", dtype), ATTR_STRING("tensor_name", name),
                           ATTR_STRING("send_device", source->device->name),
                           ATTR_INT("send_device_incarnation", (int64_t)source->device->incarnation),
                           ATTR_STRING("recv_device", consumer->device->name)));
}

static int transfer(Splitter *splitter, Edge edge, DType consumed_as, const Node *consumer, bool shared, Edge *ret) {
    const Node *source = edge.node;
    Graph *from = part_of(splitter, source), *to = part_of(splitter, consumer);
    Edge sent = {splitter->copies[source->id], edge.index};
    DType dtype = edge.index == EDGE_CONTROL ? DT_FLOAT : edge_type(edge) ?: consumed_as;
    if (dtype == DT_INVALID) /* Neither end is an op that flowd knows. */
        return node_bind(splitter->graph, edge.node, splitter->status) < 0
                   ? status_blame_node(splitter->status, source->def.name)
                   : -1;
    if (edge.index == EDGE_CONTROL) {
        Node *token = graph_add_token(from, source, "done");
        node_add_edge(from, token, sent);
        sent = (Edge){token, 0};
    }
    const char *name = graph_printf(splitter->graph, "edge_%u_%s", splitter->transfers->len, source->def.name);
    Node *send = add_transfer(from, source, true, dtype, name, source, consumer);
    node_add_edge(from, send, sent);
    if (send)
        send->is_root = true;
    Node *recv = add_transfer(to, consumer, false, dtype, name, source, consumer);
    /* A _Recv is never dead itself, so a control edge has to start at something that reads its output. */
    *ret = edge.index == EDGE_CONTROL
               ? (Edge){graph_add_unary(to, recv, "arrived", "Identity", (Edge){recv, 0}), EDGE_CONTROL}
               : (Edge){recv, 0};
    g_array_append_vals(splitter->transfers, &(Transfer){send, recv}, 1);
    if (shared)
        remember(splitter, source, edge.index, consumer, *ret);

    Node *pace;
    TRY(control_loop(splitter, source->output_frame, source, &pace));
    TRY(control_loop(splitter, source->output_frame, consumer, &pace));
    node_add_control(to, recv, pace);
    return 0;
}

static bool is_worth_repeating(Graph *graph, Node *node) {
    if (node->role == ROLE_ENTER)
        return !dtype_is_ref(node->def.output_types[0]);
    if (node->role != ROLE_CONST || node->n_edges > 1 ||
        (node->n_edges == 1 && node->edges[0].node->role == ROLE_CONST))
        return false;
    STATUS(reported_by_the_planner);
    const Tensor *value = node_constant(graph, node, &reported_by_the_planner);
    return value && tensor_bytes(value) <= REPEATED_CONSTANT_MAX_BYTES;
}

/* A ref is read when its receiver asks for it. So a consumer with control inputs has a _Recv of its own, which waits
 * for them. */
static int add_edges(Splitter *splitter, const Node *original, Node *copy) {
    Graph *part = part_of(splitter, copy);
    for (int i = original->n_data; i < original->n_edges; i++) {
        Edge control;
        TRY(bring(splitter, original->edges[i], DT_INVALID, copy, &control));
        node_add_edge(part, copy, control);
    }
    for (int i = 0; i < original->n_data; i++) {
        Edge edge = original->edges[i];
        if (dtype_is_ref(edge_type(edge)) && original->n_edges > original->n_data &&
            part_of(splitter, edge.node) != part) {
            TRY(transfer(splitter, edge, DT_INVALID, copy, false, &edge));
            node_copy_controls(part, edge.node, copy);
        } else {
            TRY(bring(splitter, edge, i < original->def.n_inputs ? original->def.input_types[i] : DT_INVALID, copy,
                      &edge));
        }
        node_add_edge(part, copy, edge);
    }
    return 0;
}

static int repeat(Splitter *splitter, Edge edge, const Node *consumer, Edge *ret) {
    Graph *part = part_of(splitter, consumer);
    Node *copy = graph_add_copy(part, edge.node), *pace;
    if (!copy)
        return status_copy(splitter->status, &part->failure);
    node_set_device(copy, consumer->device);
    *ret = (Edge){copy, edge.index};
    remember(splitter, edge.node, edge.index, consumer, *ret);
    if (copy->role == ROLE_ENTER)
        TRY(control_loop(splitter, edge.node->output_frame, consumer, &pace));
    return add_edges(splitter, edge.node, copy);
}

/* The edge as the task of `consumer` sees it. */
static int bring(Splitter *splitter, Edge edge, DType consumed_as, const Node *consumer, Edge *ret) {
    if (edge.node->device->task == consumer->device->task) {
        *ret = (Edge){splitter->copies[edge.node->id], edge.index};
        return 0;
    }
    const Arrival *known = recall(splitter, edge.node, edge.index, consumer);
    if (known) {
        *ret = known->edge;
        return 0;
    }
    return is_worth_repeating(splitter->graph, edge.node) ? repeat(splitter, edge, consumer, ret)
                                                          : transfer(splitter, edge, consumed_as, consumer, true, ret);
}

/* NextIteration has no output in a loop's first iteration, so that edge cannot be sent. Exit moves only to save sending
 * a dead tensor in all but the last. */
static void keep_loop_edges_local(Graph *graph) {
    GRAPH_FOREACH (node, graph)
        for (int i = 0; i < node->n_data; i++)
            if (node->edges[i].node->role == ROLE_NEXT_ITERATION)
                node_set_device(node->edges[i].node, node->device);
            else if (node->role == ROLE_EXIT)
                node_set_device(node, node->edges[i].node->device);
}

/* A node that was repeated on another task may be left without consumers, and nobody would come for its inputs. Returns
 * whether there were such sends. */
static bool drop_unreceived(Splitter *splitter) {
    bool dropped = false;
    for (size_t i = 0; i < splitter->transfers->len; i++) {
        Transfer pair = g_array_index(splitter->transfers, Transfer, i);
        if (pair.send->is_root && !graph_contains(part_of(splitter, pair.recv), pair.recv)) {
            pair.send->is_root = false;
            dropped = true;
        }
    }
    return dropped;
}

/* A step ends when all its tasks have finished. So a NoOp that only gathers the step's effects need not hear from them.
 */
static int drop_final_waits(Graph *graph, Status *status) {
    GRAPH_FOREACH (node, graph)
        node->mark = 0; /* How many nodes wait for it. */
    GRAPH_FOREACH (node, graph)
        for (int i = 0; i < node->n_edges; i++)
            node->edges[i].node->mark++;
    for (size_t id = graph->nodes->len; id-- > 0;) {
        Node *node = graph_node(graph, id);
        if (node->mark > 0 || node->n_edges == 0 || !g_str_equal(node->def.op_name, "NoOp"))
            continue;
        node->is_root = false;
        for (int i = 0; i < node->n_edges; i++) {
            node->edges[i].node->is_root = true;
            node->edges[i].node->mark--;
        }
    }
    return graph_sort(graph, status);
}

static int split(Splitter *splitter, int n_tasks) {
    Graph *graph = splitter->graph;
    TRY(drop_final_waits(graph, splitter->status));
    TRY(graph_find_frames(graph, splitter->status));
    keep_loop_edges_local(graph);
    if (!(splitter->copies = arena_new(&graph->arena, Node *, graph->nodes->len, splitter->status)))
        return -1;
    GRAPH_FOREACH (node, graph) {
        Graph **part = &splitter->parts[node->device->task];
        *part = *part ?: graph_new(graph);
        if (!(splitter->copies[node->id] = graph_add_copy(*part, node)))
            return status_copy(splitter->status, &(*part)->failure);
        splitter->copies[node->id]->is_root = node->is_root;
    }
    GRAPH_FOREACH (node, graph)
        TRY(add_edges(splitter, node, splitter->copies[node->id]));
    do {
        for (int task = 0; task < n_tasks; task++)
            if (splitter->parts[task])
                TRY(graph_sort(splitter->parts[task], splitter->status));
    } while (drop_unreceived(splitter));
    for (int task = 0; task < n_tasks; task++)
        if (splitter->parts[task] && splitter->parts[task]->nodes->len == 0)
            object_unref(g_steal_pointer(&splitter->parts[task]));
    return graph->failure.code ? status_copy(splitter->status, &graph->failure) : 0;
}

int graph_partition(Graph *graph, Graph **parts, int n_tasks, Status *status) {
    bool all_here = true;
    GRAPH_FOREACH (node, graph)
        all_here &= node->device->task == 0;
    if (all_here) {
        parts[0] = object_ref(graph);
        return 0;
    }
    g_autoptr(GHashTable) arrivals = g_hash_table_new_full(arrival_hash, arrival_equal, g_free, NULL);
    g_autoptr(GArray) transfers = g_array_new(FALSE, FALSE, sizeof(Transfer));
    return split(&(Splitter){graph, parts, .arrivals = arrivals, .transfers = transfers, .status = status}, n_tasks);
}
