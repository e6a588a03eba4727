#include "kernels/math/piecewise.h"

#include <float.h>
#include <math.h>

#define MANTISSA_BITS (DBL_MANT_DIG - 1)
#define PLACE_BITS (MANTISSA_BITS - PIECE_BITS)
#define PLACE_MASK (((uint64_t)1 << PLACE_BITS) - 1)
#define FIRST_PIECE ((uint64_t)(DBL_MAX_EXP - 1 - PIECE_OCTAVES / 2) << PIECE_BITS)

typedef union Bits {
    double value;
    uint64_t bits;
} Bits;

/* Interpolates at the extremes of a Chebyshev polynomial. The last terms of that series tell how good it is. */
static Fit fit_piece(double (*function)(double), double from, double to, double *coefficients) {
    enum { N = PIECE_DEGREE };
    double values[N + 1], least = INFINITY, tail = 0;
    for (int j = 0; j <= N; j++) {
        values[j] = function((from + to) / 2 + (to - from) / 2 * cos(M_PI * j / N));
        if (!isfinite(values[j]) || !(values[j] * copysign(1, values[0]) > 0))
            return FIT_POOR;
        least = MIN(least, fabs(values[j]));
    }
    double basis[N + 1][N + 1] = {{1}, {0, 1}};
    for (int k = 0; k <= N; k++) {
        double term = 0;
        for (int j = 0; j <= N; j++)
            term += (values[j] - values[N / 2]) * cos(M_PI * (j * k % (2 * N)) / N) / (j % N ? 1 : 2);
        term *= (k % N ? 2.0 : 1.0) / N;
        tail = k == N ? MAX(fabs(term), tail / 8) : fabs(term);
        for (int i = 0; i <= k; i++) {
            if (k > 1)
                basis[k][i] = (i > 0 ? 2 * basis[k - 1][i - 1] : 0) - basis[k - 2][i];
            coefficients[i] += term * basis[k][i];
        }
    }
    coefficients[0] += values[N / 2];
    return tail < 8 * DBL_EPSILON * least ? FIT_DOUBLE : tail < FLT_EPSILON / 8 * least ? FIT_FLOAT : FIT_POOR;
}

static Fit prepare(Piecewise *pieces, Piece *piece, double (*function)(double), uint64_t bits) {
    LOCKED(&pieces->lock);
    if (piece->fit == FIT_UNTRIED)
        piece->fit = fit_piece(function, (Bits){.bits = bits & ~PLACE_MASK}.value,
                               (Bits){.bits = (bits | PLACE_MASK) + 1}.value, piece->coefficients);
    return piece->fit;
}

/* The even and the odd powers separately, which halves the chain of dependent operations. */
static inline double evaluate(const double *coefficients, uint64_t bits) {
    double t = (double)(int64_t)(bits & PLACE_MASK) * (2.0 / (double)(PLACE_MASK + 1)) - 1;
    double odd = coefficients[PIECE_DEGREE], even = coefficients[PIECE_DEGREE - 1];
#pragma GCC unroll 4
    for (int i = PIECE_DEGREE - 2; i > 0; i -= 2) {
        odd = odd * (t * t) + coefficients[i];
        even = even * (t * t) + coefficients[i - 1];
    }
    return even + odd * t;
}

void piecewise_apply(Piecewise *pieces, double (*function)(double), Fit needed, double *out, const double *in,
                     int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        uint64_t bits = (Bits){in[i]}.bits, number = ((bits & INT64_MAX) >> PLACE_BITS) - FIRST_PIECE;
        Piece *piece = number < G_N_ELEMENTS(pieces->by_sign[0]) ? &pieces->by_sign[bits >> 63][number] : NULL;
        Fit fit = piece ? atomic_load_explicit(&piece->fit, memory_order_acquire) : FIT_POOR;
        if (G_UNLIKELY(fit == FIT_UNTRIED))
            fit = prepare(pieces, piece, function, bits);
        out[i] = piece && fit >= needed ? evaluate(piece->coefficients, bits) : function(in[i]);
    }
}
