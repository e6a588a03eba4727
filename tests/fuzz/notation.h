/* Graphs as text, in which findings are shown and kept. One line is one node:
 *
 *     function twice(x: int64) -> (y: int64 = sum:z:0) {
 *     sum = AddV2(x, x) T=int64
 *     }
 *     rows = Split(int32[]{0}, float[2,2]{1, 2, 3}) T=float num_split=2
 *     Neg(rows:1) T=float => float[1,2]{-3, -3}
 *
 * A tensor among the inputs is a Const, and its last element fills the rest. An attribute is true, 3, 3.0, "text\x00",
 * a type, a shape such as <2,?> or <*>, @f or @f(T=int32), or a [list]. The text after => becomes the attribute
 * `_expect`. */
#pragma once

#include "tests/fuzz/edit.h"

/* The graph is part of the current edit. A mistake in the text aborts. */
GraphDef *notation_read(const char *text);

void notation_write_graph(GString *text, const GraphDef *graph);
void notation_write_tensor(GString *text, const Tensor *tensor);
