/* What the list ops share. The list is always input 0, and a resulting list output 0. */
#pragma once

#include "kernels/collections/join.h"
#include "kernels/collections/variant.h"

/* The input list, which must hold `dtype` unless that is DT_INVALID. */
Variant *call_list(Call *call, DType dtype);
/* Makes the input list the output, for the kernel to change. It is copied only if someone else holds it. */
Variant *call_list_in_place(Call *call, DType dtype);
/* An empty output list, with the element shape that input `shape_input` gives. */
Variant *call_output_list(Call *call, DType dtype, int shape_input);
/* The list's element shape, refined by the one that input `shape_input` gives. */
int call_element_shape(Call *call, const Variant *list, int shape_input, Shape *ret);
/* Refines `shape` by the items that are set, and fails unless it is then fully known. */
int list_settle_shape(const Items *items, Shape *shape, Status *status);

int list_check_type(const Variant *list, DType dtype, Status *status);
int list_check_index(const Variant *list, int64_t index, const char *verb, Status *status);
int list_check_item(const Variant *list, const Shape *shape, Status *status);
int list_push(Variant *list, Tensor *item, Status *status);
