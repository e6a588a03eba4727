/* What the ops of queues share with those of barriers: making one from a node's attributes, and checking requests. */
#pragma once

#include "kernels/state/queue.h"

typedef struct QueueNode {
    Tensor *handle;
    QueueSpec spec;
} QueueNode;

#define QUEUE_COMPONENTS "component_types: list(type); shapes: list(shape) = [];"
#define QUEUE_NODE(style, attrs) \
    attrs "capacity: int = -1; container: string = ''; shared_name: string = ''", \
        .flags = OP_STATEFUL, .variant = &(const QueueStyle){style}, OP_STATE(QueueNode, queue_node_init), \
        .destroy = queue_node_destroy
#define QUEUE_CLOSE "cancel_pending_enqueues: bool = false", OP_STATE(bool, queue_close_init)

int queue_node_init(const OpNode *node, void *state, Status *status);
void queue_node_destroy(void *state);
int queue_node_setup(Resource *resource, Call *call);
/* Outputs the handle of the node's resource, which begins with a Queue. One that exists must be like the node's. */
int queue_node_output(Call *call, const ResourceKind *kind, ResourceSetup setup);
int queue_close_init(const OpNode *node, void *state, Status *status);

int queue_check_types(const Queue *queue, Call *call, const DType *types, int count);
int queue_check_shape(Call *call, int component, const Shape *expected, const Shape *shape);
/* Returns how many elements the call asks for. */
int64_t queue_check_dequeue(const Queue *queue, Call *call, const QueueRequest *request);
