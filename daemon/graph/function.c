#include "daemon/graph/function.h"

#include "common/limits.h"
#include "common/proto.h"

typedef struct Inliner {
    Graph *graph;
    const CallSite *site;
    const FunctionDef *function;
    OpNode call; /* The function's signature, bound to the call's attributes. */
    const char *prefix;
    GHashTable *nodes;     /* By their names in the function. An argument maps to the node that supplies it. */
    GHashTable *arguments; /* Name -> position in the signature, plus 1. */
    int *first_inputs;     /* By position in the signature, and one past the end. */
    Node **body;
    Status *status;
} Inliner;

static int substitute(Inliner *inliner, Attr ***attrs, size_t count);

/* Returns the value with the call's attributes in place of placeholders. */
static AttrValue *substitute_value(Inliner *inliner, AttrValue *value) {
    Arena *arena = &inliner->graph->arena;
    if (value->value_case == ATTR_VALUE__VALUE_PLACEHOLDER) {
        const AttrValue *given = attr_find(&inliner->call, value->placeholder);
        if (!given)
            status_invalid(inliner->status, "The call has no attribute '%s'", value->placeholder);
        return (AttrValue *)given;
    }
    if (value->value_case != ATTR_VALUE__VALUE_FUNC || value->func->n_attr == 0)
        return value;
    AttrValue *copy = proto_new(arena, attr_value, inliner->status);
    if (!copy || !(copy->func = proto_new(arena, name_attr_list, inliner->status)))
        return NULL;
    copy->value_case = ATTR_VALUE__VALUE_FUNC;
    *copy->func = *value->func;
    return substitute(inliner, &copy->func->attr, copy->func->n_attr) < 0 ? NULL : copy;
}

static int substitute(Inliner *inliner, Attr ***attrs, size_t count) {
    Attr **copies = proto_new_list(&inliner->graph->arena, attr, count, inliner->status);
    for (size_t i = 0; copies && i < count; i++) {
        *copies[i] = *(*attrs)[i];
        if (copies[i]->value && !(copies[i]->value = substitute_value(inliner, copies[i]->value)))
            return -1;
    }
    *attrs = copies;
    return copies ? 0 : -1;
}

static const char *requested_device(Inliner *inliner, const char *own) {
    const char *inherited = inliner->site->caller->requested_device;
    DeviceName name, task;
    STATUS(reported_by_placement);
    if (!*own || device_name_parse(own, &name, &reported_by_placement) < 0 ||
        device_name_parse(inherited, &task, &reported_by_placement) < 0)
        return *own ? own : inherited;
    if (*name.job && !g_str_equal(name.job, task.job))
        return own;
    task.type[0] = '\0';
    task.index = DEVICE_ANY;
    device_name_complete(&name, &task);
    g_autofree char *text = device_name_format(&name);
    return graph_printf(inliner->graph, "%s", text);
}

static int add_node(Inliner *inliner, size_t position, const CallChain *chain) {
    Graph *graph = inliner->graph;
    const NodeDef *def = inliner->function->node_def[position];
    bool renames = !inliner->site->keeps_names;
    OpNode copy = {renames ? graph_printf(graph, "%s/%s", inliner->prefix, def->name) : def->name, def->op, "",
                   def->n_attr, def->attr};
    if (inliner->function->signature->n_attr > 0 || inliner->call.n_attrs > 0)
        TRY(substitute(inliner, &copy.attrs, copy.n_attrs));
    Node *node = inliner->body[position] = graph_add_unbound(graph, &copy);
    if (!node)
        return status_copy(inliner->status, &graph->failure);
    node->requested_device = requested_device(inliner, def->device);
    node->inlined_from = chain;
    if (!g_hash_table_insert(inliner->nodes, (char *)def->name, node))
        return status_invalid(inliner->status, "The name '%s' is not unique", def->name);
    STATUS(reported_when_a_step_needs_it);
    node_bind(graph, node, &reported_when_a_step_needs_it);
    if (node->role == ROLE_ARG || node->role == ROLE_RETVAL) /* It would pass for one of the plan's own. */
        return status_invalid(inliner->status, "A function cannot have the node '%s', which is an %s", def->name,
                              def->op);
    if (node->role == ROLE_ENTER && renames) { /* Each copy of a loop needs a frame of its own. */
        g_autofree char *frame = attr_string(&node->def, "frame_name");
        const char *unique = graph_printf(graph, "%s/%s", inliner->prefix, frame);
        node_set_attrs(graph, node, ATTRS(ATTR_STRING("frame_name", unique)));
    }
    return 0;
}

