/* The elementwise ops that a fused op applies to its first output, in one pass over cache-sized tiles. They are the
 * very loops of the unfused ops. oneDNN's own post-ops are not used, because its Relu turns NaN into 0. */
#pragma once

#include "kernels/kernel.h"
#include "kernels/math/elements.h"

#define EPILOGUE_ATTRS "fused_ops: list(string) = []; epsilon: float = 0.0001; leakyrelu_alpha: float = 0.2"
/* Names the node that an error in the epilogue is about, if the planner has fused it. */
#define EPILOGUE_NODE_ATTR "_epilogue_node"
#define EPILOGUE_MAX_STEPS 8

typedef enum OperandKind {
    OPERAND_NONE,
    OPERAND_BROADCAST,
    OPERAND_SAME_SHAPE,
    OPERAND_PER_CHANNEL,
    /* scale / sqrt(variance + parameter), where the input is the first of a batch norm's four. */
    OPERAND_NORMALISER,
} OperandKind;

typedef struct EpilogueStep {
    Formula formula;
    OperandKind operand;
    int input;
    float parameter;
} EpilogueStep;

typedef struct Epilogue {
    int n_steps;
    EpilogueStep steps[EPILOGUE_MAX_STEPS];
    unsigned image_inputs; /* A bit for each input that is laid out like the output. */
    char *node_name;       /* Or NULL. */
} Epilogue;

/* Reads fused_ops, if the op has that attribute. Their arguments are the node's inputs from the third on. */
int epilogue_init(Epilogue *epilogue, const OpNode *node, Status *status);
void epilogue_clear(Epilogue *epilogue);
void epilogue_add(Epilogue *epilogue, EpilogueStep step);
/* Changes output 0, which is float or double and has its channels last, in place. */
int epilogue_apply(const Epilogue *epilogue, Call *call);

/* The same in parts, for a kernel on the host whose threads finish their rows while those are in the cache. */
typedef struct EpilogueJob {
    const Epilogue *epilogue;
    Tensor *output;
    int64_t channels, tile_rows;
    /* An operand is either one tile that serves them all, or a tensor as large as the output. */
    const char *operands[EPILOGUE_MAX_STEPS];
    Tensor *full_size[EPILOGUE_MAX_STEPS];
} EpilogueJob;

/* `job` starts zeroed, and output 0 is not empty. */
int epilogue_job_init(EpilogueJob *job, const Epilogue *epilogue, Call *call);
void epilogue_job_clear(EpilogueJob *job);
/* A ParallelRange of the output's rows, with the job as its context. */
void epilogue_job_run(void *context, int64_t begin, int64_t end);
void epilogue_job_run_all(EpilogueJob *job);
