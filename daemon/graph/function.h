/* Copies the body of a function into a graph. */
#pragma once

#include "daemon/graph/passes.h"

struct CallChain {
    const CallChain *caller;
    const FunctionDef *function;
    bool has_switch;
};

/* Whether any tensor may be dead or belong to a loop: there is a Switch or an Enter, here or behind a _Recv. */
bool nodes_have_switch(Node *const *nodes, size_t count);

typedef struct CallSite {
    const Node *caller; /* The body is named after it, and defaults to its device. */
    const char *suffix; /* Tells the bodies of one caller apart. */
    const NameAttrList *function;
    const Edge *inputs;
    int n_inputs;
    const DType *input_types, *output_types; /* NULL output types accept any. */
    int n_outputs;
    Node *gate;       /* If set, nothing in the body runs before it, or at all if it is dead. */
    bool keeps_names; /* For a body that is the whole graph. Other tasks may know its loops by name. */
} CallSite;

typedef struct Body {
    Edge *outputs;
    Node *effects; /* Runs after the body's side effects; NULL if it has none. */
    Node *done;    /* Runs after those and all outputs. */
} Body;

/* Whether the node is in a copy of that function's body already. */
bool node_is_within(const Node *node, const char *function);
/* Fails if the bodies of all the graph's calls, branches and loops together have too many nodes. */
int functions_check_expansion(const Graph *graph, Status *status);
int function_inline(Graph *graph, const CallSite *site, Body *ret, Status *status);
/* Whether the function gives back its argument `index` unchanged, as its output `index`. */
bool function_passes_through(const Graph *graph, const NameAttrList *function, int index, int n_arguments);
