/* protobuf-c messages that live in an arena. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "common/arena.h"

/* An initialised message: proto_new(arena, node_def, status). */
#define proto_new(arena, name, status) proto_alloc(arena, &name##__descriptor, status)
void *proto_alloc(Arena *arena, const ProtobufCMessageDescriptor *type, Status *status);
/* An array of pointers to `count` initialised messages, as a repeated field needs. */
#define proto_new_list(arena, name, count, status) proto_alloc_list(arena, &name##__descriptor, count, status)
void *proto_alloc_list(Arena *arena, const ProtobufCMessageDescriptor *type, size_t count, Status *status);

/* protobuf-c recurses without limit, so `type` must not be recursive unless the nesting has been checked. */
void *proto_unpack(Arena *arena, const ProtobufCMessageDescriptor *type, const void *data, size_t size, Status *status);
