/* The algorithms: what one member sends, receives and merges, as a list of moves on its input and its work buffer.
 *
 * The moves come in lanes. Those of a lane happen in order, and lanes are independent of each other. A send only offers
 * its buffer, and does not hold up its lane. The order of all arithmetic follows from ranks and sizes alone. */
#pragma once

#include "daemon/collective/device-group.h"
#include "kernels/math/formulas.h"
#include "kernels/tensor.h"

/* The numbers are TensorFlow's. */
typedef enum CollectiveKind {
    COLLECTIVE_REDUCE = 0,
    COLLECTIVE_BROADCAST = 1,
    COLLECTIVE_GATHER = 2,
    COLLECTIVE_ALL_TO_ALL = 4,
    COLLECTIVE_REDUCE_SCATTER = 5,
    COLLECTIVE_JOIN = 6, /* Only forms the group. */
} CollectiveKind;

typedef struct CollectiveSpec {
    CollectiveKind kind;
    int32_t group_size, group_key, instance_key;
    const char *shared_name; /* If set, the members are all on this task, and get their keys when they have met. */
    int chosen_place;
    bool is_source, divides;
    Formula merge;
    const char *merge_name; /* NULL unless it reduces. */
    int32_t *subdiv_offsets;
    size_t n_subdiv_offsets;
    int64_t max_subdivs_per_device;
    double timeout_seconds;
    DType dtype;
    Shape shape; /* Of the result. */
} CollectiveSpec;

typedef enum MoveKind {
    MOVE_SEND_INPUT,
    MOVE_SEND,
    MOVE_RECEIVE,
    MOVE_MERGE, /* Receives, and merges that with the same part of the input. */
    MOVE_KEEP,  /* Copies from the input. */
    MOVE_DIVIDE,
} MoveKind;

typedef struct Move {
    MoveKind kind;
    int peer;
    int64_t offset, count, input_offset; /* In elements. */
    char key[40];                        /* What follows the instance's own key. */
    bool ends_lane;
} Move;

typedef struct Schedule {
    GArray *moves;
    int n_lanes;
    int window; /* How many lanes to run at once, in their order. 0 for all. */
    bool folds; /* The work buffer gets one result's worth from each member, to be merged at the end. */
} Schedule;

/* `source` is the rank that sends a broadcast. */
Schedule schedule_new(const CollectiveSpec *spec, const DeviceGroup *group, int rank, int source);

/* Such as "all-reduce of float[2,3]". */
char *collective_describe(CollectiveKind kind, DType dtype, const Shape *shape);
