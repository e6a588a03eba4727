/* The functions that formulas.h calls. A template: define the type T, F(name) to make names for it, and one of
 * T_IS_FLOAT, T_IS_INTEGER and T_IS_COMPLEX, then include this once for each type.
 *
 * A maths function is never called in just one arm of a condition, since that would stop the vectoriser. */

#if defined(T_IS_FLOAT) || defined(T_IS_INTEGER)
static inline T F(conj)(T x) {
    return x;
}

static inline T F(multiply)(T x, T y) {
    return x * y;
}

static inline bool F(is_nan)(T x) {
#ifdef T_IS_FLOAT
    return isnan(x);
#else
    return false;
#endif
}

/* These two give NaN if either operand is. */
static inline T F(min)(T x, T y) {
    return (x < y) | F(is_nan)(x) ? x : y;
}

static inline T F(max)(T x, T y) {
    return (x > y) | F(is_nan)(x) ? x : y;
}

static inline T F(clip)(T x, T low, T high) {
    T capped = x > high ? high : x;
    return capped < low ? low : capped;
}

static inline T F(relu)(T x) {
    return x <= 0 ? 0 : x;
}

static inline T F(sign)(T x) {
    return x > 0 ? 1 : x == 0 ? 0 : F(is_nan)(x) ? x : (T)-1;
}
#endif

#if defined(T_IS_FLOAT) || defined(T_IS_COMPLEX)
static inline T F(times_unless_zero)(T x, T y) {
    return x == 0 ? 0 : x * y;
}

static inline T F(sigmoid)(T x) {
    return 1 / (1 + exp(-x));
}
#endif

#ifdef T_IS_INTEGER
static inline bool F(is_negative)(T x) {
    return x <= 0 && x != 0;
}

static inline T F(abs)(T x) {
    return F(is_negative)(x) ? -x : x;
}

static inline T F(round)(T x) {
    return x;
}

/* Dividing by 0, or the lowest value by -1, would trap. The first gives 0 here, and is for the caller to report. */
static inline T F(divide)(T x, T y) {
    return y == 0 ? 0 : F(is_negative)(y) && y == (T)-1 ? -x : x / y;
}

static inline T F(truncate_divide)(T x, T y) {
    return F(divide)(x, y);
}

static inline T F(mod)(T x, T y) {
    return x - F(divide)(x, y) * y;
}

static inline T F(floor_divide)(T x, T y) {
    return F(divide)(x, y) - (F(mod)(x, y) != 0 && F(is_negative)(x) != F(is_negative)(y));
}

static inline T F(floor_mod)(T x, T y) {
    return x - F(floor_divide)(x, y) * y;
}

static inline T F(pow)(T x, T y) {
    T power = 1;
    for (; y > 0; y >>= 1, x *= x)
        power *= y & 1 ? x : 1;
    return power;
}

static inline T F(shift_count)(T y, T width) {
    return F(min)(F(relu)(y), width - 1);
}

static inline T F(left_shift)(T x, T y, T width) {
    T count = F(shift_count)(y, width);
    return sizeof(T) == sizeof(uint32_t) ? (T)((uint32_t)x << count) : (T)((uint64_t)x << count);
}

static inline T F(population_count)(T x, T width) {
    return __builtin_popcountll((uint64_t)x << (64 - width));
}
#endif

#ifdef T_IS_FLOAT
static inline T F(divide)(T x, T y) {
    return x / y;
}

static inline T F(abs)(T x) {
    return fabs(x);
}

static inline T F(round)(T x) {
    return rint(x);
}

static inline T F(truncate_divide)(T x, T y) {
    return trunc(x / y);
}

static inline T F(floor_divide)(T x, T y) {
    return floor(x / y);
}

static inline T F(mod)(T x, T y) {
    return fmod(x, y);
}

static inline T F(floor_mod)(T x, T y) {
    T rest = fmod(x, y);
    return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}

/* libmvec leaves its vector path for a negative base, so the sign is worked out here. */
static inline T F(pow)(T x, T y) {
    bool whole = rint(y) == y, odd = whole & (rint(y / 2) != y / 2);
    T sign = (x < 0) & (x > -INFINITY) & !whole ? NAN : odd ? copysign((T)1, x) : 1;
    return sign * pow(fabs(x), y);
}

/* For float, a minimax rational function on [-9, 9]. Both forms are as accurate as libmvec's tanh and faster. */
static inline T F(tanh)(T x) {
    if (sizeof x > sizeof(float)) {
        T less_one = expm1(2 * F(min)(fabs(x), 20));
        return copysign(less_one / (less_one + 2), x);
    }
    T s = x * x;
    T above = 1 + s * (0.1338398F + s * (0.0034989961F + s * (2.0661264e-05F + s * 1.3419825e-08F)));
    T below = 1 + s * (0.467173F + s * (0.025890207F + s * (0.00032910384F + s * 7.8047304e-07F)));
    return fabs(x) >= 9 ? copysign((T)1, x) : F(clip)(x * above / below, -1, 1);
}

static inline T F(expm1)(T x) {
    return expm1(x);
}

static inline T F(log1p)(T x) {
    return log1p(x);
}

static inline T F(elu)(T x, T slope, T saturation) {
    return slope * F(relu)(x) + (x < 0 ? saturation : 0) * (exp(-fabs(x)) - 1);
}

static inline T F(softplus)(T x) {
    return F(relu)(x) + log1p(exp(-fabs(x)));
}

static inline T F(log_add_exp)(T x, T y) {
    return F(max)(x, y) + log1p(exp(-fabs(x == y ? 0 : x - y)));
}
#endif

#ifdef T_IS_COMPLEX
static inline T F(conj)(T x) {
    return conj(x);
}

/* C's own product calls a function to recover infinities from NaN, which TensorFlow's does not. */
static inline T F(multiply)(T x, T y) {
    return __builtin_complex(creal(x) * creal(y) - cimag(x) * cimag(y), creal(x) * cimag(y) + cimag(x) * creal(y));
}

/* The squares of floats cannot overflow a double, so these two need no scaling for complex64. */
static inline T F(divide)(T x, T y) {
    if (sizeof x > sizeof(double))
        return x / y;
    double a = creal(x), b = cimag(x), c = creal(y), d = cimag(y), scale = 1 / (c * c + d * d);
    return __builtin_complex((float)((a * c + b * d) * scale), (float)((b * c - a * d) * scale));
}

static inline T F(abs)(T x) {
    double a = creal(x), b = cimag(x);
    return sizeof x > sizeof(double)                       ? fabs(x)
           : (fabs(a) == INFINITY) | (fabs(b) == INFINITY) ? INFINITY
                                                           : sqrt(a * a + b * b);
}

static inline T F(sign)(T x) {
    return x == 0 ? 0 : x / creal(F(abs)(x));
}

/* The parts are clipped separately. */
static inline T F(clip)(T x, T low, T high) {
    return __builtin_complex(fmax(fmin(creal(x), creal(high)), creal(low)),
                             fmax(fmin(cimag(x), cimag(high)), cimag(low)));
}

static inline T F(pow)(T x, T y) {
    return y == 0 ? 1 : pow(x, y);
}

static inline T F(tanh)(T x) {
    return tanh(x);
}

/* Near 0, the plain forms of these two would lose their digits to the 1. */
static inline T F(expm1)(T x) {
    return fabs(x) < 1 ? 2 * exp(x / 2) * sinh(x / 2) : exp(x) - 1;
}

static inline T F(log1p)(T x) {
    return fabs(x) < 0.5 ? 2 * atanh(x / (2 + x)) : log(1 + x);
}

#endif
