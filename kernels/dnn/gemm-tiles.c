/* The float product for AVX2, in register tiles of 6 by 16. There oneDNN and BLIS lose up to a third of the rate on
 * small products and on widths that are a power of two: they either pack both operands before they start, or walk down
 * strided rows in place.
 *
 * Here one panel of b stays in the first-level cache while the rows of a stream past it. The first tile to use a panel
 * packs it on the way, and the second fetches the next. */
#include "kernels/dnn/loops.h"

#if defined(__AVX2__) && !defined(__AVX512F__)
#include <immintrin.h>
#include <string.h>

#define LANES 8L
#define TILE_ROWS 6L
/* Fewer rows do not keep the multipliers busy. */
#define FULL_RATE_ROWS 4L
#define TILE_COLUMNS (2 * LANES)
#define MAX_DEPTH 320L
/* So many floats of a stay in the second-level cache. */
#define BLOCK_FLOATS (48L << 10)
/* A transposed a is copied if that serves so many columns, or if its rows are so far apart that the cache, whose sets
 * they share, would not keep them. */
#define PACK_MIN_COLUMNS 192
#define PACK_MIN_STRIDE 512
#define FETCH_MIN_FLOATS (6L << 10)
#define INLINE static inline __attribute__((always_inline))

/* Rows of a times one panel of b. The steps are in floats. */
typedef struct Strip {
    int64_t rows, columns, depth;
    const float *a;
    int64_t a_down, a_across, a_next_tile;
    const float *unpacked, *ahead; /* This panel's first column in b and the next one's last, or NULL. */
    int64_t b_down;
    float *panel, *c;
    int64_t c_down;
    bool accumulate;
    bool fetches_a; /* The first panel may find it outside the cache. */
} Strip;

typedef __m256 Sums[TILE_ROWS][2];

INLINE void add_term(Sums sums, int64_t rows, const float *a, int64_t a_down, __m256 left, __m256 right) {
#pragma GCC unroll 6
    for (int64_t i = 0; i < rows; i++) {
        __m256 factor = _mm256_set1_ps(a[i * a_down]);
        sums[i][0] = _mm256_fmadd_ps(factor, left, sums[i][0]);
        sums[i][1] = _mm256_fmadd_ps(factor, right, sums[i][1]);
    }
}

INLINE void store_sums(Sums sums, int64_t rows, float *c, int64_t c_down, bool accumulate) {
#pragma GCC unroll 6
    for (int64_t i = 0; i < rows; i++, c += c_down) {
        if (accumulate) {
            sums[i][0] += _mm256_loadu_ps(c);
            sums[i][1] += _mm256_loadu_ps(c + LANES);
        }
        _mm256_storeu_ps(c, sums[i][0]);
        _mm256_storeu_ps(c + LANES, sums[i][1]);
    }
}

static G_GNUC_NO_INLINE void store_narrow(const Strip *s, const float *sums, int64_t rows, float *c) {
    for (int64_t i = 0; i < rows; i++, c += s->c_down, sums += TILE_COLUMNS)
        for (int64_t j = 0; j < s->columns; j++)
            c[j] = s->accumulate ? c[j] + sums[j] : sums[j];
}

INLINE void multiply_tile(const Strip *s, int64_t rows, const float *a, int64_t a_down, int64_t a_across, float *c,
                          const float *unpacked, const float *ahead) {
    Sums sums;
#pragma GCC unroll 6
    for (int64_t i = 0; i < rows; i++) {
        sums[i][0] = sums[i][1] = _mm256_setzero_ps();
        __builtin_prefetch(c + i * s->c_down);
    }
    float *panel = s->panel, *end = panel + s->depth * TILE_COLUMNS;
    int64_t b_down = s->b_down;
    /* Unrolled, these loops would make the compiler spill a sum. */
    for (; unpacked && panel < end; a += a_across, unpacked += b_down, panel += TILE_COLUMNS) {
        __m256 left = _mm256_loadu_ps(unpacked), right = _mm256_loadu_ps(unpacked + LANES);
        _mm256_store_ps(panel, left);
        _mm256_store_ps(panel + LANES, right);
        add_term(sums, rows, a, a_down, left, right);
    }
    for (int64_t p = 0; s->fetches_a && !ahead && panel < end; p++, a += a_across, panel += TILE_COLUMNS) {
        __builtin_prefetch(a_across == 1 ? a + (TILE_ROWS + (p & (LANES - 1))) * a_down : a + 2 * TILE_COLUMNS, 0, 2);
        add_term(sums, rows, a, a_down, _mm256_load_ps(panel), _mm256_load_ps(panel + LANES));
    }
    for (; ahead && panel < end; a += a_across, ahead += b_down, panel += TILE_COLUMNS) {
        __builtin_prefetch(ahead, 0, 2);
        add_term(sums, rows, a, a_down, _mm256_load_ps(panel), _mm256_load_ps(panel + LANES));
    }
    for (; panel < end; a += a_across, panel += TILE_COLUMNS)
        add_term(sums, rows, a, a_down, _mm256_load_ps(panel), _mm256_load_ps(panel + LANES));
    if (G_LIKELY(s->columns == TILE_COLUMNS)) {
        store_sums(sums, rows, c, s->c_down, s->accumulate);
        return;
    }
    float whole[TILE_ROWS * TILE_COLUMNS];
    store_sums(sums, rows, whole, TILE_COLUMNS, false);
    store_narrow(s, whole, rows, c);
}

