/* The descriptors of cuDNN's graph interface: lists of attributes, which are set, then finalised, then read. */
#pragma once

#include "tests/gpu/simulated/dnn.h"

#define ATTRIBUTES_MAX 8

typedef struct Attribute {
    cudnnBackendAttributeName_t name;
    cudnnBackendAttributeType_t type;
    int64_t count;
    _Alignas(int64_t) char bytes[CUDNN_DIM_MAX * sizeof(int64_t)];
    const void *values; /* The bytes. */
} Attribute;

/* In the order in which the heuristics offer them. */
typedef enum Engine {
    ENGINE_CONVERTS_DOWN,
    ENGINE_HAS_NO_PLAN,
    ENGINE_TENSOR_CORES,
    ENGINE_PLAIN, /* Slow. The fallback heuristic has only this, and the others stop before it unless candidates are on.
                   */
    ENGINE_FAILS,
    ENGINES,
} Engine;
#define ENGINE_WORKSPACE(engine) ((engine) == ENGINE_TENSOR_CORES ? 4096 : 0)

typedef struct Descriptor Descriptor;
struct Descriptor {
    cudnnBackendDescriptorType_t type;
    bool final;
    int n_attributes;
    Attribute attributes[ATTRIBUTES_MAX];
    /* Of an engine, its configuration or a plan. */
    Engine engine;
    const Descriptor *graph;
};

/* Requires it to be live and finalised. */
const Descriptor *descriptor_check(const void *descriptor, cudnnBackendDescriptorType_t type);
/* Requires it to be set, with that type, and with that count unless it is 0. */
const Attribute *attribute_get(const Descriptor *descriptor, cudnnBackendAttributeName_t name,
                               cudnnBackendAttributeType_t type, int64_t count);
#define VALUES(T, descriptor, name, type, count) \
    ((T const *)attribute_get(descriptor, name, CUDNN_TYPE_##type, count)->values)
#define VALUE(T, descriptor, name, type) (*VALUES(T, descriptor, name, type, 1))
#define LINK(descriptor, name) VALUE(Descriptor *, descriptor, name, BACKEND_DESCRIPTOR)

/* In dnn-convolution.c. */
void convolution_check(const Descriptor *operation);
