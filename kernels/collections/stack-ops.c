/* The stacks on which a Switch/Merge loop leaves values for its gradient. */
#include "kernels/collections/join.h"
#include "kernels/state/handle-ref.h"

typedef struct Stack {
    Resource resource;
    int64_t max_size; /* Negative for no limit. */
    bool closed, ends_with_step;
    Items items;
} Stack;

static void stack_clear(Resource *resource) {
    Stack *stack = (Stack *)resource;
    stack->closed = true;
    items_clear(&stack->items);
}

/* It is never in a container, so nothing asks it to describe itself. */
static const ResourceKind stack_kind = {"stack", sizeof(Stack), stack_clear};

static int setup(Resource *resource, Call *call) {
    ((Stack *)resource)->max_size = -1;
    return call->n_in > 0 ? call_input_index(call, 0, "max_size", &((Stack *)resource)->max_size) : 0;
}

static int stack_cpu(Call *call) {
    _cleanup_(tensor_unrefp) Tensor *handle = handle_tensor_anonymous(call);
    _unref_ Stack *stack = handle ? handle_resolve(tensor_object(handle, 0), &stack_kind, setup, call) : NULL;
    return stack ? call_output_handle(call, handle) : -1;
}

static int push(Stack *stack, Call *call) {
    if (stack->max_size >= 0 && stack->items.count >= stack->max_size)
        return call_invalid(call, "Stack '%s' overflowed its max_size (%" PRId64 ")", stack->resource.id.name,
                            stack->max_size);
    if (!stack->ends_with_step && dtype_in(call->in[1]->dtype, TYPES_REFERRING)) {
        stack->ends_with_step = true;
        resource_end_with_step(&stack->resource, call);
    }
    TRY(items_append(&stack->items, call->in[1], call->status));
    return call_forward(call, 0, call->in[1]);
}

static int pop(Stack *stack, Call *call) {
    if (stack->items.count == 0)
        return call_invalid(call, "Stack '%s' is empty when calling Pop()", stack->resource.id.name);
    call->out[0] = stack->items.at[--stack->items.count];
    return 0;
}

static int with_stack(Call *call, int (*action)(Stack *stack, Call *call)) {
    _unref_ Stack *stack = call_handled_resource(call, &stack_kind);
    if (!stack)
        return -1;
    RESOURCE_LOCKED(&stack->resource);
    if (!action) {
        stack_clear(&stack->resource);
        return 0;
    }
    if (stack->closed)
        return call_invalid(call, "Stack '%s' has already been closed", stack->resource.id.name);
    return action(stack, call);
}

static int push_cpu(Call *call) {
    return with_stack(call, push);
}

static int pop_cpu(Call *call) {
    return with_stack(call, pop);
}

static int close_cpu(Call *call) {
    return with_stack(call, NULL);
}

#define CREATE "elem_type: type; stack_name: string = ''", .flags = OP_STATEFUL, .cpu = stack_cpu, .gpu = GPU_PASSES

/* clang-format off */
#define STACK_ROWS(version, handle) \
    {"StackPush" version, handle ", elem: T -> output: T", "swap_memory: bool = false", .flags = OP_STATEFUL, \
     .cpu = push_cpu, .gpu = GPU_PASSES}, \
    {"StackPop" version, handle " -> elem: elem_type", .flags = OP_STATEFUL, .cpu = pop_cpu, .gpu = GPU_PASSES}, \
    {"StackClose" version, handle " ->", .flags = OP_STATEFUL | OP_WRITES, .cpu = close_cpu, .gpu = GPU_PASSES}

OP_TABLE(
    {"Stack", "-> handle: ref string", CREATE},
    {"StackV2", "max_size: int32 -> handle: resource", CREATE},
    STACK_ROWS("", "handle: ref string"),
    STACK_ROWS("V2", "handle: resource"),
);
/* clang-format on */
