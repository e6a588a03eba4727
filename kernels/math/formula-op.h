/* The kernel of the ops that apply one formula to their inputs, which broadcast against each other. */
#pragma once

#include "kernels/kernel.h"
#include "kernels/math/elements.h"
#include "kernels/math/elementwise.h"

/* The variant of such an op's row. */
typedef struct FormulaRule {
    Formula formula;
    const char *parameter; /* The float attribute that the formula takes, if any. */
    bool same_shapes;      /* The op does not broadcast. */
} FormulaRule;

typedef struct FormulaKernel {
    FormulaRule rule;
    FormulaLoop loop;
    DType reads, writes;
    float parameter;
    double nanoseconds;
    bool checks_operand; /* Some values of the second operand are errors. */
    bool converts;
    char statement[96]; /* If its node is on a GPU. */
} FormulaKernel;

#define FORMULA_RULE(name, ...) \
    .variant = &(const FormulaRule) { \
        FORMULA_##name, __VA_ARGS__ \
    }
#define FORMULA_OP(...) \
    FORMULA_RULE(__VA_ARGS__), OP_STATE(FormulaKernel, formula_init), .cpu = formula_cpu, .gpu = GPU_ELEMENTWISE

#define TYPES_INEXACT (TYPES_FLOAT | TYPES_COMPLEX)

int formula_init(const OpNode *node, void *state, Status *status);
int formula_cpu(Call *call);

/* For kernels with shape rules of their own. The job's operands are the call's inputs. */
Elementwise formula_job(FormulaKernel *kernel, const Call *call);
/* Runs a job into output 0, which may take the place of an input. */
int elementwise_output(Call *call, const Elementwise *job, const Shape *shape);
/* Likewise, with the shape that the operands broadcast to. */
int elementwise_broadcast(Call *call, const Elementwise *job);
/* Fails unless the inputs from `first` on have one shape. */
int check_same_shapes(Call *call, int first);
