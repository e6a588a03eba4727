/* Function calls, If, Case and While become plain nodes with Switch and Merge, so one executor runs both styles of
 * control flow, and a body can span tasks. */
#include "common/proto.h"
#include "daemon/graph/function.h"

static Edge *new_edges(Graph *graph, int count, Status *status) {
    return arena_new(&graph->arena, Edge, count, status);
}

static Node *add_typed(Graph *graph, const Node *caller, const char *op, int number, DType dtype, Edge input) {
    Node *node = graph_add(graph, caller, graph_printf(graph, "%s_%d", op, number), op, ATTRS(ATTR_TYPE("T", dtype)));
    node_add_edge(graph, node, input);
    return node;
}

static Node *add_merge(Graph *graph, const Node *caller, int number, DType dtype, int n_inputs) {
    return graph_add(graph, caller, graph_printf(graph, "Merge_%d", number), "Merge",
                     ATTRS(ATTR_TYPE("T", dtype), ATTR_INT("N", n_inputs)));
}

/* What must precede the whole body, or NULL. Among Switch nodes that includes the data inputs: the body has to be dead
 * if one of them is, and belong to the same loop. */
static Node *add_gate(Graph *graph, const Node *caller, bool among_switches) {
    if (caller->n_edges == (among_switches ? 0 : caller->n_data))
        return NULL;
    Node *gate = graph_add(graph, caller, "gate", "NoOp", NULL);
    node_copy_controls(graph, gate, caller);
    for (int i = 0; among_switches && i < caller->n_data; i++) {
        Node *input = graph_add(graph, caller, graph_printf(graph, "input_%d", i), "Identity",
                                ATTRS(ATTR_TYPE("T", caller->def.input_types[i])));
        node_add_edge(graph, input, caller->edges[i]);
        node_add_control(graph, gate, input);
    }
    return gate;
}

static void finish(Node *caller, Node *done) {
    caller->forward_control = done;
    if (done)
        done->is_root |= caller->is_root;
    caller->is_root = false;
}

static AttrList *type_list(Graph *graph, DType *types, int count) {
    AttrList *list = proto_new(&graph->arena, attr_list, &graph->failure);
    if (list) {
        list->type = (int32_t *)types;
        list->n_type = count;
    }
    return list;
}

/* A recursive call cannot be inlined, so a kernel makes it: a RemoteCall whose empty target means its own device. */
static int call_at_run_time(Graph *graph, Node *caller, const NameAttrList *function, Node *gate, Status *status) {
    const OpNode *def = &caller->def;
    _cleanup_(tensor_unrefp) Tensor *empty = tensor_new(DT_STRING, SHAPE(), status);
    NameAttrList *named = empty ? proto_new(&graph->arena, name_attr_list, status) : NULL;
    if (!named)
        return -1;
    *named = (NameAttrList){named->base, function->name, function->n_attr, function->attr};
    Node *target = graph_add_const(graph, caller, "target", empty);
    node_add_control(graph, target, gate);
    Node *call = graph_add(graph, caller, "", "RemoteCall",
                           ATTRS(ATTR_LIST("Tin", type_list(graph, def->input_types, def->n_inputs)),
                                 ATTR_LIST("Tout", type_list(graph, def->output_types, def->n_outputs)),
                                 ATTR("f", ATTR_VALUE__VALUE_FUNC, func, named)));
    node_add_edge(graph, call, (Edge){target, 0});
    for (int i = 0; i < caller->n_data; i++)
        node_add_edge(graph, call, caller->edges[i]);
    node_replace(graph, caller, call);
    return 0;
}

