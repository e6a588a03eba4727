/* Stands in for a slow function of one variable with a polynomial on each short interval, fitted when it is first
 * needed. Where the fit is not as good as the result's type, as near a zero or a pole, the function itself is called.
 */
#pragma once

#include <stdatomic.h>

#include "common/macros.h"

#define PIECE_DEGREE 9
/* Magnitudes from 2^-10 to 2^10 have pieces, 2^5 in each octave. */
#define PIECE_OCTAVES 20
#define PIECE_BITS 5

typedef enum Fit { FIT_UNTRIED, FIT_POOR, FIT_FLOAT, FIT_DOUBLE } Fit;

typedef struct Piece {
    _Atomic Fit fit;
    double coefficients[PIECE_DEGREE + 1];
} Piece;

/* Starts as {0}, and serves one function. Thread-safe. */
typedef struct Piecewise {
    GMutex lock;
    Piece by_sign[2][PIECE_OCTAVES << PIECE_BITS];
} Piecewise;

/* `out` may be `in`. */
void piecewise_apply(Piecewise *pieces, double (*function)(double), Fit needed, double *out, const double *in,
                     int64_t count);