/* Consecutive outputs of a node, or inputs of the call. */
typedef struct Span {
    Node *node;
    int first, count;
} Span;

static Edge span_edge(const Inliner *inliner, Span span, int i) {
    return span.node ? (Edge){span.node, span.first + i} : inliner->site->inputs[span.first + i];
}

static bool find_output(Node *node, const char *name, Span *ret) {
    if (!node->def.signature) { /* Any step that needs it fails, so the position does not matter. */
        *ret = (Span){node, 0, OP_NODE_MAX_ARITY};
        return true;
    }
    int first = 0;
    for (size_t i = 0; i < node->def.signature->n_output_arg; i++) {
        const ArgDef *argument = node->def.signature->output_arg[i];
        *ret = (Span){node, first, (int)op_node_argument_size(&node->def, argument)};
        if (g_str_equal(argument->name, name))
            return true;
        first += ret->count;
    }
    return false;
}

/* "argument", "node:output", or either with ":index". */
static int find_span(Inliner *inliner, const char *text, Span *ret) {
    g_auto(GStrv) parts = g_strsplit(text, ":", 3);
    int argument = parts[0] ? GPOINTER_TO_INT(g_hash_table_lookup(inliner->arguments, parts[0])) : 0;
    Node *node = parts[0] && parts[1] ? g_hash_table_lookup(inliner->nodes, parts[0]) : NULL;
    Span span;
    if (argument)
        span = (Span){NULL, inliner->first_inputs[argument - 1],
                      inliner->first_inputs[argument] - inliner->first_inputs[argument - 1]};
    else if (!node || !find_output(node, parts[1], &span))
        return status_invalid(inliner->status, "The input '%s' was not found", text);

    const char *index_text = parts[argument ? 1 : 2];
    guint64 index = 0;
    if (index_text && (span.count == 0 || !g_ascii_string_to_unsigned(index_text, 10, 0, span.count - 1, &index, NULL)))
        return status_invalid(inliner->status, "The index of input '%s' is out of range", text);
    if (index_text || span.count == OP_NODE_MAX_ARITY)
        span = (Span){span.node, span.first + (int)index, 1};
    *ret = span;
    return 0;
}

static Node *find_node(Inliner *inliner, const char *name) {
    Node *node = g_hash_table_lookup(inliner->nodes, name);
    if (!node)
        status_invalid(inliner->status, "The node '%s' was not found", name);
    return node;
}

static int add_edges(Inliner *inliner, Node *node, const NodeDef *def) {
    bool follows_the_body = false;
    for (size_t i = 0; i < def->n_input; i++) {
        Span span;
        if (*def->input[i] == '^') {
            Node *before = find_node(inliner, def->input[i] + 1);
            if (!before)
                return -1;
            node_add_control(inliner->graph, node, before);
            follows_the_body |= !g_hash_table_contains(inliner->arguments, def->input[i] + 1);
            continue;
        }
        TRY(find_span(inliner, def->input[i], &span));
        for (int j = 0; j < span.count; j++)
            node_add_edge(inliner->graph, node, span_edge(inliner, span, j));
        follows_the_body |= span.node && span.count > 0;
    }
    /* A nested call passes the gate on to its own body, which may have nodes without inputs. */
    if (!follows_the_body || node_has_body(node))
        node_add_control(inliner->graph, node, inliner->site->gate);
    node_read_colocation(inliner->graph, node, inliner->nodes);
    return 0;
}

static int check_types(Inliner *inliner, const char *what, const DType *declared, int n_declared, const DType *used,
                       int n_used) {
    if (n_declared != n_used)
        return status_invalid(inliner->status, "It has %d %ss, but the call has %d", n_declared, what, n_used);
    for (int i = 0; used && i < n_used; i++)
        if (declared[i] != used[i])
            return status_invalid(inliner->status, "Its %s %d is %s, but the call's is %s", what, i,
                                  dtype_name(declared[i]), dtype_name(used[i]));
    return 0;
}

