#include <float.h>
#include <math.h>

#include "kernels/array/access.h"
#include "kernels/math/elements.h"
#include "kernels/summary/summary.h"

/* TensorFlow's bucket limits: 1e-12 times the powers of 1.1 below 1e20, the largest double, their negatives, and 0. */
#define POSITIVE_LIMITS 775
#define BUCKETS (2 * POSITIVE_LIMITS + 1)

static double limits[BUCKETS];

__attribute__((constructor)) static void fill_limits(void) {
    double limit = 1e-12;
    for (int i = 1; i <= POSITIVE_LIMITS; i++) {
        limits[POSITIVE_LIMITS + i] = i < POSITIVE_LIMITS ? limit : DBL_MAX;
        limits[POSITIVE_LIMITS - i] = -limits[POSITIVE_LIMITS + i];
        limit *= 1.1;
    }
}

/* The first bucket whose limit is above the value, or the last. The search has no branch to mispredict. */
static int bucket_of(double value) {
    int first = 0;
    for (int size = BUCKETS; size > 1; size -= size / 2)
        first += (limits[first + size / 2 - 1] <= value) * (size / 2);
    return first;
}

static int count_values(const Tensor *tensor, SummaryHistogram *histogram) {
    Tile tile;
    for (int64_t done = 0, most = elements_per_tile(DT_DOUBLE); done < tensor->count; done += most) {
        int64_t count = MIN(tensor->count - done, most);
        const double *values = elements_as(DT_DOUBLE, &tile, tensor->dtype, element_at(tensor, done), count);
        for (int64_t i = 0; i < count; i++) {
            double value = values[i];
            if (!isfinite(value))
                return isnan(value) ? FP_NAN : FP_INFINITE;
            histogram->bucket[bucket_of(value)]++;
            histogram->min = MIN(histogram->min, value);
            histogram->max = MAX(histogram->max, value);
            histogram->sum += value;
            histogram->sum_squares += value * value;
        }
    }
    return FP_NORMAL;
}

static int histogram_summary_cpu(Call *call) {
    Tensor **in = summary_inputs(call);
    TRY(tensor_check_rank(in[0], 0, "tag", call->status));
    double counts[BUCKETS] = {0}, kept_limits[BUCKETS];
    SummaryHistogram histogram = SUMMARY_HISTOGRAM__INIT;
    histogram.min = DBL_MAX;
    histogram.max = -DBL_MAX;
    histogram.num = (double)in[1]->count;
    histogram.bucket = counts;
    histogram.bucket_limit = kept_limits;
    int worst = count_values(in[1], &histogram);
    if (worst != FP_NORMAL)
        return call_invalid(call, "%s in summary histogram for: %s", worst == FP_NAN ? "Nan" : "Infinity",
                            call->kernel->name);
    /* A run of empty buckets becomes one. */
    for (int i = 0; i < BUCKETS; i++)
        if (counts[i] > 0 || i == BUCKETS - 1 || counts[i + 1] > 0) {
            counts[histogram.n_bucket++] = counts[i];
            kept_limits[histogram.n_bucket_limit++] = limits[i];
        }
    SummaryValue value = SUMMARY_VALUE__INIT;
    value.tag = summary_bytes(in[0], 0);
    value.value_case = SUMMARY_VALUE__VALUE_HISTOGRAM;
    value.histogram = &histogram;
    return call_output_summary(call, &(SummaryValue *){&value}, 1);
}

OP_TABLE({"HistogramSummary", "tag: string, values: T -> summary: string", "T: type = float", .types = TYPES_REAL,
          .cpu = histogram_summary_cpu},
         {"WriteHistogramSummary", WRITER_INPUTS "tag: string, values: T ->", "T: type = float",
          .types = TYPES_REAL | TYPE(DT_BOOL), FILE_OP(histogram_summary_cpu)}, );
