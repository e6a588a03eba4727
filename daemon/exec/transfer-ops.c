/* _Send and _Recv. A sender only leaves its tensor in the step's rendezvous; a receiver on another task pulls it. */
#include "daemon/exec/transfer-ops.h"

#include <stdio.h>

#include "daemon/exec/step.h"
#include "kernels/state/variable.h"

typedef struct Transfer {
    char *key_prefix, *tensor_name, *waits_for;
    char *sending_task; /* NULL if it is the receiver's. */
    bool sends_ref;
} Transfer;

typedef struct Receive {
    Receiver receiver;
    Call *call;
    const char *key;
} Receive;

static int transfer_init(const OpNode *node, void *state, Status *status) {
    Transfer *transfer = state;
    g_autofree char *receive_device = attr_string(node, "recv_device"), *name = attr_string(node, "tensor_name");
    g_autofree char *send_device = attr_string(node, "send_device");
    transfer->key_prefix =
        rendezvous_key_prefix(send_device, attr_int(node, "send_device_incarnation"), receive_device, name);
    size_t length = device_task_length(send_device);
    if (length != device_task_length(receive_device) || strncmp(send_device, receive_device, length) != 0)
        transfer->sending_task = g_strndup(send_device, length);
    transfer->tensor_name = g_strdup(name);
    transfer->sends_ref = transfer->sending_task && attr_find(node, SENDS_REF_ATTR);
    transfer->waits_for =
        g_strdup_printf("tensor '%s' from %s", name, transfer->sending_task ? send_device : "the client");
    return 0;
}

static void transfer_destroy(void *state) {
    Transfer *transfer = state;
    g_free(transfer->key_prefix);
    g_free(transfer->sending_task);
    g_free(transfer->waits_for);
    g_free(transfer->tensor_name);
}

static const char *full_key(Call *call) {
    const Step *step = call_step(call);
    if (!step->options.rendezvous) {
        call_invalid(call, "%s can only be used in a graph that spans tasks", call->kernel->op->name);
        return NULL;
    }
    const FrameState *frame = &step->flow.frames[step->plan->instructions[step->current].frame];
    const char *prefix = ((Transfer *)call->state)->key_prefix;
    size_t size = strlen(prefix) + sizeof "18446744073709551615:9223372036854775807";
    char *key = call_scratch(call, size, 1);
    if (key)
        snprintf(key, size, "%s%" PRIu64 ":%" PRId64, prefix, frame->id, frame->iteration);
    return key;
}

static int send_cpu(Call *call) {
    Step *step = call_step(call);
    const char *key = full_key(call);
    if (!key)
        return -1;
    step->has_sent = true;
    Tensor *tensor = step->flow.dead[step->current] ? NULL : call->in[0];
    bool sends_ref = ((Transfer *)call->state)->sends_ref;
    _cleanup_(tensor_unrefp) Tensor *value = NULL;
    if (tensor && tensor->dtype == DT_REF &&
        !(value = (sends_ref ? variable_value : variable_read)(tensor_object(tensor, 0), call->kernel->input_types[0],
                                                               call->status)))
        return -1;
    return rendezvous_send(step->options.rendezvous, key, value && !sends_ref ? value : tensor, call->status);
}

static void deliver(Receiver *receiver, Tensor *tensor, const Status *error) {
    Call *call = ((Receive *)receiver)->call;
    call->out[0] = tensor ? tensor_ref(tensor) : NULL;
    call_finish(call, error ? status_copy(call->status, error) : 0);
}

static void cancel(Call *call) {
    Receive *receive = call->context;
    if (rendezvous_withdraw(call->parked_on, receive->key, &receive->receiver))
        call_finish(call, status_set(call->status, STATUS_CANCELLED, "The receive was cancelled"));
}

static int recv_cpu(Call *call) {
    const Transfer *transfer = call->state;
    const StepOptions *options = &call_step(call)->options;
    const char *key = full_key(call);
    if (!key)
        return -1;
    if (transfer->sending_task && !options->want)
        return call_invalid(call, "This step cannot receive from %s", transfer->sending_task);
    if (transfer->sending_task)
        TRY(options->want(options->want_context, transfer->sending_task, key, call->status));

    Receive *receive = call->context = call_scratch(call, 1, sizeof *receive);
    if (!receive)
        return -1;
    *receive = (Receive){{deliver}, call, key};
    call_park(call, options->rendezvous, transfer->waits_for, cancel);
    rendezvous_receive(options->rendezvous, key, &receive->receiver);
    return CALL_PARKED;
}

const char *transfer_tensor_name(const Kernel *kernel) {
    return kernel->op->cpu == send_cpu || kernel->op->cpu == recv_cpu ? ((Transfer *)kernel->state)->tensor_name : NULL;
}

const char *transfer_source_task(const Kernel *kernel) {
    return kernel->op->cpu == recv_cpu ? ((Transfer *)kernel->state)->sending_task : NULL;
}

#define TRANSFER \
    "tensor_name: string; send_device: string; send_device_incarnation: int; recv_device: string;" \
    "client_terminated: bool = false", \
        OP_STATE(Transfer, transfer_init), .destroy = transfer_destroy
#define SEND "tensor: T ->", TRANSFER, .flags = OP_STATEFUL | OP_READS_REF, WITH_ROLE(ROLE_SEND), .cpu = send_cpu
#define RECV "-> tensor: tensor_type", TRANSFER, .flags = OP_STATEFUL | OP_BLOCKS, WITH_ROLE(ROLE_RECV), .cpu = recv_cpu

OP_TABLE({"_Send", SEND}, {"_HostSend", SEND}, {"_Recv", RECV}, {"_HostRecv", RECV});
