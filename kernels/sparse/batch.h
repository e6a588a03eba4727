/* Lists of sparse tensors, each of which is three adjacent items: indices, values and shape. */
#pragma once

#include "kernels/collections/items.h"
#include "kernels/kernel.h"

/* Appends the sparse tensor of the first three inputs, or with `by_row` each of its rows. */
int sparse_list_from_inputs(Call *call, bool by_row, Items *list);
/* Makes the three outputs one sparse tensor, with a member of the list at each position of the leading `batch` axes.
 * The other axes are as long as the longest member's. */
int sparse_list_to_outputs(Call *call, const Items *list, const Shape *batch);
