/* Bytes that are equal exactly if two messages mean the same. Their encodings may differ, since protobuf writes the
 * entries of a map in a random order. */
#pragma once

#include "common/macros.h"
#include "proto/graph.pb-c.h"

void identity_add_text(GString *identity, const char *text);
void identity_add_attrs(GString *identity, Attr *const *attrs, size_t count);
bool functions_identical(const FunctionDef *a, const FunctionDef *b);
