/* Distributions over the classes [0, range), for the candidate samplers. They use a stream as TensorFlow's do. */
#pragma once

#include "common/arena.h"
#include "kernels/random/sampler.h"

typedef enum ClassesKind {
    CLASSES_UNIFORM,
    CLASSES_LOG_UNIFORM,
    CLASSES_LEARNED,
    CLASSES_FIXED,
    CLASSES_ALL
} ClassesKind;

typedef struct Alias Alias;

typedef struct Classes {
    ClassesKind kind;
    int64_t range;
    int64_t possible; /* How many classes can be drawn. */
    double total;     /* Of the weights, or for CLASSES_LOG_UNIFORM the logarithm of range + 1. */
    Arena arena;
    const float *weights;
    Alias *aliases;
    int32_t *counts; /* A Fenwick tree, from index 1. */
} Classes;

/* A CLASSES_FIXED also needs classes_set_weights(). */
int classes_init(Classes *classes, ClassesKind kind, int64_t range, Status *status);
/* `weights` has one for each class, and lives in the arena. */
int classes_set_weights(Classes *classes, const float *weights, Status *status);

int64_t classes_draw(const Classes *classes, Sampler *sampler);
float classes_probability(const Classes *classes, int64_t id);
/* Makes a class of a CLASSES_LEARNED more likely. */
void classes_observe(Classes *classes, int64_t id);
