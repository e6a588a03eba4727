#include "kernels/reduce/fold-segments.h"

#include "kernels/parallel.h"

#define ADD_ELEMENTS(T) \
    for (int64_t i = 0; i < job.count; i++) { \
        if (job.targets[i] >= begin && job.targets[i] < end) \
            ((T *)job.out)[job.targets[i]] += ((const T *)job.in)[job.sources ? job.sources[i] : i]; \
    }

/* Each thread reads the whole list and takes the entries for its own rows. */
static void fold_into_rows(void *context, int64_t begin, int64_t end) {
    const SegmentFold job = *(SegmentFold *)context;
    /* A call for each element would cost several times the addition. */
    switch (job.width == 1 && job.fold == FORMULA_ADD ? job.dtype : DT_INVALID) {
    case DT_FLOAT: ADD_ELEMENTS(float) return;
    case DT_DOUBLE: ADD_ELEMENTS(double) return;
    case DT_INT32: ADD_ELEMENTS(int32_t) return;
    case DT_INT64: ADD_ELEMENTS(int64_t) return;
    default: break;
    }
    FormulaLoop loop = formula_loop(job.dtype);
    for (int64_t i = 0; i < job.count; i++) {
        if (job.targets[i] < begin || job.targets[i] >= end)
            continue;
        void *row = elements_at(job.out, job.dtype, job.targets[i] * job.width);
        const void *term = elements_at(job.in, job.dtype, (job.sources ? job.sources[i] : i) * job.width);
        loop(job.fold, row, row, term, row, job.width, 0);
    }
}

void fold_segments(SegmentFold *job) {
    /* With narrow rows, reading the list is most of the work, and threads would only repeat that. */
    double elements = job->width < 16 ? 0 : (double)job->count * (double)job->width;
    double nanoseconds = elements * formula_nanoseconds(job->fold, job->dtype);
    parallel_for(job->out_rows, nanoseconds / (double)MAX(job->out_rows, 1), fold_into_rows, job);
}