static int bind_arguments(Inliner *inliner) {
    const CallSite *site = inliner->site;
    const OpDef *signature = inliner->function->signature;
    OpNode *call = &inliner->call;
    Arena *arena = &inliner->graph->arena;
    TRY(op_node_bind(call, signature, arena, inliner->status));
    TRY(check_types(inliner, "input", call->input_types, call->n_inputs, site->input_types, site->n_inputs));
    TRY(check_types(inliner, "output", call->output_types, call->n_outputs, site->output_types, site->n_outputs));
    if (!(inliner->first_inputs = arena_new(arena, int, signature->n_input_arg + 1, inliner->status)))
        return -1;
    for (size_t i = 0; i < signature->n_input_arg; i++) {
        int first = inliner->first_inputs[i], count = (int)op_node_argument_size(call, signature->input_arg[i]);
        inliner->first_inputs[i + 1] = first + count;
        g_hash_table_insert(inliner->arguments, (char *)signature->input_arg[i]->name, GINT_TO_POINTER(i + 1));
        if (count > 0)
            g_hash_table_insert(inliner->nodes, (char *)signature->input_arg[i]->name, site->inputs[first].node);
    }
    return 0;
}

static Node *add_helper(Inliner *inliner, const char *name, const char *op, const AttrSpec *attrs) {
    const char *suffix =
        graph_printf(inliner->graph, "%s%s%s", inliner->site->suffix, *inliner->site->suffix ? "/" : "", name);
    return graph_add(inliner->graph, inliner->site->caller, suffix, op, attrs);
}

/* Functions made without automatic control dependencies do not list their side effects. */
static bool has_evident_effect(const Node *node) {
    const Op *op = node->def.op;
    return op && (op->flags & OP_STATEFUL) && ((op->flags & (OP_WRITES | OP_BLOCKS)) || node->def.n_outputs == 0);
}

/* TensorFlow turns such an If, Case or While into plain nodes, and so runs no unlisted effect that nothing needs. */
static bool is_lowered_by_stock(const Node *caller) {
    const AttrValue *value = attr_find(&caller->def, "_lower_using_switch_merge");
    return value && value->value_case == ATTR_VALUE__VALUE_B && value->b;
}

static int collect_effects(Inliner *inliner, Body *body) {
    const FunctionDef *function = inliner->function;
    if (function->n_control_ret == 0 && is_lowered_by_stock(inliner->site->caller))
        return 0;
    for (size_t i = 0; i < (function->n_control_ret ?: function->n_node_def); i++) {
        Node *node = function->n_control_ret ? find_node(inliner, function->control_ret[i]->value) : inliner->body[i];
        if (!node)
            return -1;
        if (function->n_control_ret == 0 && !has_evident_effect(node))
            continue;
        node->is_root = true;
        /* An effect on a branch that is not taken is dead, and so would be everything that waits for it. */
        if (function->n_control_ret == 0 && node->inlined_from->has_switch)
            continue;
        if (!body->effects)
            body->effects = add_helper(inliner, "effects", "NoOp", NULL);
        node_add_control(inliner->graph, body->effects, node);
    }
    return 0;
}

static const char *returned(const FunctionDef *function, const char *output) {
    for (size_t i = 0; i < function->n_ret; i++)
        if (g_str_equal(function->ret[i]->key, output))
            return function->ret[i]->value;
    return "";
}

static int add_outputs(Inliner *inliner, Body *body) {
    Graph *graph = inliner->graph;
    const OpDef *signature = inliner->function->signature;
    if (!(body->outputs = arena_new(&graph->arena, Edge, inliner->call.n_outputs, inliner->status)))
        return -1;
    body->done = add_helper(inliner, "done", "NoOp", NULL);
    node_add_control(graph, body->done, inliner->site->gate);
    node_add_control(graph, body->done, body->effects);
    int count = 0;
    for (size_t i = 0; i < signature->n_output_arg; i++) {
        Span span;
        TRY(find_span(inliner, returned(inliner->function, signature->output_arg[i]->name), &span));
        if (span.count != op_node_argument_size(&inliner->call, signature->output_arg[i]))
            return status_invalid(inliner->status, "Output '%s' has the wrong length", signature->output_arg[i]->name);
        for (int j = 0; j < span.count; j++, count++) {
            Node *output = add_helper(inliner, graph_printf(graph, "output_%d", count), "Identity",
                                      ATTRS(ATTR_TYPE("T", inliner->call.output_types[count])));
            node_add_edge(graph, output, span_edge(inliner, span, j));
            node_add_control(graph, output, body->effects ?: span.node ? NULL : inliner->site->gate);
            node_add_control(graph, body->done, output);
            body->outputs[count] = (Edge){output, 0};
        }
    }
    return graph->failure.code ? status_copy(inliner->status, &graph->failure) : 0;
}

