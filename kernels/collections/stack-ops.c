/* The stacks on which a Switch/Merge loop leaves values for its gradient. */
#include "kernels/collections/join.h"
#include "kernels/resource.h"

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
    return call_input_index(call, 0, "max_size", &((Stack *)resource)->max_size);
}

static int stack_cpu(Call *call) {
    _unref_ Stack *stack = call_output_anonymous(call, &stack_kind, setup);
    return stack ? 0 : -1;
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
    _unref_ Stack *stack = call_resource(call, 0, &stack_kind, NULL);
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

OP_TABLE({"StackV2", "max_size: int32 -> handle: resource", "elem_type: type; stack_name: string = ''",
          .flags = OP_STATEFUL, .cpu = stack_cpu},
         {"StackPushV2", "handle: resource, elem: T -> output: T", "swap_memory: bool = false", .flags = OP_STATEFUL,
          .cpu = push_cpu},
         {"StackPopV2", "handle: resource -> elem: elem_type", .flags = OP_STATEFUL, .cpu = pop_cpu},
         {"StackCloseV2", "handle: resource ->", .flags = OP_STATEFUL | OP_WRITES, .cpu = close_cpu});
