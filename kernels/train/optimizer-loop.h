/* One loop for each formula. Included once for each type, with `real` and TYPED(name) defined. */
#include "kernels/train/optimizer-formulas.h"

static inline __attribute__((always_inline)) void TYPED(sweep)(void (*formula)(const real *, real *, real), int used,
                                                               const void *shared_settings, real *restrict x0,
                                                               real *restrict x1, real *restrict x2, real *restrict x3,
                                                               const real *restrict gradient, int64_t count) {
    /* A copy, so that the compiler may read any of them ahead of the loop. */
    real settings[SETTING_COUNT];
    memcpy(settings, shared_settings, sizeof settings);
    for (int64_t i = 0; i < count; i++) {
        real x[] = {x0[i], used > 1 ? x1[i] : 0, used > 2 ? x2[i] : 0, used > 3 ? x3[i] : 0};
        formula(settings, x, gradient[i]);
        x0[i] = x[0];
        if (used > 1)
            x1[i] = x[1];
        if (used > 2)
            x2[i] = x[2];
        if (used > 3)
            x3[i] = x[3];
    }
}

#define LOOP(name, used) \
    static void TYPED(name##_loop)(const void *settings, void *const *x, const void *gradient, int64_t count) { \
        TYPED(sweep)(TYPED(name), used, settings, x[0], x[1], x[2], x[3], gradient, count); \
    }
OPTIMIZERS(LOOP)
#undef LOOP
