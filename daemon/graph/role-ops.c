/* Rows of the ops that have no kernel, because a pass rewrites them or the executor runs them itself. */
#include "daemon/graph/graph.h"

#define ENTER_ATTRS "frame_name: string; is_constant: bool = false; parallel_iterations: int = 10"
#define OUTPUT_SHAPES "output_shapes: list(shape) = []"
#define CALL \
    "args: Tin[] -> output: Tout[]", \
        "f: func; config: string = ''; config_proto: string = ''; executor_type: string = ''", WITH_ROLE(ROLE_CALL)
#define IF \
    "cond: Tcond, input: Tin[] -> output: Tout[]", "then_branch: func; else_branch: func;" OUTPUT_SHAPES, \
        WITH_ROLE(ROLE_BRANCH)
#define CASE \
    "branch_index: int32, input: Tin[] -> output: Tout[]", "branches: list(func);" OUTPUT_SHAPES, WITH_ROLE(ROLE_BRANCH)
#define WHILE \
    "input: T[] -> output: T[]", "cond: func; body: func; parallel_iterations: int = 10;" OUTPUT_SHAPES, \
        WITH_ROLE(ROLE_WHILE)

OP_TABLE({"Const", "-> output: dtype", "value: tensor", WITH_ROLE(ROLE_CONST)},
         {"HostConst", "-> output: dtype", "value: tensor", WITH_ROLE(ROLE_CONST)},
         {"_Arg", "-> output: T", "index: int", WITH_ROLE(ROLE_ARG)},
         {"_Retval", "input: T ->", "index: int", WITH_ROLE(ROLE_RETVAL)},
         {"Switch", "data: T, pred: bool -> output_false: T, output_true: T", WITH_ROLE(ROLE_SWITCH)},
         {"RefSwitch", "data: ref T, pred: bool -> output_false: ref T, output_true: ref T", WITH_ROLE(ROLE_SWITCH)},
         {"_SwitchN", "data: T, output_index: int32 -> outputs: num_outs * T", WITH_ROLE(ROLE_SWITCH)},
         {"Merge", "inputs: N * T -> output: T, value_index: int32", WITH_ROLE(ROLE_MERGE)},
         {"RefMerge", "inputs: ref N * T -> output: ref T, value_index: int32", WITH_ROLE(ROLE_MERGE)},
         {"Enter", "data: T -> output: T", ENTER_ATTRS, WITH_ROLE(ROLE_ENTER)},
         {"RefEnter", "data: ref T -> output: ref T", ENTER_ATTRS, WITH_ROLE(ROLE_ENTER)},
         {"Exit", "data: T -> output: T", WITH_ROLE(ROLE_EXIT)},
         {"RefExit", "data: ref T -> output: ref T", WITH_ROLE(ROLE_EXIT)},
         {"NextIteration", "data: T -> output: T", WITH_ROLE(ROLE_NEXT_ITERATION)},
         {"RefNextIteration", "data: ref T -> output: ref T", WITH_ROLE(ROLE_NEXT_ITERATION)},
         {"LoopCond", "input: bool -> output: bool", WITH_ROLE(ROLE_LOOP_COND)},
         {"ControlTrigger", "->", WITH_ROLE(ROLE_TRIGGER)}, {"PartitionedCall", CALL},
         {"StatefulPartitionedCall", CALL, .flags = OP_STATEFUL}, {"StatelessIf", IF}, {"If", IF, .flags = OP_STATEFUL},
         {"StatelessCase", CASE}, {"Case", CASE, .flags = OP_STATEFUL}, {"StatelessWhile", WHILE},
         {"While", WHILE, .flags = OP_STATEFUL});
