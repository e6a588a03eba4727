/* Tensors to and from TensorProto. */
#pragma once

#include "common/arena.h"
#include "kernels/tensor.h"

Tensor *tensor_from_proto(const TensorProto *proto, Status *status);
/* The message points into the tensor's memory, which the arena keeps alive. */
TensorProto *tensor_to_proto(Tensor *anywhere, Arena *arena, Status *status);
/* For files: the same, but with strings in string_val, where their readers expect them. It borrows those. */
TensorProto *tensor_to_stored_proto(Tensor *tensor, Arena *arena, Status *status);
TensorShapeProto *shape_to_proto(const Shape *shape, Arena *arena, Status *status);

/* To and from the bytes of a stored TensorProto. */
String *tensor_serialize(Tensor *tensor, Status *status);
Tensor *tensor_parse(const void *data, size_t size, Status *status);
