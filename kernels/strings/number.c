#include "kernels/strings/number.h"

#include <float.h>
#include <locale.h>
#include <stdlib.h>

/* Enough to write any double exactly. */
#define MAX_FLOAT_CHARACTERS 2048
/* These fit 64 bits, and so a long double. */
#define MAX_EXACT_DIGITS 19
static const long double exact_powers[] = {1e0L,  1e1L,  1e2L,  1e3L,  1e4L,  1e5L,  1e6L,  1e7L,  1e8L,  1e9L,
                                           1e10L, 1e11L, 1e12L, 1e13L, 1e14L, 1e15L, 1e16L, 1e17L, 1e18L, 1e19L,
                                           1e20L, 1e21L, 1e22L, 1e23L, 1e24L, 1e25L, 1e26L, 1e27L};
G_STATIC_ASSERT(LDBL_MANT_DIG >= 64);

static inline bool take_sign(const char **at, const char *end) {
    return *at < end && (**at == '-' || **at == '+') && *(*at)++ == '-';
}

/* Returns how many there were. With too many, `value` wraps around. */
static inline int64_t take_digits(const char **at, const char *end, uint64_t *value) {
    const char *start = *at;
    for (; *at < end && (unsigned)(**at - '0') < 10; ++*at)
        *value = *value * 10 + (uint64_t)(**at - '0');
    return *at - start;
}

static bool parse_integer(Span text, DType dtype, void *element) {
    const char *at = text.data, *end = span_end(text);
    bool negative = take_sign(&at, end), is_signed = dtype_in(dtype, TYPES_SIGNED);
    if (at == end || (negative && !is_signed))
        return false;
    uint64_t magnitude = 0, largest = UINT64_MAX >> (64 - 8 * dtype_size(dtype) + is_signed);
    for (; at < end; at++)
        if ((unsigned)(*at - '0') > 9 || __builtin_mul_overflow(magnitude, 10, &magnitude) ||
            __builtin_add_overflow(magnitude, *at - '0', &magnitude))
            return false;
    if (magnitude > largest + negative)
        return false;
    if (dtype_size(dtype) == 4)
        *(uint32_t *)element = (uint32_t)(negative ? -magnitude : magnitude);
    else
        *(uint64_t *)element = negative ? -magnitude : magnitude;
    return true;
}

/* Several times faster than strtod(). False where it cannot be sure of the result. */
static bool parse_short_decimal(Span text, DType dtype, void *element) {
    const char *at = text.data, *end = span_end(text);
    bool negative = take_sign(&at, end);
    uint64_t digits = 0, power = 0;
    int64_t whole = take_digits(&at, end, &digits), fraction = 0;
    int64_t leading_zero = whole == 1 && digits == 0;
    if (at < end && *at == '.') {
        at++;
        fraction = take_digits(&at, end, &digits);
    }
    int64_t exponent = -fraction;
    if (at < end && (*at | 0x20) == 'e') {
        at++;
        bool shrinks = take_sign(&at, end);
        int64_t length = take_digits(&at, end, &power);
        if (length == 0 || length > 3)
            return false;
        exponent += shrinks ? -(int64_t)power : (int64_t)power;
    }
    if (at < end || whole + fraction == 0 || whole + fraction - leading_zero > MAX_EXACT_DIGITS ||
        ABS(exponent) >= (int64_t)G_N_ELEMENTS(exact_powers))
        return false;

    /* That was rounded once. Rounding it again is right if both its neighbours give the same. */
    long double value = exponent < 0 ? digits / exact_powers[-exponent] : digits * exact_powers[exponent];
    value = negative ? -value : value;
    long double inner = value * (1 - 0x1p-62L), outer = value * (1 + 0x1p-62L);
    if (dtype == DT_FLOAT)
        return (*(float *)element = (float)inner) == (float)outer;
    return (*(double *)element = (double)inner) == (double)outer;
}

static bool parse_any_float(Span text, DType dtype, void *element) {
    char copy[MAX_FLOAT_CHARACTERS + 1], *end;
    if (text.size == 0 || text.size > MAX_FLOAT_CHARACTERS)
        return false;
    memcpy(copy, text.data, text.size);
    copy[text.size] = '\0';
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL); /* glibc has this one built in. */
    if (dtype == DT_FLOAT)
        *(float *)element = strtof_l(copy, &end, plain);
    else
        *(double *)element = strtod_l(copy, &end, plain);
    freelocale(plain);
    return end == copy + text.size;
}

bool number_parse(Span text, DType dtype, void *element) {
    text = span_strip(text);
    if (dtype == DT_FLOAT || dtype == DT_DOUBLE)
        return parse_short_decimal(text, dtype, element) || parse_any_float(text, dtype, element);
    return dtype_in(dtype, TYPES_PARSED_NUMBER) && parse_integer(text, dtype, element);
}