/* The last two tiles share their rows if one would be too short. */
static inline int64_t next_tile_rows(int64_t left) {
    return left <= TILE_ROWS ? left : left < TILE_ROWS + FULL_RATE_ROWS ? (left + 1) / 2 : TILE_ROWS;
}

INLINE void multiply_tiles(const Strip *s, int64_t a_down, int64_t a_across) {
    const float *a = s->a, *unpacked = s->unpacked, *ahead = NULL;
    float *c = s->c;
    for (int64_t left = s->rows, rows; left > 0; left -= rows) {
        switch (rows = next_tile_rows(left)) {
        case 1: multiply_tile(s, 1, a, a_down, a_across, c, unpacked, ahead); break;
        case 2: multiply_tile(s, 2, a, a_down, a_across, c, unpacked, ahead); break;
        case 3: multiply_tile(s, 3, a, a_down, a_across, c, unpacked, ahead); break;
        case 4: multiply_tile(s, 4, a, a_down, a_across, c, unpacked, ahead); break;
        case 5: multiply_tile(s, 5, a, a_down, a_across, c, unpacked, ahead); break;
        default: multiply_tile(s, 6, a, a_down, a_across, c, unpacked, ahead);
        }
        ahead = unpacked ? s->ahead : NULL;
        unpacked = NULL;
        a += s->a_next_tile ?: rows * a_down;
        c += rows * s->c_down;
    }
}

static G_GNUC_NO_INLINE void multiply_by_rows(const Strip *s) {
    multiply_tiles(s, s->a_down, 1);
}

static G_GNUC_NO_INLINE void multiply_by_columns(const Strip *s) {
    multiply_tiles(s, 1, s->a_across);
}

/* Turns 8 rows of 4 floats into 4 rows of 8. */
INLINE void transpose_block(float *to, const float *from, int64_t from_down) {
    __m256 r[4];
#pragma GCC unroll 4
    for (int64_t i = 0; i < 4; i++)
        r[i] = _mm256_loadu2_m128(from + (i + 4) * from_down, from + i * from_down);
    __m256 low01 = _mm256_unpacklo_ps(r[0], r[1]), high01 = _mm256_unpackhi_ps(r[0], r[1]);
    __m256 low23 = _mm256_unpacklo_ps(r[2], r[3]), high23 = _mm256_unpackhi_ps(r[2], r[3]);
    _mm256_store_ps(to, _mm256_shuffle_ps(low01, low23, 0x44));
    _mm256_store_ps(to + TILE_COLUMNS, _mm256_shuffle_ps(low01, low23, 0xee));
    _mm256_store_ps(to + 2 * TILE_COLUMNS, _mm256_shuffle_ps(high01, high23, 0x44));
    _mm256_store_ps(to + 3 * TILE_COLUMNS, _mm256_shuffle_ps(high01, high23, 0xee));
}

/* For the panels that a tile cannot read where they lie: transposed or narrow ones. */
static void pack_panel(const Strip *s, const float *b, int64_t down, int64_t across) {
    if (s->columns < TILE_COLUMNS)
        memset(s->panel, 0, s->depth * TILE_COLUMNS * sizeof(float));
    int64_t blocked_columns = down == 1 ? s->columns & -LANES : 0, blocked_depth = s->depth & -4;
    for (int64_t j = 0; j < blocked_columns; j += LANES)
        for (int64_t p = 0; p < blocked_depth; p += 4)
            transpose_block(s->panel + p * TILE_COLUMNS + j, b + j * across + p, across);
    for (int64_t p = blocked_columns == s->columns ? blocked_depth : 0; p < s->depth; p++)
        for (int64_t j = p < blocked_depth ? blocked_columns : 0; j < s->columns; j++)
            s->panel[p * TILE_COLUMNS + j] = b[p * down + j * across];
}

