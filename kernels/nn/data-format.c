/* Renumbering axes, and reordering lists that have an entry for each, from one data format to another. */
#include "kernels/array/rows.h"

#define MAX_AXES 5

typedef struct Formats {
    char from[MAX_AXES + 1], to[MAX_AXES + 1];
} Formats;

static int check_length(const char *format, const char *which, Status *status) {
    if (strlen(format) != 4 && strlen(format) != MAX_AXES)
        return status_invalid(status, "%s format must be of length 4 or 5, unlike %s", which, format);
    return 0;
}

static int formats_init(const OpNode *node, void *state, Status *status) {
    Formats *formats = state;
    g_autofree char *from = attr_string(node, "src_format"), *to = attr_string(node, "dst_format");
    size_t length = strlen(from);
    TRY(check_length(from, "Source", status));
    TRY(check_length(to, "Destination", status));
    for (size_t i = 0; i < length; i++)
        if (strlen(to) != length || !strchr(to, from[i]) || strchr(from + i + 1, from[i]))
            return status_invalid(status, "The formats must determine a permutation, unlike %s and %s", from, to);
    g_strlcpy(formats->from, from, sizeof formats->from);
    g_strlcpy(formats->to, to, sizeof formats->to);
    return 0;
}

static int map_axes_cpu(Call *call) {
    const Formats *formats = call->state;
    int64_t rank = (int64_t)strlen(formats->from);
    Tensor *out = call_output(call, 0, &call->in[0]->shape);
    for (int64_t i = 0; out && i < out->count; i++)
        tensor_set_index(out, i,
                         strchr(formats->to, formats->from[(tensor_index(call->in[0], i) % rank + rank) % rank]) -
                             formats->to);
    return out ? 0 : -1;
}

static void keep_letters(char *format, const char *kept) {
    for (char *next = format; (*next = *format); format++)
        next += strchr(kept, *format) != NULL;
}

static int permute_cpu(Call *call) {
    Formats formats = *(Formats *)call->state;
    const Tensor *in = call->in[0];
    int64_t count = in->shape.rank ? in->shape.dims[0] : 0, order[MAX_AXES];
    if (count == (int64_t)strlen(formats.from) - 2) {
        keep_letters(formats.from, count == 2 ? "HW" : "DHW");
        keep_letters(formats.to, count == 2 ? "HW" : "DHW");
    }
    int64_t rank = (int64_t)strlen(formats.from);
    TRY(check_shape(in, in->shape.rank == 1 ? SHAPE(rank) : SHAPE(rank, 2), "The input", call->status));
    for (int64_t i = 0; i < rank; i++)
        order[i] = strchr(formats.from, formats.to[i]) - formats.from;
    if (!call_output(call, 0, &in->shape))
        return -1;
    rows_gather(call->out[0], in, &(Rows){order, rank, in->shape.rank});
    return 0;
}

#define FORMATS \
    "x: T -> y: T", "T: index = int32; src_format: string = 'NHWC'; dst_format: string = 'NCHW'", \
        OP_STATE(Formats, formats_init)

OP_TABLE({"DataFormatDimMap", FORMATS, .cpu = map_axes_cpu}, {"DataFormatVecPermute", FORMATS, .cpu = permute_cpu});