static int lower_call(Graph *graph, Node *caller, Node *gate, Status *status) {
    const OpNode *def = &caller->def;
    NameAttrList direct = {.name = def->op_name, .n_attr = def->n_attrs, .attr = def->attrs};
    CallSite site = {caller,
                     "",
                     def->op ? attr_find(def, "f")->func : &direct,
                     caller->edges,
                     caller->n_data,
                     def->input_types,
                     def->output_types,
                     def->n_outputs,
                     gate};
    if (node_is_within(caller, site.function->name))
        return call_at_run_time(graph, caller, site.function, gate, status);
    Body body;
    TRY(function_inline(graph, &site, &body, status));
    for (int i = 0; i < def->n_outputs; i++)
        node_forward(graph, caller, i, body.outputs[i]);
    finish(caller, body.done);
    return 0;
}

static Edge add_truth(Graph *graph, const Node *caller, Edge condition, DType dtype) {
    return (Edge){add_typed(graph, caller, "ToBool", 0, dtype, condition), 0};
}

static Node *add_switch(Graph *graph, const Node *caller, int number, DType dtype, Edge data, Edge choice, int n_ways) {
    bool two_way = edge_type(choice) == DT_BOOL;
    Node *node =
        graph_add(graph, caller, graph_printf(graph, "Switch_%d", number), two_way ? "Switch" : "_SwitchN",
                  two_way ? ATTRS(ATTR_TYPE("T", dtype)) : ATTRS(ATTR_TYPE("T", dtype), ATTR_INT("num_outs", n_ways)));
    node_add_edge(graph, node, data);
    node_add_edge(graph, node, choice);
    return node;
}

/* Switch 0 routes the choice itself, and Merge 0 joins the branches' ends. The others carry inputs and outputs. */
static int lower_branch(Graph *graph, Node *caller, Node *gate, Status *status) {
    const OpNode *def = &caller->def;
    bool is_if = g_str_has_suffix(def->op_name, "If");
    NameAttrList *else_then[] = {is_if ? attr_find(def, "else_branch")->func : NULL,
                                 is_if ? attr_find(def, "then_branch")->func : NULL};
    NameAttrList **branches = is_if ? else_then : attr_list(def, "branches")->func;
    int n_branches = is_if ? 2 : (int)attr_list(def, "branches")->n_func;
    if (n_branches == 0)
        return status_invalid(status, "Case needs at least one branch");

    Edge *switches = new_edges(graph, caller->n_data, status), *inputs = new_edges(graph, caller->n_data, status);
    Edge *merges = new_edges(graph, def->n_outputs + 1, status);
    if (!switches || !inputs || !merges)
        return -1;
    DType choice_type = is_if ? DT_BOOL : DT_INT32;
    Edge choice = {add_typed(graph, caller, is_if ? "ToBool" : "Snapshot", 0, def->input_types[0], caller->edges[0]),
                   0};
    node_add_control(graph, choice.node, gate);
    for (int i = 0; i < caller->n_data; i++)
        switches[i].node = add_switch(graph, caller, i, i ? def->input_types[i] : choice_type,
                                      i ? caller->edges[i] : choice, choice, n_branches);
    for (int i = 0; i <= def->n_outputs; i++)
        merges[i].node = add_merge(graph, caller, i, i ? def->output_types[i - 1] : choice_type, n_branches);

    for (int branch = 0; branch < n_branches; branch++) {
        for (int i = 0; i < caller->n_data; i++)
            inputs[i] = (Edge){switches[i].node, branch};
        Node *taken = add_typed(graph, caller, "Identity", branch, choice_type, inputs[0]);
        const char *suffix = is_if ? (branch ? "then" : "else") : graph_printf(graph, "branch_%d", branch);
        CallSite site = {caller,
                         suffix,
                         branches[branch],
                         inputs + 1,
                         caller->n_data - 1,
                         def->input_types + 1,
                         def->output_types,
                         def->n_outputs,
                         taken};
        Body body;
        TRY(function_inline(graph, &site, &body, status));
        Node *ended = add_typed(graph, caller, "Identity", n_branches + branch, choice_type, (Edge){taken, 0});
        node_add_control(graph, ended, body.done);
        for (int i = 0; i <= def->n_outputs; i++)
            node_add_edge(graph, merges[i].node, i ? body.outputs[i - 1] : (Edge){ended, 0});
    }
    for (int i = 0; i < def->n_outputs; i++)
        node_forward(graph, caller, i, merges[i + 1]);
    finish(caller, merges[0].node);
    return 0;
}

