/* Builds and changes a GraphDef in place. All that it allocates lasts until edit_end(). Running out of memory aborts.
 */
#pragma once

#include "common/proto.h"
#include "kernels/tensor.h"
#include "proto/graph.pb-c.h"

extern Arena edit_arena;
/* For calls that can fail only for lack of memory, or whose failure needs no words. */
extern Status edit_status;

void edit_end(void);

void *edit_require(void *allocated);
#define EDIT_NEW(name) edit_require(proto_new(&edit_arena, name, &edit_status))
#define EDIT_PRINTF(...) edit_require(arena_printf(&edit_arena, &edit_status, __VA_ARGS__))
/* `size` zeroed bytes that begin with a copy of `data`. */
void *edit_copy(const void *data, size_t length, size_t size);

#define EDIT_APPEND(message, field, item) \
    do { \
        typeof(*(message)->field) appended = (item); \
        size_t old_bytes = (message)->n_##field * sizeof(typeof(appended)); \
        (message)->field = edit_copy((message)->field, old_bytes, old_bytes + sizeof(typeof(appended))); \
        (message)->field[(message)->n_##field++] = appended; \
    } while (0)

/* Appends a node with a name that no other has. */
NodeDef *edit_add_node(GraphDef *graph, const char *op);
/* NULL if the node has none. */
AttrValue *edit_find_attr(const NodeDef *node, const char *key);
void edit_set_attr(NodeDef *node, const char *key, AttrValue *value);
/* The node that an input names, or NULL. */
NodeDef *edit_producer(const GraphDef *graph, const char *input);
bool edit_is_read(const GraphDef *graph, const NodeDef *node);

/* The edit holds the results. They are NULL for an impossible shape, and for any node but a sound Const. */
Tensor *edit_tensor(DType dtype, const Shape *shape);
Tensor *edit_constant(const NodeDef *node);
void edit_set_constant(NodeDef *node, Tensor *value);
