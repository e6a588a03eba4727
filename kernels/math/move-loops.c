/* Loops that convert, repeat and choose elements, for one instruction set. */
#ifdef __F16C__
#include <immintrin.h>
#endif

#include "kernels/float8.h"
#include "kernels/half.h"
#include "kernels/math/loops.h"

typedef float _Complex Complex64;
typedef double _Complex Complex128;

typedef struct Bytes16 {
    uint64_t halves[2];
} Bytes16;

#define MAP(To, From, expression) MAP_FROM(0, To, From, expression)
#define MAP_FROM(first, To, From, expression) \
    _Pragma("GCC ivdep") for (int64_t i = (first); i < count; i++) { \
        From x = ((const From *)in)[i]; \
        ((To *)out)[i] = (To)(expression); \
    }

/* These two convert whole vectors with the processor's own instructions, and return how many elements that was. */
static int64_t widen_halves(float *out, const uint16_t *in, int64_t count) {
    int64_t done = 0;
#ifdef __F16C__
    for (; done + 8 <= count; done += 8)
        _mm256_storeu_ps(out + done, _mm256_cvtph_ps(_mm_loadu_si128((const void *)(in + done))));
#endif
    return done;
}

static int64_t narrow_to_halves(uint16_t *out, const float *in, int64_t count) {
    int64_t done = 0;
#ifdef __F16C__
    for (; done + 8 <= count; done += 8)
        _mm_storeu_si128((void *)(out + done), _mm256_cvtps_ph(_mm256_loadu_ps(in + done), _MM_FROUND_TO_NEAREST_INT));
#endif
    return done;
}

static void widen(void *out, DType from, const void *in, int64_t count) {
    Float8Format format = float8_format(from);
    switch (from) {
    case DT_HALF: MAP_FROM(widen_halves(out, in, count), float, uint16_t, half_to_float(x)) break;
    case DT_BFLOAT16: MAP(float, uint16_t, bfloat16_to_float(x)) break;
    case DT_BOOL: MAP(int32_t, uint8_t, x != 0) break;
    case DT_INT4: MAP(int32_t, uint8_t, ((x & 15) ^ 8) - 8) break;
    case DT_UINT4: MAP(int32_t, uint8_t, x & 15) break;
    case DT_QINT32: MAP(int32_t, int32_t, x) break;
    case DT_QINT8:
    case DT_INT8: MAP(int32_t, int8_t, x) break;
    case DT_QUINT8:
    case DT_UINT8: MAP(int32_t, uint8_t, x) break;
    case DT_QINT16:
    case DT_INT16: MAP(int32_t, int16_t, x) break;
    case DT_QUINT16:
    case DT_UINT16: MAP(int32_t, uint16_t, x) break;
    case DT_UINT32: MAP(int64_t, uint32_t, x) break;
    case DT_COMPLEX64: MAP(Complex128, Complex64, x) break;
    default: MAP(float, uint8_t, float8_to_float(x, format)) break;
    }
}

static void narrow(DType to, void *out, const void *in, int64_t count) {
    Float8Format format = float8_format(to);
    switch (to) {
    case DT_HALF: MAP_FROM(narrow_to_halves(out, in, count), uint16_t, float, float_to_half(x)) break;
    case DT_BFLOAT16: MAP(uint16_t, float, float_to_bfloat16(x)) break;
    case DT_INT4:
    case DT_UINT4: MAP(uint8_t, int32_t, x & 15) break;
    case DT_QINT32: MAP(int32_t, int32_t, x) break;
    case DT_QINT8:
    case DT_QUINT8:
    case DT_INT8:
    case DT_UINT8: MAP(uint8_t, int32_t, x) break;
    case DT_QINT16:
    case DT_QUINT16:
    case DT_INT16:
    case DT_UINT16: MAP(uint16_t, int32_t, x) break;
    case DT_UINT32: MAP(uint32_t, int64_t, x) break;
    case DT_COMPLEX64: MAP(Complex64, Complex128, x) break;
    default: MAP(uint8_t, float, float_to_float8(x, format)) break;
    }
}

#define FROM_WORKING_TYPE(To, expression) \
    switch (from) { \
    case DT_FLOAT: MAP(To, float, expression) break; \
    case DT_DOUBLE: MAP(To, double, expression) break; \
    case DT_INT32: MAP(To, int32_t, expression) break; \
    case DT_INT64: MAP(To, int64_t, expression) break; \
    case DT_UINT64: MAP(To, uint64_t, expression) break; \
    default: MAP(To, Complex128, expression) break; \
    }

static void convert(DType to, void *out, DType from, const void *in, int64_t count) {
    if (from != elements_working_type(from)) {
        widen(out, from, in, count);
        return;
    }
    switch (to) {
    case DT_FLOAT: FROM_WORKING_TYPE(float, x) break;
    case DT_DOUBLE: FROM_WORKING_TYPE(double, x) break;
    case DT_INT32: FROM_WORKING_TYPE(int32_t, x) break;
    case DT_INT64: FROM_WORKING_TYPE(int64_t, x) break;
    case DT_UINT64: FROM_WORKING_TYPE(uint64_t, x) break;
    case DT_COMPLEX128: FROM_WORKING_TYPE(Complex128, x) break;
    case DT_BOOL: FROM_WORKING_TYPE(uint8_t, (double)x != 0) break;
    default: narrow(to, out, in, count);
    }
}

#define BY_SIZE(LOOP) \
    switch (size) { \
    case 1: LOOP(uint8_t) break; \
    case 2: LOOP(uint16_t) break; \
    case 4: LOOP(uint32_t) break; \
    case 8: LOOP(uint64_t) break; \
    default: LOOP(Bytes16) break; \
    }

#define REPEAT(Element) \
    for (int64_t i = 0; i < count; i++) { \
        Element value = ((const Element *)in)[i]; \
        for (int64_t j = 0; j < repeats; j++) \
            ((Element *)out)[i * repeats + j] = value; \
    }

static void repeat(void *out, const void *in, size_t size, int64_t count, int64_t repeats) {
    BY_SIZE(REPEAT)
}

#define CHOOSE(Element) \
    _Pragma("GCC ivdep") for (int64_t i = 0; i < count; i++) { \
        Element chosen = ((const Element *)x)[i], other = ((const Element *)y)[i]; \
        ((Element *)out)[i] = condition[i] ? chosen : other; \
    }

static void choose(void *out, const uint8_t *condition, const void *x, const void *y, size_t size,
                   int64_t count){BY_SIZE(CHOOSE)}

ISA_DEFINE(MoveLoops, move_loops) = {convert, repeat, choose};
