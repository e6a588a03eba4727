/* A graph made ready to run: a flat array of instructions, with every edge turned into a slot number. A plan is
 * constant, so any number of steps can run it at once.
 *
 * Each input of each instruction has a slot of its own. An instruction runs once all its inputs have arrived, and among
 * those that are ready the one with the lowest number runs first. */
#pragma once

#include "daemon/graph/passes.h"
#include "kernels/gpu/transfer.h"

/* Marks a _Send whose variable is read only when another task asks for it, as in TensorFlow. */
#define SENDS_REF_ATTR "_sends_ref"

/* Where one output goes. */
typedef struct Route {
    int output; /* Or EDGE_CONTROL. */
    int slot;
    int target;
    bool moves; /* The last route of its output takes the producer's reference. */
} Route;

typedef struct Instruction {
    Role role;
    OpFlags flags;
    int frame;
    int first_slot, n_inputs, n_outputs;
    int n_edges; /* How many routes lead here. */
    /* The position of an argument or result; the slot in which Enter, Exit and NextIteration keep their value. */
    int operand;
    int entered_frame;
    bool every_iteration; /* Of an Enter. */
    int n_routes;
    Route *routes;
    Kernel *kernel;
    Tensor *value; /* Of a Const. */
} Instruction;

typedef struct InstructionList {
    int *items;
    int count;
} InstructionList;

/* The iterations of a loop run one after another, so one set of slots serves them all. */
typedef struct PlanFrame {
    int parent;
    uint64_t name_hash;
    int n_members; /* Instructions and inner loops, each of which runs once in an iteration. */
    InstructionList sources, enters, next_iterations, exits;
} PlanFrame;

typedef struct Plan {
    Object object;
    Arena arena;
    Graph *graph;
    Library *library; /* NULL unless a kernel needs it. */
    int n_instructions, n_slots, n_frames, n_results, most_outputs;
    Instruction *instructions;
    PlanFrame *frames;
    InstructionList retvals;
    Tensor **constants;   /* By slot. Steps borrow these instead of routing them. */
    Uploads uploads;      /* Of constants. */
    atomic_int slow_runs; /* While positive, steps do not start on the RPC thread. */
    /* If the last step was short: its time, and the most input elements of any of its kernels. Otherwise zeros. */
    _Atomic int64_t short_microseconds, short_elements;
} Plan;

/* The stateful kernels of a session, by node name, so that a random op continues its stream in every plan. An Object.
 */
typedef struct KernelCache KernelCache;
KernelCache *kernel_cache_new(void);

/* `graph` must be sorted and placed. The plan changes it and keeps it. */
Plan *plan_new(Graph *graph, KernelCache *kernels, bool optimize, Status *status);
