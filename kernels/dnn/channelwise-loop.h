/* Defines F(channelwise) and F(repeat) for the type T, whose least finite value is LOWEST. A template. */

#ifndef FOR_EACH_TAP
/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names to declare. They are offsets in elements. */
#define FOR_EACH_TAP(pixel, tap) \
    for (int64_t i_ = rows.first; i_ < rows.end; i_++) \
        for (int64_t j_ = columns.first, tap = (i_ * across->size + j_) * channels, \
                     pixel = \
                         ((rows.start + i_ * down->dilation) * across->in + columns.start + j_ * across->dilation) * \
                         channels; \
             j_ < columns.end; j_++, tap += channels, pixel += across->dilation * channels)
/* NOLINTEND(bugprone-macro-parentheses) */
#define CHANNELWISE_LANES 32
#endif

/* `in`, `weight` and `out` are the offsets of the first lane in the image, the filter and the output. */
static inline __attribute__((always_inline)) void F(channelwise_lanes)(const Channelwise *job, TapRange rows,
                                                                       TapRange columns, int64_t in, int64_t weight,
                                                                       int64_t out, int64_t lanes) {
    const WindowAxis *down = &job->window.axes[1], *across = &job->window.axes[2];
    int64_t channels = job->window.channels;
    const T *image = (const T *)job->images + in, *weights = (const T *)job->weights + weight;
    T *restrict output = (T *)job->data[CONV_OUTPUT] + out, values[CHANNELWISE_LANES];
    T *restrict gradient = (T *)job->data[job->result] + (job->result == CONV_INPUT ? in : weight);
    if (!job->dilates && job->result != CONV_OUTPUT) {
        bool to_input = job->result == CONV_INPUT;
        FOR_EACH_TAP (pixel, tap)
#pragma omp simd
            for (int64_t c = 0; c < lanes; c++)
                gradient[(to_input ? pixel : tap) + c] += output[c] * (to_input ? weights + tap : image + pixel)[c];
        return;
    }
    for (int64_t c = 0; c < lanes; c++)
        values[c] = job->dilates ? LOWEST : 0;
    if (job->result == CONV_OUTPUT) {
        FOR_EACH_TAP (pixel, tap)
            if (job->dilates)
                for (int64_t c = 0; c < lanes; c++)
                    values[c] = MAX(image[pixel + c] + weights[tap + c], values[c]);
            else
                for (int64_t c = 0; c < lanes; c++)
                    values[c] += image[pixel + c] * weights[tap + c];
        for (int64_t c = 0; c < lanes; c++)
            output[c] = values[c];
        return;
    }
    /* The gradient of dilation goes to the first of the greatest. */
    int64_t where[CHANNELWISE_LANES], nearest = MAX(rows.start, 0) * across->in + MAX(columns.start, 0);
    for (int64_t c = 0; c < lanes; c++)
        where[c] = job->result == CONV_INPUT ? nearest * channels : 0;
    FOR_EACH_TAP (pixel, tap)
        for (int64_t c = 0, here = job->result == CONV_INPUT ? pixel : tap; c < lanes; c++) {
            T value = image[pixel + c] + weights[tap + c];
            where[c] ^= (where[c] ^ here) & -(int64_t)(value > values[c]);
            values[c] = MAX(value, values[c]);
        }
    for (int64_t c = 0; c < lanes; c++)
        gradient[where[c] + c] += output[c];
}

static void F(channelwise)(const Channelwise *shared, int64_t begin, int64_t end) {
    const Channelwise job = *shared;
    int64_t channels = job.window.channels, image_size = window_in_pixels(&job.window) * channels;
    WindowCursor cursor = window_cursor(&job.window, begin);
    for (int64_t pixel = begin; pixel < end; pixel++, window_advance(&job.window, &cursor)) {
        TapRange rows = taps_inside(&job.window.axes[1], cursor.at[1]),
                 columns = taps_inside(&job.window.axes[2], cursor.at[2]);
        int64_t in = cursor.image * image_size, out = pixel * channels, c = 0;
        /* With a constant number of lanes, their values stay in registers. */
        for (; c + CHANNELWISE_LANES <= channels; c += CHANNELWISE_LANES)
            F(channelwise_lanes)(&job, rows, columns, in + c, c, out + c, CHANNELWISE_LANES);
        if (c < channels)
            F(channelwise_lanes)(&job, rows, columns, in + c, c, out + c, channels - c);
    }
}

static inline __attribute__((always_inline)) void F(repeat_times)(T *restrict narrow, T *restrict wide, int64_t count,
                                                                  int64_t times, bool fold) {
    for (int64_t i = 0; !fold && i < count; i++)
        for (int64_t j = 0; j < times; j++)
            wide[i * times + j] = narrow[i];
    for (int64_t i = 0; fold && i < count; i++) {
        T sum = 0;
        for (int64_t j = 0; j < times; j++)
            sum += wide[i * times + j];
        narrow[i] = sum;
    }
}

static void F(repeat)(void *narrow, void *wide, int64_t count, int64_t times, bool fold) {
    if (times == 2)
        F(repeat_times)(narrow, wide, count, 2, fold);
    else if (times == 4)
        F(repeat_times)(narrow, wide, count, 4, fold);
    else
        F(repeat_times)(narrow, wide, count, times, fold);
}
