/* Defines F(recolor) for the type T. A template. A hue is a fraction of a turn. */

static inline T F(unit_clamp)(T x) {
    return x < 0 ? 0 : x > 1 ? 1 : x;
}

static inline __attribute__((always_inline)) void F(recolor_as)(ColorChange change, T amount, T *restrict out,
                                                                const T *restrict in, int64_t pixels) {
    for (int64_t i = 0; i < 3 * pixels; i += 3) {
        T r = in[i], g = in[i + 1], b = in[i + 2];
        T top = MAX(r, MAX(g, b)), range = top - MIN(r, MIN(g, b));
        T hue = ((r == top ? g - b : g == top ? b - r : r - g) / range + (r == top ? 0 : g == top ? 2 : 4)) / 6;
        hue = range > 0 ? hue + (hue < 0 ? 1 : 0) : 0;
        T saturation = top > 0 ? range / top : 0;
        if (change == RGB_TO_HSV) {
            out[i] = hue;
            out[i + 1] = saturation;
            out[i + 2] = top;
            continue;
        }
        if (change == HSV_TO_RGB) {
            hue = r;
            range = g * b;
            top = b;
        } else if (change == ROTATE_HUE) {
            hue = hue + amount - floor(hue + amount);
        } else {
            range = F(unit_clamp)(saturation * amount) * top;
        }
        out[i] = top - range * F(unit_clamp)(2 - fabs(6 * hue - 3));
        out[i + 1] = top - range * F(unit_clamp)(fabs(6 * hue - 2) - 1);
        out[i + 2] = top - range * F(unit_clamp)(fabs(6 * hue - 4) - 1);
    }
}

static void F(recolor)(ColorChange change, float amount, void *out, const void *in, int64_t pixels) {
    switch (change) {
    case RGB_TO_HSV: F(recolor_as)(RGB_TO_HSV, amount, out, in, pixels); break;
    case HSV_TO_RGB: F(recolor_as)(HSV_TO_RGB, amount, out, in, pixels); break;
    case ROTATE_HUE: F(recolor_as)(ROTATE_HUE, amount, out, in, pixels); break;
    case SCALE_SATURATION: F(recolor_as)(SCALE_SATURATION, amount, out, in, pixels); break;
    }
}

#undef T
#undef F
