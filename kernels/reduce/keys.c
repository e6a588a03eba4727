#include "kernels/reduce/keys.h"

#include <inttypes.h>

#include "kernels/reduce/loops.h"

const int64_t *keys_at(KeyWindow *window, int64_t offset, int64_t count) {
    int64_t *keys = (int64_t *)window->tile.bytes;
    if (offset < window->begin || offset + count > window->end) {
        DType dtype = window->tensor->dtype;
        DType wide = dtype_in(dtype, TYPES_FLOAT) ? DT_DOUBLE : dtype == DT_UINT64 ? DT_UINT64 : DT_INT64;
        int64_t ahead = MIN(KEYS_AT_ONCE, window->tensor->count - offset);
        Tile widened;
        const void *values =
            elements_as(wide, &widened, dtype, elements_at(window->tensor->data, dtype, offset), ahead);
        ISA_PICK(reduce_loops).make_keys(keys, wide, values, ahead, window->reverse);
        window->begin = offset;
        window->end = offset + ahead;
    }
    return keys + (offset - window->begin);
}

int keys_check_index_type(DType dtype, int64_t length, Status *status) {
    if (!dtype_in(dtype, TYPES_INTEGER))
        return status_invalid(status, "Indices must have an integer type, not %s", dtype_name(dtype));
    size_t bits = dtype_size(dtype) * 8 - dtype_in(dtype, TYPES_SIGNED);
    if (bits < 63 && length > (int64_t)1 << bits)
        return status_invalid(status, "An axis of length %" PRId64 " is too long for %s indices", length,
                              dtype_name(dtype));
    return 0;
}
