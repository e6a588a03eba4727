#include "tests/gpu/simulated/dnn-descriptors.h"

#include <string.h>

#define DESCRIPTOR "backend descriptor"

const Descriptor *descriptor_check(const void *descriptor, cudnnBackendDescriptorType_t type) {
    const Descriptor *checked = handle_check(descriptor, DESCRIPTOR);
    REQUIRE(checked->type == type && checked->final, "no finalised descriptor of type %d", type);
    return checked;
}

const Attribute *attribute_get(const Descriptor *descriptor, cudnnBackendAttributeName_t name,
                               cudnnBackendAttributeType_t type, int64_t count) {
    handle_check(descriptor, DESCRIPTOR);
    for (const Attribute *a = descriptor->attributes; a < descriptor->attributes + descriptor->n_attributes; a++)
        if (a->name == name) {
            REQUIRE(a->type == type && (count == 0 || a->count == count), "attribute %d has the wrong type or count",
                    name);
            return a;
        }
    violation(__func__, "attribute %d is not set", name);
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t descriptorType,
                                           cudnnBackendDescriptor_t *descriptor) {
    ENTER();
    Descriptor *created = *descriptor = handle_new(DESCRIPTOR, sizeof(Descriptor), false);
    created->type = descriptorType;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
    ENTER();
    handle_free(descriptor, DESCRIPTOR);
    return CUDNN_STATUS_SUCCESS;
}

static size_t element_size(cudnnBackendAttributeType_t type) {
    switch (type) {
    case CUDNN_TYPE_INT64:
    case CUDNN_TYPE_DOUBLE: return sizeof(int64_t);
    case CUDNN_TYPE_HANDLE:
    case CUDNN_TYPE_VOID_PTR:
    case CUDNN_TYPE_BACKEND_DESCRIPTOR: return sizeof(void *);
    default: return sizeof(int32_t);
    }
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType, int64_t elementCount,
                                       const void *arrayOfElements) {
    ENTER();
    Descriptor *d = handle_check(descriptor, DESCRIPTOR);
    REQUIRE(!d->final, "the descriptor is finalised");
    REQUIRE(d->n_attributes < ATTRIBUTES_MAX && elementCount > 0 && elementCount <= CUDNN_DIM_MAX, "too much");
    Attribute *attribute = &d->attributes[d->n_attributes++];
    *attribute = (Attribute){attributeName, attributeType, elementCount};
    attribute->values = memcpy(attribute->bytes, arrayOfElements, elementCount * element_size(attributeType));
    if (attributeType == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
        const Descriptor *linked = handle_check(LINK(d, attributeName), DESCRIPTOR);
        REQUIRE(linked->final, "attribute %d is not finalised", attributeName);
    }
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
    ENTER();
    Descriptor *d = handle_check(descriptor, DESCRIPTOR);
    REQUIRE(!d->final, "the descriptor is finalised");
    if (d->type == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR) {
        dnn_stream(VALUE(cudnnHandle_t, d, CUDNN_ATTR_OPERATIONGRAPH_HANDLE, HANDLE));
        convolution_check(LINK(d, CUDNN_ATTR_OPERATIONGRAPH_OPS));
    } else if (d->type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
        require_no_capture(__func__);
        dnn_stream(VALUE(cudnnHandle_t, d, CUDNN_ATTR_EXECUTION_PLAN_HANDLE, HANDLE));
        const Descriptor *configuration =
            descriptor_check(LINK(d, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG), CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
        if (configuration->engine == ENGINE_HAS_NO_PLAN)
            return CUDNN_STATUS_NOT_SUPPORTED;
        d->engine = configuration->engine;
        d->graph = configuration->graph;
    }
    d->final = true;
    return CUDNN_STATUS_SUCCESS;
}

/* The caller creates the descriptors that a query fills in. */
static void fill_in(void *descriptor, cudnnBackendDescriptorType_t type, Engine engine, const Descriptor *graph) {
    Descriptor *d = handle_check(descriptor, DESCRIPTOR);
    REQUIRE(d->type == type && !d->final, "no fresh descriptor of type %d", type);
    *d = (Descriptor){type, true, .engine = engine, .graph = graph};
}

static int64_t offer_engines(const Descriptor *heuristic, int64_t requested, void **configurations) {
    const Descriptor *graph = descriptor_check(LINK(heuristic, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH),
                                               CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    bool fallback =
        VALUE(cudnnBackendHeurMode_t, heuristic, CUDNN_ATTR_ENGINEHEUR_MODE, HEUR_MODE) == CUDNN_HEUR_MODE_FALLBACK;
    int64_t count = fallback ? 1 : simulated_state()->candidates ? ENGINES : ENGINE_PLAIN;
    for (int64_t i = 0; i < MIN(count, requested); i++)
        fill_in(configurations[i], CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, fallback ? ENGINE_PLAIN : i, graph);
    return requested > 0 ? MIN(count, requested) : count;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType, int64_t requestedElementCount,
                                       int64_t *elementCount, void *arrayOfElements) {
    ENTER();
#define ASKS(name, type) (attributeName == CUDNN_ATTR_##name && attributeType == CUDNN_TYPE_##type)
    *elementCount = 1;
    if (ASKS(ENGINEHEUR_RESULTS, BACKEND_DESCRIPTOR)) {
        *elementCount = offer_engines(descriptor_check(descriptor, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR),
                                      requestedElementCount, arrayOfElements);
    } else if (ASKS(ENGINECFG_ENGINE, BACKEND_DESCRIPTOR)) {
        const Descriptor *d = descriptor_check(descriptor, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
        fill_in(*(void **)arrayOfElements, CUDNN_BACKEND_ENGINE_DESCRIPTOR, d->engine, d->graph);
    } else if (ASKS(ENGINE_NUMERICAL_NOTE, NUMERICAL_NOTE)) {
        Engine engine = descriptor_check(descriptor, CUDNN_BACKEND_ENGINE_DESCRIPTOR)->engine;
        *elementCount = engine == ENGINE_CONVERTS_DOWN || engine == ENGINE_TENSOR_CORES;
        *(cudnnBackendNumericalNote_t *)arrayOfElements = engine == ENGINE_CONVERTS_DOWN
                                                              ? CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS
                                                              : CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
    } else {
        REQUIRE(ASKS(EXECUTION_PLAN_WORKSPACE_SIZE, INT64), "not simulated");
        *(int64_t *)arrayOfElements =
            ENGINE_WORKSPACE(descriptor_check(descriptor, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)->engine);
    }
    return CUDNN_STATUS_SUCCESS;
}