/* Gives each tile of a transposed a its terms in one run. */
static void pack_tiles(Strip *s, float *packed) {
    float *to = packed;
    for (int64_t top = 0; top < s->rows; top += next_tile_rows(s->rows - top)) {
        const float *from = s->a + top;
        int64_t p = 0, whole = s->rows - top >= LANES ? s->depth : s->depth - 1; /* Not past the end of a. */
        for (; p < whole; p++, from += s->a_across, to += TILE_ROWS) {
            __builtin_prefetch(from + 2 * TILE_COLUMNS, 0, 2);
            _mm256_storeu_ps(to, _mm256_loadu_ps(from));
        }
        for (; p < s->depth; p++, to += TILE_ROWS)
            memcpy(to, from, next_tile_rows(s->rows - top) * sizeof(float));
    }
    s->a = packed;
    s->a_across = TILE_ROWS;
    s->a_next_tile = s->depth * TILE_ROWS;
}

static void multiply_block(Strip *s, const Gemm *g, const float *b) {
    int64_t down = g->b.orientation ? 1 : g->b.row_stride, across = g->b.orientation ? g->b.row_stride : 1;
    s->b_down = down;
    for (int64_t left = g->n; left > 0; left -= TILE_COLUMNS, b += TILE_COLUMNS * across, s->c += TILE_COLUMNS) {
        s->fetches_a = left == g->n && !s->a_next_tile && s->depth * s->rows > FETCH_MIN_FLOATS;
        s->columns = MIN(left, TILE_COLUMNS);
        s->unpacked = !g->b.orientation && left >= TILE_COLUMNS ? b : NULL;
        s->ahead = !g->b.orientation && left > TILE_COLUMNS ? b + 2 * TILE_COLUMNS - 1 : NULL;
        if (!s->unpacked)
            pack_panel(s, b, down, across);
        (g->a.orientation ? multiply_by_columns : multiply_by_rows)(s);
    }
}

static G_GNUC_NO_INLINE void multiply_packed_block(Strip *s, const Gemm *g, const float *b) {
    _Alignas(64) float packed[BLOCK_FLOATS + 2 * TILE_ROWS * MAX_DEPTH];
    pack_tiles(s, packed);
    multiply_block(s, g, b);
}

/* The size of equal parts, of at most about `most`. */
static int64_t even_part(int64_t size, int64_t most, int64_t unit) {
    if (size <= most)
        return size;
    int64_t parts = (size + most - 1) / most;
    return ((size + parts - 1) / parts + unit - 1) / unit * unit;
}

static void multiply(const Gemm *g) {
    _Alignas(64) float panel[MAX_DEPTH * TILE_COLUMNS];
    int64_t a_down = g->a.orientation ? 1 : g->a.row_stride, a_across = g->a.orientation ? g->a.row_stride : 1;
    int64_t depth = even_part(g->k, MAX_DEPTH, TILE_COLUMNS), rows = even_part(g->m, BLOCK_FLOATS / depth, TILE_ROWS);
    bool packs_a = g->a.orientation && g->m >= LANES &&
                   (g->n >= PACK_MIN_COLUMNS || (g->n > TILE_COLUMNS && a_across >= PACK_MIN_STRIDE));
    for (int64_t top = 0; top < g->m; top += rows)
        for (int64_t first = 0; first < g->k; first += depth) {
            Strip strip = {
                .rows = MIN(rows, g->m - top),
                .depth = MIN(depth, g->k - first),
                .a = (const float *)g->a.data + top * a_down + first * a_across,
                .a_down = a_down,
                .a_across = a_across,
                .panel = panel,
                .c = (float *)g->c + top * g->c_row_stride,
                .c_down = g->c_row_stride,
                .accumulate = g->accumulate || first > 0,
            };
            const float *b = (const float *)g->b.data + first * (g->b.orientation ? 1 : g->b.row_stride);
            (packs_a ? multiply_packed_block : multiply_block)(&strip, g, b);
        }
}

ISA_DEFINE(GemmTiles, gemm_tiles) = {multiply};
#else
ISA_DEFINE(GemmTiles, gemm_tiles) = {NULL};
#endif