typedef struct Loop {
    Graph *graph;
    Node *caller;
    int count;
    int lead;                    /* The first variable that changes. Its nodes pace the condition and the body. */
    Edge *before_test, *in_body; /* Each variable's value there. One that never changes is its Enter in both. */
} Loop;

static bool is_variant(const Loop *loop, int i) {
    return loop->before_test[i].node && loop->before_test[i].node->role == ROLE_MERGE;
}

static void add_enters(Loop *loop, Node *gate) {
    const OpNode *def = &loop->caller->def;
    const NameAttrList *body = attr_find(def, "body")->func;
    while (loop->lead < loop->count - 1 && function_passes_through(loop->graph, body, loop->lead, loop->count))
        loop->lead++;
    for (int i = 0; i < loop->count; i++) {
        bool constant = i != loop->lead && function_passes_through(loop->graph, body, i, loop->count);
        Node *node = graph_add(loop->graph, loop->caller, graph_printf(loop->graph, "Enter_%d", i), "Enter",
                               ATTRS(ATTR_TYPE("T", def->input_types[i]), ATTR_STRING("frame_name", def->name),
                                     ATTR_BOOL("is_constant", constant),
                                     ATTR_INT("parallel_iterations", attr_int(def, "parallel_iterations"))));
        node_add_edge(loop->graph, node, loop->caller->edges[i]);
        if (!constant) {
            node_add_control(loop->graph, node, gate);
            Node *merge = add_merge(loop->graph, loop->caller, i, def->input_types[i], 2);
            node_add_edge(loop->graph, merge, (Edge){node, 0});
            node = merge;
        }
        loop->before_test[i] = loop->in_body[i] = (Edge){node, 0};
    }
}

static int add_test(Loop *loop, Status *status) {
    Graph *graph = loop->graph;
    Node *caller = loop->caller;
    const DType *types = caller->def.input_types;
    CallSite site = {caller, "cond", attr_find(&caller->def, "cond")->func, loop->before_test, loop->count, types,
                     NULL,   1,      loop->before_test[loop->lead].node};
    Body test;
    TRY(function_inline(graph, &site, &test, status));
    Node *go_on = graph_add(graph, caller, "LoopCond", "LoopCond", NULL);
    node_add_edge(graph, go_on, add_truth(graph, caller, test.outputs[0], edge_type(test.outputs[0])));
    for (int i = 0; i < loop->count; i++)
        if (is_variant(loop, i))
            loop->in_body[i] =
                (Edge){add_switch(graph, caller, i, types[i], loop->before_test[i], (Edge){go_on, 0}, 2), 1};
    return 0;
}

static int add_body(Loop *loop, Status *status) {
    Graph *graph = loop->graph;
    Node *caller = loop->caller;
    const DType *types = caller->def.input_types;
    Node *again = add_typed(graph, caller, "Identity", loop->count, types[loop->lead], loop->in_body[loop->lead]);
    CallSite site = {caller,        "body",      attr_find(&caller->def, "body")->func,
                     loop->in_body, loop->count, types,
                     types,         loop->count, again};
    Body body;
    TRY(function_inline(graph, &site, &body, status));
    Node *ended =
        add_typed(graph, caller, "Exit", loop->lead, types[loop->lead], (Edge){loop->in_body[loop->lead].node, 0});
    for (int i = 0; i < loop->count; i++) {
        Node *result = ended;
        if (!is_variant(loop, i)) {
            result = add_typed(graph, caller, "Identity", i, types[i], caller->edges[i]);
            node_add_control(graph, result, ended);
        } else {
            if (i != loop->lead)
                result = add_typed(graph, caller, "Exit", i, types[i], (Edge){loop->in_body[i].node, 0});
            Node *next = add_typed(graph, caller, "NextIteration", i, types[i], body.outputs[i]);
            node_add_edge(graph, loop->before_test[i].node, (Edge){next, 0});
        }
        node_forward(graph, caller, i, (Edge){result, 0});
    }
    finish(caller, ended);
    return 0;
}

