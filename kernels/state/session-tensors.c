/* Tensors that a client keeps between steps and names by a string. Each belongs to the kernel that stored it, and so
 * goes with its session at the latest. */
#include "common/memory.h"
#include "kernels/kernel.h"

typedef struct Stored {
    const void *owner;
    Tensor *value;
} Stored;

static GMutex lock;

static void stored_free(void *stored) {
    tensor_unref(((Stored *)stored)->value);
    g_free(stored);
}

static int compare_handles(const void *a, const void *b, void *unused) {
    return strcmp(a, b);
}

/* Needs the lock. A hash table would leap past the memory limit when it doubles. */
static GTree *store(void) {
    static GTree *by_handle;
    return by_handle = by_handle ?: g_tree_new_full(compare_handles, NULL, g_free, stored_free);
}

static void keep_destroy(void *state) {
    LOCKED(&lock);
    for (GTreeNode *node = g_tree_node_first(store()), *next; node; node = next) {
        next = g_tree_node_next(node);
        if (((Stored *)g_tree_node_value(node))->owner == state)
            g_tree_remove(store(), g_tree_node_key(node));
    }
}

/* Clients read the node and the device from the handle. */
static int keep_cpu(Call *call) {
    TRY(memory_check(call->status));
    g_autofree char *id = g_uuid_string_random();
    g_autofree char *handle = g_strjoin(";", call->kernel->name, id, call->kernel->device, NULL);
    if (!call_output(call, 0, SHAPE()))
        return -1;
    TRY(tensor_set_string(call->out[0], 0, handle, strlen(handle), call->status));
    LOCKED(&lock);
    g_tree_insert(store(), g_steal_pointer(&handle),
                  g_memdup2(&(Stored){call->state, tensor_ref(call->in[0])}, sizeof(Stored)));
    return 0;
}

/* Reads the tensor, or deletes it if the op has no output. */
static int use_cpu(Call *call) {
    TRY(tensor_check_rank(call->in[0], 0, "handle", call->status));
    const char *handle = string_data(tensor_object(call->in[0], 0));
    LOCKED(&lock);
    const Stored *stored = g_tree_lookup(store(), handle);
    if (!stored)
        return call_invalid(call, "The tensor with handle '%s' is not in the session store", handle);
    if (call->n_out > 0)
        return call_forward(call, 0, stored->value);
    g_tree_remove(store(), handle);
    return 0;
}

OP_TABLE({"GetSessionHandle", "value: T -> handle: string", .flags = OP_STATEFUL, .state_size = 1,
          .destroy = keep_destroy, .cpu = keep_cpu},
         {"GetSessionTensor", "handle: string -> value: dtype", .flags = OP_STATEFUL, .cpu = use_cpu},
         {"DeleteSessionTensor", "handle: string ->", .flags = OP_STATEFUL, .cpu = use_cpu});
