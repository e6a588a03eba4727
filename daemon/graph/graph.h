/* The graph that all passes work on. A graph is used by one thread at a time.
 *
 * A pass does not edit the consumers of a node. It adds nodes and says where the old node's outputs now come from;
 * graph_sort() then redirects the edges and drops what nothing needs. */
#pragma once

#include "daemon/graph/device.h"
#include "kernels/kernel.h"

#define EDGE_CONTROL (-1)

typedef struct Node Node;
typedef struct Frame Frame;
typedef struct CallChain CallChain;

/* What an op means to the graph passes and the executor. Rows that have a role carry it as their `variant`. */
typedef enum Role {
    ROLE_KERNEL,
    ROLE_CONST,
    ROLE_ARG,
    ROLE_RETVAL,
    ROLE_SWITCH,
    ROLE_MERGE,
    ROLE_ENTER,
    ROLE_EXIT,
    ROLE_NEXT_ITERATION,
    ROLE_LOOP_COND,
    ROLE_TRIGGER,
    ROLE_SEND,
    ROLE_RECV,
    ROLE_CALL,
    ROLE_BRANCH,
    ROLE_WHILE,
    ROLE_COUNT,
} Role;

extern const char role_markers[ROLE_COUNT];
#define WITH_ROLE(role) .variant = &role_markers[role]

typedef struct Edge {
    Node *node;
    int index; /* An output of the node, or EDGE_CONTROL. */
} Edge;

/* What every walk reads comes first, and shares a cache line: a large graph does not fit in the cache. */
struct Node {
    Role role;
    int id;            /* Its position in the graph's nodes. */
    int mark;          /* For the use of one pass at a time. */
    bool is_root;      /* It must run even if nothing consumes it. */
    bool may_give_ref; /* Set by graph_find_refs(). */

    Edge *forward;         /* If set, what replaces each output. */
    Node *forward_control; /* If set, what replaces the node as a control input. */

    Edge *edges; /* Data inputs, then control inputs. */
    int n_data, n_edges, edge_capacity;

    OpNode def; /* Unbound, with no signature, if the op is unknown or its attributes are wrong. */

    const char *requested_device;
    const Device *device;
    Node **colocated;
    int n_colocated;

    const CallChain *inlined_from;
    Tensor *value; /* Of a Const, once node_constant() has decoded it. */
    Frame *frame;  /* Set by graph_find_frames(), like the next. */
    Frame *output_frame;
};

typedef struct Graph {
    Object object;
    Arena arena;
    GPtrArray *nodes;
    GHashTable *names;     /* Of imported nodes. */
    GHashTable *functions; /* Name -> FunctionDef, shared with the graphs derived from this one. */
    int producer;
    bool rewired; /* Since it was last sorted. A pass that edits an edge itself sets this. */
    /* The first failure of the functions below that add to a graph. They do nothing once it is set and accept NULL
     * nodes, so a pass can build freely and check once. graph_sort() checks too. */
    Status failure;
} Graph;

/* The graph may refer to the memory of `parent`, which it keeps alive, and shares its functions. */
Graph *graph_new(Graph *parent);

static inline Node *graph_node(const Graph *graph, size_t id) {
    return g_ptr_array_index(graph->nodes, id);
}

/* False for a node that sorting has dropped. */
static inline bool graph_contains(const Graph *graph, const Node *node) {
    return (size_t)node->id < graph->nodes->len && graph_node(graph, node->id) == node;
}

