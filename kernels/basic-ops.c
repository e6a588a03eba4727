/* Ops that compute next to nothing: placeholders, and the many ways to pass a tensor on. */
#include "kernels/gpu/gpu.h"
#include "kernels/kernel.h"

static int pass_on(Call *call) {
    for (int i = 0; i < call->n_out; i++)
        call_forward(call, i, call->in[i]);
    return 0;
}

static int guarantee_const_cpu(Call *call) {
    return call->in[0]->dtype == DT_RESOURCE ? call_invalid(call, "The input cannot be a resource variable's handle")
                                             : pass_on(call);
}

static int regroup_cpu(Call *call) {
    if (call->n_in != call->n_out)
        return call_invalid(call, "There are %d inputs for %d outputs", call->n_in, call->n_out);
    return pass_on(call);
}

static int ref_select_cpu(Call *call) {
    TRY(tensor_check_rank(call->in[0], 0, "index", call->status));
    int64_t index = tensor_index(call->in[0], 0);
    if (index < 0 || index >= call->n_in - 1)
        return call_invalid(call, "Index must be in the range [0, %d) but got %" PRId64, call->n_in - 1, index);
    return call_forward(call, 0, call->in[1 + index]);
}

static int sync_device_cpu(Call *call) {
    return call->kernel->share.gpu ? gpu_submit(call->kernel->share.gpu, true, call->status) : 0;
}

static int timestamp_cpu(Call *call) {
    if (!call_output(call, 0, SHAPE()))
        return -1;
    *(double *)call->out[0]->data = (double)g_get_real_time() / G_USEC_PER_SEC;
    return 0;
}

/* The position of this kind of device among the names, or their number. */
static int device_index_init(const OpNode *node, void *state, Status *status) {
    const AttrList *names = attr_list(node, "device_names");
    const char *own = node->share ? "GPU" : "CPU";
    size_t i = 0;
    while (i < names->n_s && !(names->s[i].len == strlen(own) && memcmp(names->s[i].data, own, strlen(own)) == 0))
        i++;
    *(int32_t *)state = (int32_t)i;
    return 0;
}

static int device_index_cpu(Call *call) {
    if (!call_output(call, 0, SHAPE()))
        return -1;
    tensor_set_index(call->out[0], 0, *(int32_t *)call->state);
    return 0;
}

static int placeholder_init(const OpNode *node, void *state, Status *status) {
    return attr_shape(node, "shape", state, status);
}

static int placeholder_cpu(Call *call) {
    const Shape *shape = call->state;
    return call_invalid(call, "You must feed a value for placeholder tensor '%s' with dtype %s%s%s", call->kernel->name,
                        dtype_name(call->kernel->output_types[0]), shape->rank > 0 ? " and shape " : "",
                        shape->rank > 0 ? SHAPE_TEXT(shape) : "");
}

/* How If and While read a condition of any type and shape. */
static int to_bool_cpu(Call *call) {
    const Tensor *input = call->in[0];
    if (!call_output(call, 0, SHAPE()))
        return -1;
    bool *truth = call->out[0]->data;
    if (input->shape.rank > 0)
        *truth = input->count > 0;
    else if (input->dtype == DT_STRING)
        *truth = string_size(tensor_object(input, 0)) > 0;
    else if (input->dtype == DT_FLOAT || input->dtype == DT_DOUBLE)
        *truth = (input->dtype == DT_FLOAT ? *(float *)input->data : *(double *)input->data) != 0;
    else
        *truth = memcmp(input->data, &(int64_t){0}, dtype_size(input->dtype)) != 0;
    return 0;
}

OP_TABLE({"NoOp", "->", .cpu = pass_on, .gpu = GPU_PASSES},
         {"SyncDevice", "->", .flags = OP_STATEFUL | OP_SLOW, .cpu = sync_device_cpu},
         {"Timestamp", "-> ts: double", .flags = OP_STATEFUL, .cpu = timestamp_cpu},
         {"DeviceIndex", "-> index: int32", "device_names: list(string)", .flags = OP_STATEFUL,
          OP_STATE(int32_t, device_index_init), .cpu = device_index_cpu},
         {"ToBool", "input: T -> output: bool",
          .types = TYPES_INTEGER | TYPE(DT_FLOAT) | TYPE(DT_DOUBLE) | TYPE(DT_BOOL) | TYPE(DT_STRING),
          .cpu = to_bool_cpu},
         {"Placeholder", "-> output: dtype", "shape: shape = ?", OP_STATE(Shape, placeholder_init),
          .cpu = placeholder_cpu, .gpu = GPU_PASSES},
         {"PlaceholderV2", "-> output: dtype", "shape: shape", OP_STATE(Shape, placeholder_init),
          .cpu = placeholder_cpu, .gpu = GPU_PASSES},
         {"PlaceholderWithDefault", "input: dtype -> output: dtype", "shape: shape", .flags = OP_IDENTITY,
          .cpu = pass_on, .gpu = GPU_PASSES},
         {"Identity", "input: T -> output: T", .flags = OP_IDENTITY, .cpu = pass_on, .gpu = GPU_PASSES},
         {"StopGradient", "input: T -> output: T", .flags = OP_IDENTITY, .cpu = pass_on, .gpu = GPU_PASSES},
         {"PreventGradient", "input: T -> output: T", "message: string = ''", .flags = OP_IDENTITY, .cpu = pass_on,
          .gpu = GPU_PASSES},
         {"_EagerConst", "input: T -> output: T", .flags = OP_IDENTITY, .cpu = pass_on, .gpu = GPU_PASSES},
         {"DebugGradientIdentity", "input: T -> output: T", .flags = OP_IDENTITY, .cpu = pass_on, .gpu = GPU_PASSES},
         {"DebugGradientRefIdentity", "input: ref T -> output: ref T", .cpu = pass_on},
         {"_ListToArray", "input: Tin[] -> output: N * T", .cpu = regroup_cpu, .gpu = GPU_PASSES},
         {"_ArrayToList", "input: N * T -> output: out_types[]", .cpu = regroup_cpu, .gpu = GPU_PASSES},
         {"RefSelect", "index: int32, inputs: ref N * T -> output: ref T", .cpu = ref_select_cpu},
         {"IdentityN", "input: T[] -> output: T[]", .cpu = pass_on, .gpu = GPU_PASSES},
         {"RefIdentity", "input: ref T -> output: ref T", .cpu = pass_on, .gpu = GPU_PASSES},
         /* Without OP_IDENTITY these fix the moment at which a ref variable is read. */
         {"Snapshot", "input: T -> output: T", .cpu = pass_on, .gpu = GPU_PASSES},
         {"DeepCopy", "x: T -> y: T", .flags = OP_STATEFUL, .cpu = pass_on, .gpu = GPU_PASSES},
         {"GuaranteeConst", "input: T -> output: T", .flags = OP_STATEFUL, .cpu = guarantee_const_cpu,
          .gpu = GPU_PASSES});