bool node_is_within(const Node *node, const char *function) {
    for (const CallChain *link = node->inlined_from; link; link = link->caller)
        if (g_str_equal(link->function->signature->name, function))
            return true;
    return false;
}

static CallChain *extend_chain(Inliner *inliner) {
    int depth = 1;
    for (const CallChain *link = inliner->site->caller->inlined_from; link; link = link->caller, depth++)
        if (link->function == inliner->function) {
            status_set(inliner->status, STATUS_UNIMPLEMENTED, "It is its own branch or loop body");
            return NULL;
        }
    if (limit_check(LIMIT_CALL_DEPTH, depth, inliner->status) < 0)
        return NULL;
    CallChain *chain = arena_new(&inliner->graph->arena, CallChain, 1, inliner->status);
    if (chain)
        *chain = (CallChain){inliner->site->caller->inlined_from, inliner->function};
    return chain;
}

static int copy_body(Inliner *inliner, Body *body) {
    const FunctionDef *function = inliner->function;
    CallChain *chain = extend_chain(inliner);
    if (!chain || !(inliner->body = arena_new(&inliner->graph->arena, Node *, function->n_node_def, inliner->status)))
        return -1;
    TRY(bind_arguments(inliner));
    for (size_t i = 0; i < function->n_node_def; i++)
        TRY(add_node(inliner, i, chain));
    for (size_t i = 0; i < function->n_node_def; i++)
        TRY(add_edges(inliner, inliner->body[i], function->node_def[i]));
    chain->has_switch = nodes_have_switch(inliner->body, function->n_node_def);
    TRY(collect_effects(inliner, body));
    return add_outputs(inliner, body);
}

int function_inline(Graph *graph, const CallSite *site, Body *ret, Status *status) {
    if (graph->failure.code)
        return status_copy(status, &graph->failure);
    const NameAttrList *named = site->function;
    const FunctionDef *function = g_hash_table_lookup(graph->functions, named->name);
    if (!function)
        return status_set(status, STATUS_NOT_FOUND, "Function '%s' is not in the graph's library", named->name);
    g_autoptr(GHashTable) nodes = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GHashTable) arguments = g_hash_table_new(g_str_hash, g_str_equal);
    const char *name = site->caller->def.name;
    Inliner inliner = {graph,
                       site,
                       function,
                       {name, named->name, "", named->n_attr, named->attr},
                       *site->suffix ? graph_printf(graph, "%s/%s", name, site->suffix) : name,
                       nodes,
                       arguments,
                       .status = status};
    Body body = {0};
    if (copy_body(&inliner, &body) < 0)
        return status_prefix(status, "Cannot call function '%s'", named->name);
    *ret = body;
    return 0;
}

bool nodes_have_switch(Node *const *nodes, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (nodes[i]->role == ROLE_SWITCH || nodes[i]->role == ROLE_ENTER || nodes[i]->role == ROLE_RECV)
            return true;
    return false;
}

bool function_passes_through(const Graph *graph, const NameAttrList *named, int index, int n_arguments) {
    const FunctionDef *function = g_hash_table_lookup(graph->functions, named->name);
    const OpDef *signature = function ? function->signature : NULL;
    /* With attributes an argument could be a list, and positions would not line up. */
    return signature && signature->n_attr == 0 && signature->n_input_arg == (size_t)n_arguments &&
           signature->n_output_arg == (size_t)n_arguments &&
           g_str_equal(returned(function, signature->output_arg[index]->name), signature->input_arg[index]->name);
}
