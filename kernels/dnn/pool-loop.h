/* Defines F(pool) for the type T, whose least finite value is LOWEST. A template.
 *
 * The helpers work on `lanes` adjacent channels of one window, and find pixel p of the image at p * step. */

#ifndef POOL_LANES
#define POOL_LANES 32
#define EACH_LANE(c) _Pragma("GCC unroll 4") for (int64_t c = 0; (c) < lanes; (c)++)
#define POOL_INLINE static inline __attribute__((always_inline))
#endif

/* The windows of one row read several short runs, which the processor's own prefetcher finds too late. */
POOL_INLINE void F(fetch_below)(const PoolBox *box, const T *pixel, int64_t step, int64_t lanes) {
    for (int64_t c = 0; c < lanes; c += 64 / sizeof(T))
        __builtin_prefetch(pixel + box->sizes[1] * box->line * step + c, 0, 2);
}

POOL_INLINE void F(average)(const PoolBox *box, const T *image, int64_t step, T *restrict out, int64_t lanes) {
    EACH_LANE (c)
        out[c] = 0;
    FOR_EACH_PIXEL (pixel, box)
        EACH_LANE (c)
            out[c] += image[pixel * step + c];
    EACH_LANE (c)
        out[c] /= (T)(box->sizes[0] * box->sizes[1] * box->sizes[2]);
}

POOL_INLINE void F(average_grad)(const PoolBox *box, T *restrict image, int64_t step, const T *gradient,
                                 int64_t lanes) {
    T shares[POOL_LANES];
    EACH_LANE (c)
        shares[c] = gradient[c] / (T)(box->sizes[0] * box->sizes[1] * box->sizes[2]);
    FOR_EACH_PIXEL (pixel, box)
        EACH_LANE (c)
            image[pixel * step + c] += shares[c];
}

/* Like TensorFlow's, this passes over NaN and gives no less than LOWEST. */
POOL_INLINE void F(maximum)(const PoolBox *box, const T *image, int64_t step, T *restrict out, int64_t lanes) {
    EACH_LANE (c)
        out[c] = LOWEST;
    FOR_EACH_PIXEL (pixel, box) {
        F(fetch_below)(box, image + pixel * step, step, lanes);
        EACH_LANE (c)
            out[c] = MAX(image[pixel * step + c], out[c]);
    }
}

POOL_INLINE void F(first_maximum)(const PoolBox *box, const T *image, int64_t step, T *restrict best,
                                  int32_t *restrict where, int64_t lanes) {
    EACH_LANE (c) {
        best[c] = image[box->first * step + c];
        where[c] = (int32_t)box->first;
    }
    FOR_EACH_PIXEL (pixel, box) {
        F(fetch_below)(box, image + pixel * step, step, lanes);
        EACH_LANE (c) {
            /* A conditional store would become a masked one, which is slow on many processors. */
            int32_t greater = -(image[pixel * step + c] > best[c]);
            where[c] ^= (where[c] ^ (int32_t)pixel) & greater;
            best[c] = MAX(image[pixel * step + c], best[c]);
        }
    }
}

POOL_INLINE void F(max_grad)(const PoolBox *box, T *restrict image, int64_t step, const int32_t *where,
                             const T *gradient, int64_t lanes) {
    FOR_EACH_PIXEL (pixel, box)
        EACH_LANE (c) {
            T value = gradient[c];
            image[pixel * step + c] += where[c] == (int32_t)pixel ? value : 0;
        }
}

POOL_INLINE void F(max_grad_to_ties)(const PoolBox *box, T *restrict result, const T *image, int64_t step,
                                     const T *maxima, const T *gradient, int64_t lanes) {
    FOR_EACH_PIXEL (pixel, box)
        EACH_LANE (c) {
            T value = gradient[c], gap = image[pixel * step + c] - maxima[c];
            result[pixel * step + c] += fabs((double)gap) < POOL_TIE ? value : 0;
        }
}

/* `in` is the offset of the first lane in its image's first pixel, and `out` its offset in the pooled tensor. */
POOL_INLINE void F(pool_lanes)(const Pool *pool, const PoolBox *box, int64_t in, int64_t out, int64_t lanes) {
    const T *images = pool->images, *gradient = pool->gradient;
    T *result = pool->result, best[POOL_LANES];
    int32_t where[POOL_LANES];
    int64_t step = pool->window.channels;
    switch (pool->pass) {
    case POOL_AVERAGE: F(average)(box, images + in, step, result + out, lanes); return;
    case POOL_AVERAGE_GRAD: F(average_grad)(box, result + in, step, gradient + out, lanes); return;
    case POOL_MAX: F(maximum)(box, images + in, step, result + out, lanes); return;
    case POOL_MAX_GRAD_TO_TIES:
        F(max_grad_to_ties)(box, result + in, images + in, step, (const T *)pool->maxima + out, gradient + out, lanes);
        return;
    default: F(first_maximum)(box, images + in, step, best, where, lanes);
    }
    if (pool->pass == POOL_MAX_GRAD) {
        F(max_grad)(box, result + in, step, where, gradient + out, lanes);
        return;
    }
    int64_t origin = pool->argmax && !pool->argmax_counts_batch ? in % step : in;
    EACH_LANE (c) {
        int64_t index = origin + where[c] * step + c;
        result[out + c] = pool->argmax ? best[c] : gradient[index];
        if (pool->argmax)
            tensor_set_index(pool->argmax, out + c, index);
    }
}

static void F(pool)(const Pool *shared, int64_t begin, int64_t end) {
    const Pool pool = *shared;
    int64_t channels = pool.window.channels, image_size = window_in_pixels(&pool.window) * channels;
    WindowCursor cursor = window_cursor(&pool.window, begin);
    for (int64_t pixel = begin; pixel < end; pixel++, window_advance(&pool.window, &cursor)) {
        PoolBox box = pool_box(&pool, &cursor);
        int64_t in = cursor.image * image_size, out = pixel * channels, c = 0;
        /* A constant number of lanes stays in registers. */
        for (; c + POOL_LANES <= channels; c += POOL_LANES)
            F(pool_lanes)(&pool, &box, in + c, out + c, POOL_LANES);
        if (c < channels)
            F(pool_lanes)(&pool, &box, in + c, out + c, channels - c);
    }
}
