/* Convolution and its gradients by cuDNN's graph interface: a graph of one operation, the engines that the heuristics
 * offer for it, and a plan for each candidate. cuDNN infers the groups from the filter's channels. */
#include "kernels/cuda/dnn.h"

#define ARRAYS 3
/* Engines to look at, from each heuristic. */
#define ENGINES_MAX 64

typedef cudnnBackendDescriptor_t Descriptor;

typedef struct Convolution {
    LibraryRoutine head;
    GPtrArray *descriptors; /* Each may refer to earlier ones. */
    Descriptor graph, plans[LIBRARY_CANDIDATES];
} Convolution;

typedef struct Direction {
    cudnnBackendDescriptorType_t type;
    cudnnBackendAttributeName_t arrays[ARRAYS], window, alpha, beta;
} Direction;

#define DIRECTION(type, name, input, filter, output) \
    { \
        CUDNN_BACKEND_OPERATION_CONVOLUTION_##type##_DESCRIPTOR, \
            {CUDNN_ATTR_OPERATION_CONVOLUTION_##name##_##input, CUDNN_ATTR_OPERATION_CONVOLUTION_##name##_##filter, \
             CUDNN_ATTR_OPERATION_CONVOLUTION_##name##_##output}, \
            CUDNN_ATTR_OPERATION_CONVOLUTION_##name##_CONV_DESC, CUDNN_ATTR_OPERATION_CONVOLUTION_##name##_ALPHA, \
            CUDNN_ATTR_OPERATION_CONVOLUTION_##name##_BETA \
    }
static const Direction directions[] = {
    [GPU_CONV_INPUT] = DIRECTION(BACKWARD_DATA, BWD_DATA, DX, W, DY),
    [GPU_CONV_FILTER] = DIRECTION(BACKWARD_FILTER, BWD_FILTER, X, DW, DY),
    [GPU_CONV_OUTPUT] = DIRECTION(FORWARD, FORWARD, X, W, Y),
};
static const int64_t array_ids[ARRAYS] = {1, 2, 3};

#define SET(descriptor, name, type, count, values) \
    DNN(cudnnBackendSetAttribute, descriptor, name, CUDNN_TYPE_##type, count, values)

static void descriptor_free(Descriptor *descriptor) {
    if (*descriptor)
        cudnnBackendDestroyDescriptor(*descriptor);
}

/* One that lasts as long as the routine. */
static int create(Convolution *c, cudnnBackendDescriptorType_t type, Descriptor *ret, Status *status) {
    TRY(DNN(cudnnBackendCreateDescriptor, type, ret));
    g_ptr_array_add(c->descriptors, *ret);
    return 0;
}

static int describe_array(Convolution *c, GpuConvResult array, Descriptor *ret, Status *status) {
    const GpuConvolution *g = &c->head.call.convolution;
    DnnShape shape = array == GPU_CONV_INPUT ? dnn_shape(g->batch, g->channels, g->axes, DNN_IN)
                     : array == GPU_CONV_OUTPUT
                         ? dnn_shape(g->batch, g->out_channels, g->axes, DNN_OUT)
                         : dnn_shape(g->out_channels, g->channels / g->groups, g->axes, DNN_WINDOW);
    c->head.array_sizes[array] = shape.elements * dtype_size(c->head.call.dtype);

    cudnnDataType_t type = dnn_type(c->head.call.dtype);
    TRY(create(c, CUDNN_BACKEND_TENSOR_DESCRIPTOR, ret, status));
    TRY(SET(*ret, CUDNN_ATTR_TENSOR_DATA_TYPE, DATA_TYPE, 1, &type));
    TRY(SET(*ret, CUDNN_ATTR_TENSOR_DIMENSIONS, INT64, shape.rank, shape.sizes));
    TRY(SET(*ret, CUDNN_ATTR_TENSOR_STRIDES, INT64, shape.rank, shape.strides));
    TRY(SET(*ret, CUDNN_ATTR_TENSOR_UNIQUE_ID, INT64, 1, &array_ids[array]));
    TRY(SET(*ret, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, INT64, 1, &(int64_t){GPU_LIBRARY_ALIGNMENT}));
    return DNN(cudnnBackendFinalize, *ret);
}

static int describe_window(Convolution *c, Descriptor *ret, Status *status) {
    const GpuWindowAxis *axes = c->head.call.convolution.axes;
    int64_t rank = 0, paddings[GPU_SPATIAL_AXES], strides[GPU_SPATIAL_AXES], dilations[GPU_SPATIAL_AXES];
    for (int i = dnn_first_axis(axes); i < GPU_SPATIAL_AXES; i++, rank++) {
        paddings[rank] = axes[i].padding;
        strides[rank] = axes[i].stride;
        dilations[rank] = axes[i].dilation;
    }
    cudnnDataType_t sums = c->head.call.dtype == DT_DOUBLE ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT;
    cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;

    TRY(create(c, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR, ret, status));
    TRY(SET(*ret, CUDNN_ATTR_CONVOLUTION_COMP_TYPE, DATA_TYPE, 1, &sums));
    TRY(SET(*ret, CUDNN_ATTR_CONVOLUTION_CONV_MODE, CONVOLUTION_MODE, 1, &mode));
    TRY(SET(*ret, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, INT64, 1, &rank));
    TRY(SET(*ret, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, INT64, rank, paddings));
    TRY(SET(*ret, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, INT64, rank, paddings));
    TRY(SET(*ret, CUDNN_ATTR_CONVOLUTION_DILATIONS, INT64, rank, dilations));
    TRY(SET(*ret, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, INT64, rank, strides));
    return DNN(cudnnBackendFinalize, *ret);
}

static int describe_operation(Convolution *c, Descriptor *ret, Status *status) {
    Descriptor arrays[ARRAYS], window;
    for (int i = 0; i < ARRAYS; i++)
        TRY(describe_array(c, i, &arrays[i], status));
    TRY(describe_window(c, &window, status));

    const Direction *direction = &directions[c->head.call.convolution.result];
    DType dtype = c->head.call.dtype;
    cudnnBackendAttributeType_t factor = dtype == DT_DOUBLE ? CUDNN_TYPE_DOUBLE : CUDNN_TYPE_FLOAT;
    TRY(create(c, direction->type, ret, status));
    for (int i = 0; i < ARRAYS; i++)
        TRY(SET(*ret, direction->arrays[i], BACKEND_DESCRIPTOR, 1, &arrays[i]));
    TRY(SET(*ret, direction->window, BACKEND_DESCRIPTOR, 1, &window));
    TRY(DNN(cudnnBackendSetAttribute, *ret, direction->alpha, factor, 1, library_factor(dtype, true)));
    TRY(DNN(cudnnBackendSetAttribute, *ret, direction->beta, factor, 1, library_factor(dtype, false)));
    return DNN(cudnnBackendFinalize, *ret);
}

static int check_precision(const GpuLibraryCall *call, Descriptor configuration, Status *status) {
    _cleanup_(descriptor_free) Descriptor engine = NULL;
    int64_t count;
    TRY(DNN(cudnnBackendCreateDescriptor, CUDNN_BACKEND_ENGINE_DESCRIPTOR, &engine));
    TRY(DNN(cudnnBackendGetAttribute, configuration, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
            &count, &engine));
    cudnnBackendNumericalNote_t notes[CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
    TRY(DNN(cudnnBackendGetAttribute, engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
            G_N_ELEMENTS(notes), &count, notes));
    /* On floats, tensor cores mean TF32, and converting down means half. */
    for (int64_t i = 0; i < MIN(count, CUDNN_NUMERICAL_NOTE_TYPE_COUNT); i++)
        if (notes[i] == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
            notes[i] == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION ||
            (notes[i] == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && call->dtype == DT_FLOAT && !call->tf32))
            return status_set(status, STATUS_UNIMPLEMENTED, "cuDNN has no engine of enough precision");
    return 0;
}

static int add_candidate(GpuContext *context, Convolution *c, Descriptor configuration, Status *status) {
    TRY(check_precision(&c->head.call, configuration, status));
    _cleanup_(descriptor_free) Descriptor plan = NULL;
    TRY(DNN(cudnnBackendCreateDescriptor, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR, &plan));
    TRY(SET(plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, BACKEND_DESCRIPTOR, 1, &configuration));
    TRY(SET(plan, CUDNN_ATTR_EXECUTION_PLAN_HANDLE, HANDLE, 1, &context->dnn));
    TRY(DNN(cudnnBackendFinalize, plan));

    int64_t count, workspace;
    TRY(DNN(cudnnBackendGetAttribute, plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &count,
            &workspace));
    if ((size_t)workspace > c->head.workspace_limit)
        return status_set(status, STATUS_RESOURCE_EXHAUSTED, "The card has no room for cuDNN's workspace");
    c->head.workspaces[c->head.n_candidates] = workspace;
    c->plans[c->head.n_candidates++] = plan;
    g_ptr_array_add(c->descriptors, g_steal_pointer(&plan));
    return 0;
}

/* It is normal for some engines to refuse, so `status` may describe a failure even if candidates were found. */
static int add_candidates(GpuContext *context, Convolution *c, cudnnBackendHeurMode_t mode, Status *status) {
    Descriptor heuristic, configurations[ENGINES_MAX];
    TRY(create(c, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR, &heuristic, status));
    TRY(SET(heuristic, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, BACKEND_DESCRIPTOR, 1, &c->graph));
    TRY(SET(heuristic, CUDNN_ATTR_ENGINEHEUR_MODE, HEUR_MODE, 1, &mode));
    TRY(DNN(cudnnBackendFinalize, heuristic));

    int64_t asked = 0, count = 0;
    TRY(DNN(cudnnBackendGetAttribute, heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0,
            &asked, NULL));
    asked = MIN(asked, ENGINES_MAX);
    for (int64_t i = 0; i < asked; i++)
        TRY(create(c, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, &configurations[i], status));
    if (asked > 0)
        TRY(DNN(cudnnBackendGetAttribute, heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                asked, &count, configurations));
    for (int64_t i = 0; i < MIN(asked, count) && c->head.n_candidates < LIBRARY_CANDIDATES; i++)
        add_candidate(context, c, configurations[i], status);
    return 0;
}

static int convolution_set_up(GpuContext *context, LibraryRoutine *routine, Status *status) {
    Convolution *c = container_of(routine, Convolution, head);
    routine->n_arrays = ARRAYS;
    c->descriptors = g_ptr_array_new();
    Descriptor operation;
    TRY(describe_operation(c, &operation, status));
    TRY(dnn_open(context, status));
    TRY(create(c, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR, &c->graph, status));
    TRY(SET(c->graph, CUDNN_ATTR_OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR, 1, &operation));
    TRY(SET(c->graph, CUDNN_ATTR_OPERATIONGRAPH_HANDLE, HANDLE, 1, &context->dnn));
    TRY(DNN(cudnnBackendFinalize, c->graph));

    STATUS(refusal);
    add_candidates(context, c, CUDNN_HEUR_MODE_A, &refusal);
    if (routine->n_candidates == 0)
        add_candidates(context, c, CUDNN_HEUR_MODE_FALLBACK, &refusal);
    return routine->n_candidates == 0 && refusal.code != STATUS_OK ? status_copy(status, &refusal) : 0;
}

static int convolution_call(GpuContext *context, LibraryRoutine *routine, void *const *arrays, void *workspace,
                            Status *status) {
    Convolution *c = container_of(routine, Convolution, head);
    _cleanup_(descriptor_free) Descriptor pack = NULL;
    TRY(DNN(cudnnBackendCreateDescriptor, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, &pack));
    TRY(SET(pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, VOID_PTR, ARRAYS, arrays));
    TRY(SET(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, INT64, ARRAYS, array_ids));
    TRY(SET(pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, VOID_PTR, 1, &workspace));
    TRY(DNN(cudnnBackendFinalize, pack));
    return DNN(cudnnBackendExecute, context->dnn, c->plans[routine->chosen], pack);
}

static void convolution_clear(LibraryRoutine *routine) {
    Convolution *c = container_of(routine, Convolution, head);
    for (guint i = c->descriptors->len; i > 0; i--)
        cudnnBackendDestroyDescriptor(c->descriptors->pdata[i - 1]);
    g_ptr_array_unref(c->descriptors);
}

const LibraryKind convolution_kind = {sizeof(Convolution), convolution_set_up, convolution_call, convolution_clear};
