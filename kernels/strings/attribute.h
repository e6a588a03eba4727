#pragma once

#include "kernels/op-node.h"
#include "kernels/strings/span.h"

/* Copies a string attribute, which may hold NULs, into the arena. */
static inline int attr_span(const OpNode *node, const char *name, Arena *arena, Span *ret, Status *status) {
    Span value = span_of_bytes(attr_find(node, name)->s);
    char *copy = arena_new(arena, char, value.size, status);
    if (!copy)
        return -1;
    *ret = (Span){memcpy(copy, value.data, value.size), value.size};
    return 0;
}
