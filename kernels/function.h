/* Graph functions that a kernel runs itself, as opposed to those that are inlined. The kernel's row needs OP_CALLS.
 *
 * A function runs on the calling strand (see strand.h), with all its nodes on the caller's device. It is planned at its
 * first use, so it may be recursive. daemon/exec/function.c has the half that needs the executor. */
#pragma once

#include "kernels/collections/items.h"
#include "kernels/strand.h"

/* These three are Objects. */
typedef struct Plan Plan;
/* The plans of functions. The state of their kernels, such as a random op's position, lasts as long as the cache. */
typedef struct PlanCache PlanCache;
typedef struct Function {
    Object object;
    Library *library;
    const NameAttrList *named;
    const FunctionDef *def;
    OpNode bound; /* Has the argument and result types, and the device. */
    Arena arena;
    PlanCache *plans; /* For call_function(). */
} Function;

/* Where functions run. It borrows both pointers. */
struct FunctionScope {
    Containers *containers;
    PlanCache *plans;
    int depth;
};

/* In a kernel's `init`. `named` is the value of one of the node's attributes. */
Function *function_new(const OpNode *node, const NameAttrList *named, Status *status);
/* Appends the FunctionDef and all that it may call, leaving out those that `defs` has already. */
void function_list_reachable(const Function *function, GPtrArray *defs);
/* The same for an op or function, with whatever `find` gives for a name. That is NULL if it is not a function's. */
typedef struct FunctionFinder {
    const FunctionDef *(*find)(void *context, const char *name);
    void *context;
} FunctionFinder;
void functions_reachable(const FunctionFinder *finder, const NameAttrList *named, GPtrArray *defs);

int function_check_results(const Function *function, const DType *types, int count, Status *status);

/* From the body of call_on_strand(). Borrows the arguments, and gives a reference to each of the function's results. */
int call_function(Call *call, Function *function, Tensor *const *arguments, int n_arguments, Tensor **results);
/* The scope for what a call runs. `plans` is used unless the call is itself in a function. */
FunctionScope call_scope(const Call *call, PlanCache *plans);

/* NULL if there is none. The result lives as long as the library. */
const FunctionDef *library_find(const Library *library, const char *name);
PlanCache *plan_cache_new(void);
/* The result belongs to the cache. */
Plan *function_plan(const Function *function, PlanCache *cache, Status *status);
/* A new plan for a serialised GraphDef whose only result is a _Retval node. */
Plan *plan_from_graph(const String *bytes, const char *device, Status *status);
/* Takes the references in `arguments` and leaves NULLs, even if it fails. `borrowed` are the arguments after those. */
int plan_run(Plan *plan, const FunctionScope *scope, Tensor **arguments, int n_arguments, const Items *borrowed,
             Tensor **results, Status *status);