/* Also visits the nodes that are added meanwhile. */
#define GRAPH_FOREACH(node, graph) \
    for (Node * node, **node##_once = &node; node##_once; node##_once = NULL) \
        for (size_t node##_id = 0; node##_id < (graph)->nodes->len && (node = graph_node(graph, node##_id)); \
             node##_id++)

typedef struct AttrSpec {
    const char *key;
    AttrValue value;
} AttrSpec;

#define ATTR(key, kind, field, ...) \
    { \
        key, { \
            PROTOBUF_C_MESSAGE_INIT(&attr_value__descriptor), kind, .field = __VA_ARGS__ \
        } \
    }
#define ATTR_TYPE(key, dtype) ATTR(key, ATTR_VALUE__VALUE_TYPE, type, (int32_t)dtype_without_ref(dtype))
#define ATTR_INT(key, number) ATTR(key, ATTR_VALUE__VALUE_I, i, number)
#define ATTR_BOOL(key, flag) ATTR(key, ATTR_VALUE__VALUE_B, b, flag)
#define ATTR_LIST(key, items) ATTR(key, ATTR_VALUE__VALUE_LIST, list, items)
/* The text must live as long as the graph. */
#define ATTR_STRING(key, text) ATTR(key, ATTR_VALUE__VALUE_S, s, {strlen(text), (uint8_t *)(text)})
#define ATTRS(...) ((const AttrSpec[]){__VA_ARGS__, {NULL}})

/* An unbound node without edges. `def` supplies the name, op name and attributes, which are not copied. */
Node *graph_add_unbound(Graph *graph, const OpNode *def);
/* A node like `original`, on the same device, without edges. */
Node *graph_add_copy(Graph *graph, const Node *original);
/* A bound node on the device of `near`, and named after it with `suffix`. */
Node *graph_add(Graph *graph, const Node *near, const char *suffix, const char *op, const AttrSpec *attrs);
/* The same for an op whose only input is `input` and whose only required attribute is that input's type, T. */
Node *graph_add_unary(Graph *graph, const Node *near, const char *suffix, const char *op, Edge input);
Node *graph_add_const(Graph *graph, const Node *near, const char *suffix, Tensor *value);
/* A Const whose value is of no interest. */
Node *graph_add_token(Graph *graph, const Node *near, const char *suffix);
const char *graph_printf(Graph *graph, const char *format, ...) _printf_(2, 3);

/* Adds the node's next data input, or a control input. */
void node_add_edge(Graph *graph, Node *node, Edge edge);
static inline void node_add_control(Graph *graph, Node *node, Node *before) {
    node_add_edge(graph, node, (Edge){before, EDGE_CONTROL});
}
void node_copy_controls(Graph *graph, Node *node, const Node *from);
/* Gives the node a new list of attributes, in which `attrs` override the old ones. */
void node_set_attrs(Graph *graph, Node *node, const AttrSpec *attrs);
void node_set_device(Node *node, const Device *device);
/* Makes consumers of output `index` read `edge` instead. Must be called for all outputs of a node or none. */
void node_forward(Graph *graph, Node *node, int index, Edge edge);
/* Hands all consumers of `node`, and its being a root, to `replacement`. */
void node_replace(Graph *graph, Node *node, Node *replacement);

/* Binds the node to the signature of its op or function. An unknown op is NOT_FOUND. */
int node_bind(Graph *graph, Node *node, Status *status);
/* The value of a Const, which the graph holds. */
Tensor *node_constant(Graph *graph, Node *node, Status *status);

static inline bool node_has_body(const Node *node) {
    return node->role == ROLE_CALL || node->role == ROLE_BRANCH || node->role == ROLE_WHILE;
}

/* Whether input `index` is a resource handle or is taken as a ref, so that the node belongs where that state is. */
bool node_uses_state(const Node *node, int index);

/* DT_INVALID if it is a control edge, its node is unbound or has no such output. */
DType edge_type(Edge edge);
/* Follows forwards. */
Edge edge_resolve(Edge edge);

/* Keeps the roots and what they need, with every node after its inputs, except for inputs from NextIteration. */
int graph_sort(Graph *graph, Status *status);
/* For a pass that started from a sorted graph, and often changes nothing. */
static inline int graph_sort_if_rewired(Graph *graph, Status *status) {
    return graph->rewired || graph->failure.code ? graph_sort(graph, status) : 0;
}
/* Checks the number and types of the inputs of every bound node. */
int graph_check_edges(const Graph *graph, Status *status);
