/* Dealing rows out to several tensors, and merging them again. */
#include "kernels/array/access.h"
#include "kernels/parallel.h"

/* The shape [rows] + what `data` has beyond the shape of `indices`. */
static int list_shape(Call *call, const Tensor *data, const Tensor *indices, int64_t rows, Shape *ret) {
    int rank = indices->shape.rank;
    if (data->shape.rank < rank || memcmp(data->shape.dims, indices->shape.dims, rank * sizeof(int64_t)) != 0)
        return call_invalid(call, "The shape %s of the data must start with the shape %s of its indices",
                            SHAPE_TEXT(&data->shape), SHAPE_TEXT(&indices->shape));
    *ret = *SHAPE(rows);
    return shape_extend(ret, &data->shape, rank, data->shape.rank, call->status);
}

static int dynamic_partition_cpu(Call *call) {
    const Tensor *data = call->in[0], *partitions = call->in[1];
    const int32_t *owners = partitions->data;
    Shape shape;
    TRY(list_shape(call, data, partitions, 0, &shape));
    int64_t *filled = call_scratch(call, call->n_out, sizeof *filled);
    if (!filled)
        return -1;
    memset(filled, 0, call->n_out * sizeof *filled);
    for (int64_t i = 0; i < partitions->count; i++) {
        if (owners[i] < 0 || owners[i] >= call->n_out)
            return call_invalid(call, "partitions%s = %d is not in [0, %d)",
                                shape_format_position(&partitions->shape, partitions->shape.rank, i).text, owners[i],
                                call->n_out);
        filled[owners[i]]++;
    }
    for (int i = 0; i < call->n_out; i++) {
        shape.dims[0] = filled[i];
        filled[i] = 0;
        if (!call_output(call, i, &shape))
            return -1;
    }
    size_t bytes = shape_product(&shape, 1, shape.rank) * dtype_size(data->dtype);
    for (int64_t i = 0; i < partitions->count; i++)
        copy_item((char *)call->out[owners[i]]->data + filled[owners[i]]++ * bytes, (char *)data->data + i * bytes,
                  bytes);
    return 0;
}

typedef struct Stitch {
    char *to;
    const char **sources; /* For each row of the result; NULL if nothing names it. */
    size_t bytes;
} Stitch;

static void stitch_range(void *context, int64_t begin, int64_t end) {
    const Stitch stitch = *(Stitch *)context;
    for (int64_t i = begin; i < end; i++)
        if (stitch.sources[i])
            copy_item(stitch.to + i * stitch.bytes, stitch.sources[i], stitch.bytes);
        else
            memset(stitch.to + i * stitch.bytes, 0, stitch.bytes);
}

static int dynamic_stitch_cpu(Call *call) {
    int count = call->n_in / 2;
    Tensor **indices = call->in, **data = call->in + count;
    if (count == 0)
        return call_invalid(call, "There is nothing to stitch");
    int64_t rows = 0;
    Shape shape, other;
    TRY(list_shape(call, data[0], indices[0], 0, &shape));
    for (int i = 0; i < count; i++) {
        TRY(list_shape(call, data[i], indices[i], 0, &other));
        if (!shape_equal(&shape, &other))
            return call_invalid(call, "The rows of data[%d], of shape %s, differ from those of data[0], of shape %s", i,
                                SHAPE_TEXT(&data[i]->shape), SHAPE_TEXT(&data[0]->shape));
        for (int64_t j = 0; j < indices[i]->count; j++) {
            int64_t row = ((int32_t *)indices[i]->data)[j];
            if (row < 0)
                return call_invalid(call, "indices[%d] is out of range: it has the negative value %" PRId64, i, row);
            rows = MAX(rows, row + 1);
        }
    }
    shape.dims[0] = rows;
    Tensor *out = call_output(call, 0, &shape);
    if (!out || out->count == 0)
        return out ? 0 : -1;
    Stitch stitch = {out->data, call_scratch(call, rows, sizeof(char *)), tensor_bytes(out) / MAX(rows, 1)};
    if (!stitch.sources)
        return -1;
    memset(stitch.sources, 0, rows * sizeof(char *));
    for (int i = 0; i < count; i++)
        for (int64_t j = 0; j < indices[i]->count; j++)
            stitch.sources[((int32_t *)indices[i]->data)[j]] = (char *)data[i]->data + j * stitch.bytes;
    parallel_for(rows, 2 + 0.08 * (double)stitch.bytes, stitch_range, &stitch);
    return 0;
}

OP_TABLE({"DynamicPartition", "data: T, partitions: int32 -> outputs: num_partitions * T",
          .cpu = dynamic_partition_cpu},
         {"DynamicStitch", "indices: N * int32, data: N * T -> merged: T", .types = TYPES_WITH_ZERO | TYPE(DT_VARIANT),
          .cpu = dynamic_stitch_cpu},
         {"ParallelDynamicStitch", "indices: N * int32, data: N * T -> merged: T",
          .types = TYPES_WITH_ZERO | TYPE(DT_VARIANT), .cpu = dynamic_stitch_cpu}, );
