/* How each optimiser changes one element. Included once for each type, with `real` and TYPED(name) defined.
 *
 * x[0] is the weight, x[1] on are its slots in the order of the op's inputs, and g is the gradient. */

#define SETTING(name) settings[SETTING_##name]
#define FORMULA(name) \
    static inline __attribute__((always_inline)) void TYPED(name)(const real *settings, real *x, real g)

static inline real TYPED(sign)(real value) {
    return value > 0 ? 1 : value < 0 ? -1 : value;
}

/* NaN in `a` stays. */
static inline real TYPED(at_least)(real a, real b) {
    return a < b ? b : a;
}

/* Moves a value towards zero by `amount`, and no further. */
static inline real TYPED(shrink)(real value, real amount) {
    return copysign(TYPED(at_least)(fabs(value) - TYPED(at_least)(amount, 0), 0), value);
}

static inline real TYPED(blend)(real average, real sample, real decay) {
    return average + (sample - average) * (1 - decay);
}

FORMULA(gradient_descent) {
    x[0] -= g * SETTING(alpha);
}

static inline real TYPED(proximal_step)(const real *settings, real weight, real g, real rate) {
    return TYPED(shrink)(weight - g * rate, rate * SETTING(l1)) / (1 + SETTING(l2) * rate);
}

FORMULA(proximal_gradient_descent) {
    x[0] = TYPED(proximal_step)(settings, x[0], g, SETTING(alpha));
}

FORMULA(momentum) {
    x[1] = x[1] * SETTING(momentum) + g;
    x[0] -= (SETTING(use_nesterov) ? g + x[1] * SETTING(momentum) : x[1]) * SETTING(lr);
}

FORMULA(keras_momentum) {
    x[1] = x[1] * SETTING(momentum) - g * SETTING(lr);
    x[0] += SETTING(use_nesterov) ? x[1] * SETTING(momentum) - g * SETTING(lr) : x[1];
}

FORMULA(adagrad) {
    x[1] += SETTING(update_slots) ? g * g : 0;
    x[0] -= g * SETTING(lr) / (sqrt(x[1]) + SETTING(epsilon));
}

FORMULA(proximal_adagrad) {
    x[1] += g * g;
    x[0] = TYPED(proximal_step)(settings, x[0], g, SETTING(lr) / sqrt(x[1]));
}

FORMULA(adagrad_da) {
    x[1] += g;
    x[2] += g * g;
    x[0] = -SETTING(lr) * TYPED(shrink)(x[1], SETTING(global_step) * SETTING(l1)) /
           (SETTING(l2) * SETTING(global_step) * SETTING(lr) + sqrt(x[2]));
}

FORMULA(adadelta) {
    x[1] = x[1] * SETTING(rho) + g * g * (1 - SETTING(rho));
    real step = sqrt(x[2] + SETTING(epsilon)) / sqrt(x[1] + SETTING(epsilon)) * g;
    x[0] -= step * SETTING(lr);
    x[2] = x[2] * SETTING(rho) + step * step * (1 - SETTING(rho));
}

FORMULA(adam_moments) {
    x[1] = TYPED(blend)(x[1], g, SETTING(beta1));
    x[2] = TYPED(blend)(x[2], g * g, SETTING(beta2));
}

static inline real TYPED(adam_step)(const real *settings, real mean, real mean_square) {
    real rate = SETTING(lr) * sqrt(1 - SETTING(beta2_power)) / (1 - SETTING(beta1_power));
    return mean * rate / (sqrt(mean_square) + SETTING(epsilon));
}

FORMULA(adam) {
    TYPED(adam_moments)(settings, x, g);
    real mean = SETTING(use_nesterov) ? g * (1 - SETTING(beta1)) + SETTING(beta1) * x[1] : x[1];
    x[0] -= TYPED(adam_step)(settings, mean, x[2]);
}

FORMULA(amsgrad) {
    TYPED(adam_moments)(settings, x, g);
    x[3] = TYPED(at_least)(x[3], x[2]);
    x[0] -= TYPED(adam_step)(settings, x[1], x[3]);
}

FORMULA(adamax) {
    x[1] = TYPED(blend)(x[1], g, SETTING(beta1));
    x[2] = TYPED(at_least)(SETTING(beta2) * x[2], fabs(g));
    x[0] -= SETTING(lr) / (1 - SETTING(beta1_power)) * (x[1] / (x[2] + SETTING(epsilon)));
}

static inline real TYPED(rms_velocity)(const real *settings, real velocity, real g, real variance) {
    return velocity * SETTING(momentum) + g * SETTING(lr) / sqrt(variance + SETTING(epsilon));
}

FORMULA(rms_prop) {
    x[1] = TYPED(blend)(x[1], g * g, SETTING(rho));
    x[2] = TYPED(rms_velocity)(settings, x[2], g, x[1]);
    x[0] -= x[2];
}

FORMULA(centered_rms_prop) {
    x[1] = TYPED(blend)(x[1], g, SETTING(rho));
    x[2] = TYPED(blend)(x[2], g * g, SETTING(rho));
    x[3] = TYPED(rms_velocity)(settings, x[3], g, x[2] - x[1] * x[1]);
    x[0] -= x[3];
}

/* `before` and `after` are the old and new accumulator to the power of -lr_power. */
static inline void TYPED(ftrl_step)(const real *settings, real *x, real g, real before, real after) {
    real scale = SETTING(multiply_linear_by_lr) ? SETTING(lr) : 1;
    real per_rate = SETTING(multiply_linear_by_lr) ? 1 : 1 / SETTING(lr);
    x[1] += g * g;
    x[2] += (g + 2 * SETTING(l2_shrinkage) * x[0]) * scale - (after - before) * per_rate * x[0];
    real excess = TYPED(shrink)(x[2], SETTING(l1) * scale);
    x[0] = excess == 0 ? 0 : -excess / (after * per_rate + 2 * SETTING(l2) * scale);
}

FORMULA(ftrl) {
    TYPED(ftrl_step)(settings, x, g, pow(x[1], -SETTING(lr_power)), pow(x[1] + g * g, -SETTING(lr_power)));
}

FORMULA(ftrl_square_root) {
    TYPED(ftrl_step)(settings, x, g, sqrt(x[1]), sqrt(x[1] + g * g));
}

/* Updates the moving average, and says whether the gradient agrees with it: 1, -1 or 0. */
static inline real TYPED(agreement)(const real *settings, real *x, real g) {
    x[1] = x[1] * SETTING(beta) + g * (1 - SETTING(beta));
    return TYPED(sign)(g) * TYPED(sign)(x[1]);
}

FORMULA(add_sign) {
    real agreement = TYPED(agreement)(settings, x, g);
    x[0] -= SETTING(lr) * (SETTING(alpha) + SETTING(sign_decay) * agreement) * g;
}

FORMULA(power_sign) {
    real agreement = TYPED(agreement)(settings, x, g), boost = exp(SETTING(logbase) * SETTING(sign_decay));
    x[0] -= SETTING(lr) * (agreement > 0 ? boost : agreement < 0 ? 1 / boost : 1 + agreement) * g;
}

#undef FORMULA
#undef SETTING