/* Returns `expected` if that cannot be told without the call's attributes. */
static int count_results(const Graph *graph, const Node *caller, const char *attr, int expected) {
    const FunctionDef *function = g_hash_table_lookup(graph->functions, attr_find(&caller->def, attr)->func->name);
    return function && function->signature->n_attr == 0 ? (int)function->signature->n_output_arg : expected;
}

static int lower_while(Graph *graph, Node *caller, Node *gate, Status *status) {
    int count = caller->n_data;
    if (count == 0)
        return status_invalid(status, "While needs at least one loop variable");
    int n_tests = count_results(graph, caller, "cond", 1), n_results = count_results(graph, caller, "body", count);
    if (n_tests != 1)
        return status_invalid(status, "Expected a single scalar from the loop's condition, got %d tensors.", n_tests);
    if (n_results != count)
        return status_invalid(status, "While loop body returned %d arguments. Expected: %d", n_results, count);
    Loop loop = {graph, caller, count, 0, new_edges(graph, count, status), new_edges(graph, count, status)};
    if (!loop.before_test || !loop.in_body)
        return -1;
    add_enters(&loop, gate);
    TRY(add_test(&loop, status));
    return add_body(&loop, status);
}

/* Lowers the nodes that are in the graph now. Returns how many there were. */
static int lower_one_level(Graph *graph, bool top_has_switch, Status *status) {
    int lowered = 0;
    for (size_t id = 0, count = graph->nodes->len; id < count; id++) {
        Node *node = graph_node(graph, id);
        if (!node_has_body(node))
            continue;
        if (node->device)
            node->requested_device = node->device->name;
        Node *gate = add_gate(graph, node, node->inlined_from ? node->inlined_from->has_switch : top_has_switch);
        int result = node->role == ROLE_CALL     ? lower_call(graph, node, gate, status)
                     : node->role == ROLE_BRANCH ? lower_branch(graph, node, gate, status)
                                                 : lower_while(graph, node, gate, status);
        if (result < 0)
            return status_blame_node(status, node->def.name);
        lowered++;
    }
    return lowered;
}

/* Only now can each user of a handle be traced back to the resource. */
static void unplace_state_users(Graph *graph) {
    GRAPH_FOREACH (node, graph) {
        bool is_fetch = node->role == ROLE_RETVAL || node->role == ROLE_SEND;
        for (int i = 0; i < node->n_data && !is_fetch; i++)
            if (node_uses_state(node, i))
                node_set_device(node, NULL);
        int kept = 0;
        for (int i = 0; i < node->n_colocated; i++)
            if (graph_contains(graph, node->colocated[i]))
                node->colocated[kept++] = node->colocated[i];
        node->n_colocated = kept;
    }
}

int graph_lower(Graph *graph, const GPtrArray *devices, bool soft, Status *status) {
    bool top_has_switch = nodes_have_switch((Node **)graph->nodes->pdata, graph->nodes->len), changed = false;
    TRY(functions_check_expansion(graph, status));
    /* Sorting after each level drops the nested calls that nothing needs. */
    for (;; changed = true) {
        TRY(graph_check_edges(graph, status));
        int lowered = lower_one_level(graph, top_has_switch, status);
        TRY(lowered);
        if (lowered == 0)
            break;
        TRY(graph_sort(graph, status));
    }
    if (!changed)
        return 0;
    unplace_state_users(graph);
    return graph_place(graph, devices, soft, status);
}
