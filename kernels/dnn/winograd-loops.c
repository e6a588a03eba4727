#include "kernels/dnn/winograd-loops.h"

#define LANES WINOGRAD_MIN_CHANNELS
#define INLINE static inline __attribute__((always_inline))
#define EACH(index, count) _Pragma("GCC unroll 4") for (int index = 0; (index) < (count); (index)++)

typedef float Vector __attribute__((vector_size(LANES * sizeof(float)), aligned(sizeof(float))));
/* Transforms one row or column in place. */
typedef void (*Line)(Vector *v);

INLINE void from_input(Vector *v) {
    Vector first = v[0] - v[2], sum = v[1] + v[2], difference = v[2] - v[1], last = v[1] - v[3];
    v[0] = first, v[1] = sum, v[2] = difference, v[3] = last;
}

INLINE void from_filter(Vector *v) {
    Vector ends = v[0] + v[2], middle = v[1];
    v[3] = v[2], v[1] = (ends + middle) / 2, v[2] = (ends - middle) / 2;
}

INLINE void to_output(Vector *v) {
    v[0] += v[1] + v[2], v[1] -= v[2] + v[3];
}

/* The gradients take the transposes of the last two. */
INLINE void from_output(Vector *v) {
    v[2] = v[0] - v[1], v[3] = -v[1], v[1] += v[0];
}

INLINE void to_filter(Vector *v) {
    Vector mean = (v[1] + v[2]) / 2;
    v[0] += mean, v[1] = (v[1] - v[2]) / 2, v[2] = v[3] + mean;
}

/* The last vector of channels overlaps the one before it. */
INLINE bool transform(Line line, int from, int to, float *const *pixels, float *points, int64_t plane,
                      int64_t channels) {
    Vector zero_if_finite = {0};
    for (int64_t next = 0; next < channels; next += LANES) {
        int64_t c = MIN(next, channels - LANES);
        Vector rows[WINOGRAD_SIDE][WINOGRAD_SIDE];
        EACH (y, from) {
            EACH (x, from)
                rows[y][x] =
                    *(Vector *)((to == WINOGRAD_SIDE ? pixels[y * from + x] : points + (y * from + x) * plane) + c);
            line(rows[y]);
        }
        EACH (x, to) {
            Vector column[WINOGRAD_SIDE];
            EACH (y, from)
                column[y] = rows[y][x];
            line(column);
            EACH (y, to) {
                *(Vector *)((to == WINOGRAD_SIDE ? points + (y * to + x) * plane : pixels[y * to + x]) + c) = column[y];
                if (to != WINOGRAD_SIDE)
                    zero_if_finite += column[y] * 0;
            }
        }
    }
    bool finite = true;
    for (int i = 0; to != WINOGRAD_SIDE && i < LANES; i++)
        finite &= zero_if_finite[i] == 0;
    return finite;
}

#define TRANSFORM(line, from, to) \
    static bool line##_loop(float *const *pixels, float *points, int64_t plane, int64_t channels) { \
        return transform(line, from, to, pixels, points, plane, channels); \
    }

TRANSFORM(from_input, 4, 4)
TRANSFORM(from_filter, 3, 4)
TRANSFORM(from_output, 2, 4)
TRANSFORM(to_output, 4, 2)
TRANSFORM(to_filter, 4, 3)

ISA_DEFINE(WinogradLoops,
           winograd_loops) = {{from_input_loop, from_filter_loop, from_output_loop, to_output_loop, to_filter_loop}};
