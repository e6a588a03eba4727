/* Several elementwise nodes as one kernel. A Fusion is a list of steps and holds no shapes: the inputs of each call
 * broadcast against each other, and their common shape is the result's.
 *
 * Values are numbered: first the kernel's inputs, then the result of each step. A step reads only earlier values.
 * Except in a loop, the last step gives the only result, and every other value leads to it. */
#pragma once

#include "kernels/kernel.h"
#include "kernels/math/elements.h"

/* Together they allow a set of values to be one word. */
#define FUSION_MAX_INPUTS 16
#define FUSION_MAX_STEPS 48

typedef enum FusedAction {
    FUSED_FORMULA, /* Of formulas.h, with the operands as x, y and z. */
    FUSED_CAST,
    FUSED_SELECT, /* x ? y : z */
    /* A formula whose x is the variable behind input 0, which must have the shape of y and takes the result. Only the
     * last step can be one, and then the kernel has no output. */
    FUSED_UPDATE,
} FusedAction;

/* For which shapes the step is all that its node does. With others the node's own kernel must decide. */
typedef enum FusedShapes {
    SHAPES_BROADCAST,
    SHAPES_EQUAL,
    SHAPES_BIAS,   /* y is a vector as long as the last of at least two axes of x. */
    SHAPES_BOUNDS, /* y and z are scalars or have the shape of x. */
    SHAPES_SCALAR,
} FusedShapes;

typedef struct FusedStep {
    FusedAction action;
    FusedShapes shapes;
    Formula formula;
    float parameter;
    DType reads, writes; /* The condition of a FUSED_SELECT is bool all the same. */
    int n_operands;
    int operands[3];    /* The numbers of x, y and z. Those that the step lacks repeat x. */
    const OpNode *node; /* What the step stands for. Valid only while a kernel is being made. */
} FusedStep;

/* Steps that are repeated while a value is true. The kernel has an output for each of its first inputs, which are the
 * loop's variables. */
typedef struct FusedLoop {
    int condition;
    int next[FUSION_MAX_INPUTS]; /* The value that each variable takes. */
} FusedLoop;

typedef struct Fusion {
    int n_inputs, n_steps;
    FusedStep *steps;
    const FusedLoop *loop; /* Only for fused_iterations_op. */
} Fusion;

/* Fills in all but the operands' numbers. False if the bound node cannot be a step. Whether its op takes its types is
 * left to kernel_new(). */
bool fused_step_for(const OpNode *node, FusedStep *ret);

/* Their `init` reads the node's `fusion`. They are not in the op table, since only the planner makes such nodes. */
extern const Op fused_elementwise_op, fused_update_op, fused_iterations_op;
