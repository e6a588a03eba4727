/* Defines F(softmax) for the type T, whose exp() is subnormal below UNDERFLOW. A template that undefines all three. */

/* Writes a row less its maximum, and returns that. */
static inline T F(shift)(const T *logits, T *shifted, int64_t classes) {
    T max = -INFINITY;
#pragma omp simd reduction(max : max)
    for (int64_t i = 0; i < classes; i++)
        max = logits[i] > max ? logits[i] : max;
#pragma omp simd
    for (int64_t i = 0; i < classes; i++)
        shifted[i] = logits[i] - max;
    return max;
}

/* libmvec leaves its vector path for results that underflow, which every masked logit would. Those become 0, as they
 * do in TensorFlow. The loops are apart so that the compiler cannot make the call of exp() conditional. */
static inline void F(exponentiate)(T *values, int64_t count) {
    T keep[BLOCK_SIZE];
    for (; count > 0; count -= BLOCK_SIZE, values += BLOCK_SIZE) {
        int64_t size = MIN(count, BLOCK_SIZE);
        for (int64_t i = 0; i < size; i++) {
            keep[i] = values[i] < UNDERFLOW ? 0 : 1;
            values[i] = UNDERFLOW > values[i] ? UNDERFLOW : values[i];
        }
        for (int64_t i = 0; i < size; i++)
            values[i] = exp(values[i]) * keep[i];
    }
}

static inline void F(finish_row)(const Softmax *softmax, int64_t row, T max) {
    int64_t classes = softmax->classes;
    const T *logits = (const T *)softmax->logits + row * classes;
    T *result = (T *)softmax->result + row * classes, *losses = softmax->losses;
    T sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = 0; i < classes; i++)
        sum += result[i];
    T log_sum = softmax->kind == SOFTMAX ? 0 : log(sum), scale = 1 / sum;

    if (softmax->kind == SOFTMAX_LOG) {
#pragma omp simd
        for (int64_t i = 0; i < classes; i++)
            result[i] = logits[i] - max - log_sum;
    } else if (softmax->kind == SOFTMAX_DENSE_LOSS) {
        const T *labels = (const T *)softmax->dense_labels + row * classes;
        T loss = 0;
#pragma omp simd reduction(+ : loss)
        for (int64_t i = 0; i < classes; i++) {
            loss += labels[i] * (log_sum - (logits[i] - max));
            result[i] = result[i] * scale - labels[i];
        }
        losses[row] = loss;
    } else {
        for (int64_t i = 0; i < classes; i++)
            result[i] *= scale;
    }
    if (softmax->kind == SOFTMAX_SPARSE_LOSS) {
        int64_t label = tensor_index(softmax->sparse_labels, row);
        losses[row] = log_sum - (logits[label] - max);
        result[label] -= 1;
    }
}

/* Short rows are exponentiated many at a time, to fill the vectors. */
static void F(softmax)(void *context, int64_t begin, int64_t end) {
    const Softmax *softmax = context;
    int64_t classes = softmax->classes, block_rows = MAX(BLOCK_SIZE / classes, 1);
    T maxima[BLOCK_SIZE];
    for (int64_t first = begin; first < end; first += block_rows) {
        int64_t rows = MIN(block_rows, end - first);
        const T *logits = (const T *)softmax->logits + first * classes;
        T *result = (T *)softmax->result + first * classes;
        for (int64_t i = 0; i < rows; i++)
            maxima[i] = F(shift)(logits + i * classes, result + i * classes, classes);
        F(exponentiate)(result, rows * classes);
        for (int64_t i = 0; i < rows; i++)
            F(finish_row)(softmax, first + i, maxima[i]);
    }
}

#undef T
#undef F
#undef UNDERFLOW
