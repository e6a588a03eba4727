/* The graph pipeline, in the order in which it runs. */
#pragma once

#include "daemon/graph/graph.h"

/* Adds the nodes and functions of `def`, whose memory belongs to the Object `owner`. The new nodes may read earlier
 * ones. Ops that flowd lacks are accepted. After a failure, or if the caller changes its mind, graph_undo_import()
 * goes back to the first `n_nodes`. */
int graph_import(Graph *graph, const GraphDef *def, void *owner, Status *status);
void graph_undo_import(Graph *graph, const GraphDef *def, size_t n_nodes);
/* Finds "node", "node:2" or "^node" among the imported nodes. */
int graph_find_edge(const Graph *graph, const char *text, Edge *ret, Status *status);
/* Resolves the node's `_class` attribute. `names` maps a name to a Node. */
void node_read_colocation(Graph *graph, Node *node, GHashTable *names);

/* Gives a device to each node that has none. `devices` comes from device_list_new(). */
int graph_place(Graph *graph, const GPtrArray *devices, bool soft, Status *status);

typedef struct Names {
    const char **items;
    size_t count;
} Names;

/* What a step asks for. Each of `aliases` is fed with the tensor at the same position of `alias_sources`. */
typedef struct StepSpec {
    Names feeds, fetches, targets;
    Names aliases, alias_sources;
    /* Feeds and fetches pass through the step's rendezvous, one by one, instead of being its arguments and results. */
    bool partial;
} StepSpec;

/* A sorted graph of what the step needs, with its feeds and fetches on `client`. */
Graph *graph_prune(Graph *source, const StepSpec *spec, const Device *client, Status *status);
/* The position of a feed that `fetch` needs and that is not yet `fed`, or the number of feeds if there is none. */
int graph_find_needed_feed(const Graph *graph, const char *fetch, Names feeds, const bool *fed, Status *status);
/* The tensor name under which a partial run's feed or fetch travels. */
char *partial_tensor_name(bool is_feed, size_t index);

/* Replaces function calls, If, Case and While in a sorted, placed graph by their bodies, and places those. */
int graph_lower(Graph *graph, const GPtrArray *devices, bool soft, Status *status);

/* Splits a sorted, placed graph into one for each task, joined by _Send and _Recv. `parts` has room for all the tasks
 * of the devices; those with nothing to do stay NULL. The caller releases the parts, even after a failure. */
int graph_partition(Graph *graph, Graph **parts, int n_tasks, Status *status);

/* These leave the results of a sorted, bound graph unchanged and make it cheaper to run. */
int graph_optimize(Graph *graph, Status *status);
int graph_merge_duplicates(Graph *graph, Status *status);
int graph_skip_unused(Graph *graph, Status *status);
int graph_fuse_loops(Graph *graph, Status *status);
int graph_loosen_controls(Graph *graph, Status *status);
int graph_fuse(Graph *graph, Status *status);
int graph_fuse_elementwise(Graph *graph, Status *status);
/* A node for one of the ops of kernels/fused/fusion.h, with the name, device and outputs of `like`. */
Node *graph_add_fused(Graph *graph, const Node *like, const Op *op, const Fusion *fusion, const Edge *inputs);

/* The most control inputs that a pass copies from a node to each of its consumers. */
#define MOVED_CONTROLS_MAX 4
/* Looks only at the first few that the node has. */
void node_add_control_once(Graph *graph, Node *node, Node *before);
/* A node to wait for that is dead exactly if the edge is. */
Node *graph_control_for(Graph *graph, const Node *near, Edge edge);

/* A ref variable is read when the kernel that needs its value runs, so a pass must not move such a node in time. The
 * second function is valid once the first has seen the sorted, bound graph. */
void graph_find_refs(Graph *graph);
bool node_may_read_ref(const Node *node);

/* A loop, or the top level. */
struct Frame {
    Frame *parent;
    const char *name;
    int id;                  /* 0 for the top level. */
    Node *enter, *loop_cond; /* Any one of its Enter nodes, and its LoopCond. */
};

/* Works out in which loop each node of a sorted graph runs. Returns the number of frames. */
int graph_find_frames(Graph *graph, Status *status);

/* A Const without inputs belongs to no frame: any node can read it. */
static inline bool node_is_immediate(const Node *node) {
    return node->role == ROLE_CONST && node->n_edges == 0;
}

/* The message refers to the graph's memory, which the arena keeps alive. */
GraphDef *graph_export(Graph *graph, Arena *arena, Status *status);
