#include "kernels/array/access.h"
#include "kernels/parallel.h"

/* Values that are searched side by side, so that their loads overlap. */
#define LANES 8

static int boundaries_init(const OpNode *node, void *state, Status *status) {
    const AttrList *list = attr_list(node, "boundaries");
    Tensor *boundaries = *(Tensor **)state = tensor_new(DT_DOUBLE, SHAPE(list->n_f), status);
    for (size_t i = 0; boundaries && i < list->n_f; i++) {
        if (i > 0 && list->f[i] < list->f[i - 1])
            return status_invalid(status, "Expected sorted boundaries, but %g follows %g", list->f[i], list->f[i - 1]);
        ((double *)boundaries->data)[i] = list->f[i];
    }
    return boundaries ? 0 : -1;
}

static void boundaries_destroy(void *state) {
    tensor_unref(*(Tensor **)state);
}

/* TensorFlow compares an integer as a float. */
static inline double value_at(const Tensor *in, int64_t index) {
    return in->dtype == DT_FLOAT    ? ((float *)in->data)[index]
           : in->dtype == DT_DOUBLE ? ((double *)in->data)[index]
                                    : (float)tensor_index(in, index);
}

/* Counts the boundaries that a value is not below, which for NaN is all. */
static void bucketize_range(void *context, int64_t begin, int64_t end) {
    const Call *call = context;
    const Tensor *boundaries = *(Tensor **)call->state;
    const double *limits = boundaries->data;
    for (; begin < end; begin += LANES) {
        double values[LANES];
        int32_t passed[LANES] = {0};
        for (int i = 0; i < LANES; i++)
            values[i] = value_at(call->in[0], MIN(begin + i, end - 1));
        for (int32_t left = (int32_t)boundaries->count; left > 0; left /= 2)
            for (int i = 0; i < LANES; i++)
                passed[i] += (left + 1) / 2 * !(values[i] < limits[passed[i] + (left - 1) / 2]);
        memcpy(element_at(call->out[0], begin), passed, MIN(end - begin, LANES) * sizeof *passed);
    }
}

static int bucketize_cpu(Call *call) {
    if (!call_output(call, 0, &call->in[0]->shape))
        return -1;
    parallel_for(call->in[0]->count, 5, bucketize_range, call);
    return 0;
}

OP_TABLE({"Bucketize", "input: T -> output: int32", "boundaries: list(float)",
          .types = TYPES_INDEX | TYPE(DT_FLOAT) | TYPE(DT_DOUBLE), OP_STATE(Tensor *, boundaries_init),
          .destroy = boundaries_destroy, .cpu = bucketize_cpu}, );
