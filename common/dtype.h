/* Element types. The numbers are TensorFlow's. */
#pragma once

#include "common/macros.h"

typedef enum DType {
    DT_INVALID = 0,
    DT_FLOAT = 1,
    DT_DOUBLE = 2,
    DT_INT32 = 3,
    DT_UINT8 = 4,
    DT_INT16 = 5,
    DT_INT8 = 6,
    DT_STRING = 7,
    DT_COMPLEX64 = 8,
    DT_INT64 = 9,
    DT_BOOL = 10,
    DT_QINT8 = 11,
    DT_QUINT8 = 12,
    DT_QINT32 = 13,
    DT_BFLOAT16 = 14,
    DT_QINT16 = 15,
    DT_QUINT16 = 16,
    DT_UINT16 = 17,
    DT_COMPLEX128 = 18,
    DT_HALF = 19,
    DT_RESOURCE = 20,
    DT_VARIANT = 21,
    DT_UINT32 = 22,
    DT_UINT64 = 23,
    DT_FLOAT8_E5M2 = 24,
    DT_FLOAT8_E4M3FN = 25,
    DT_FLOAT8_E4M3FNUZ = 26,
    DT_FLOAT8_E4M3B11FNUZ = 27,
    DT_FLOAT8_E5M2FNUZ = 28,
    DT_INT4 = 29, /* Like the next, in the low half of a byte. */
    DT_UINT4 = 30,
    /* flowd's own: the run-time type of a ref edge. Its one element is the variable. */
    DT_REF = 31,
    DT_COUNT,
} DType;

/* A graph declares a ref edge as its value's type plus this. */
#define DT_REF_OFFSET 100

typedef uint32_t DTypeSet;
#define TYPE(dtype) ((DTypeSet)1 << (dtype))
#define TYPES_FLOAT (TYPE(DT_FLOAT) | TYPE(DT_DOUBLE) | TYPE(DT_HALF) | TYPE(DT_BFLOAT16))
#define TYPES_COMPLEX (TYPE(DT_COMPLEX64) | TYPE(DT_COMPLEX128))
#define TYPES_SIGNED (TYPE(DT_INT8) | TYPE(DT_INT16) | TYPE(DT_INT32) | TYPE(DT_INT64))
#define TYPES_UNSIGNED (TYPE(DT_UINT8) | TYPE(DT_UINT16) | TYPE(DT_UINT32) | TYPE(DT_UINT64))
#define TYPES_INTEGER (TYPES_SIGNED | TYPES_UNSIGNED)
#define TYPES_INDEX (TYPE(DT_INT32) | TYPE(DT_INT64))
#define TYPES_REAL (TYPES_FLOAT | TYPES_INTEGER)
#define TYPES_NUMBER (TYPES_REAL | TYPES_COMPLEX)
#define TYPES_FLOAT8 (2 * TYPE(DT_FLOAT8_E5M2FNUZ) - TYPE(DT_FLOAT8_E5M2))
#define TYPES_QUANTIZED (TYPE(DT_QINT8) | TYPE(DT_QUINT8) | TYPE(DT_QINT16) | TYPE(DT_QUINT16) | TYPE(DT_QINT32))
/* Types that can be stored, moved, compared and cast, but have no arithmetic. */
#define TYPES_COMPACT (TYPES_FLOAT8 | TYPES_QUANTIZED | TYPE(DT_INT4) | TYPE(DT_UINT4))
/* Types whose elements are pointers to an Object. */
#define TYPES_OBJECT (TYPE(DT_STRING) | TYPE(DT_RESOURCE) | TYPE(DT_VARIANT) | TYPE(DT_REF))

typedef struct DTypeInfo {
    const char *name;
    const char *numpy; /* The type string of a .npy header without its byte order, or NULL. */
    size_t size;       /* 0 for a type that flowd does not have. */
} DTypeInfo;

extern const DTypeInfo dtype_table[DT_COUNT];

static inline bool dtype_in(DType dtype, DTypeSet set) {
    return (unsigned)dtype < DT_COUNT && (set & TYPE(dtype));
}

/* Whether tensors of this type, which may come from a request, can exist. */
static inline bool dtype_supported(DType dtype) {
    return (unsigned)dtype < DT_REF && dtype_table[dtype].size > 0;
}

static inline size_t dtype_size(DType dtype) {
    return dtype_table[dtype].size;
}

static inline bool dtype_is_ref(DType dtype) {
    return dtype > DT_REF_OFFSET;
}

static inline DType dtype_without_ref(DType dtype) {
    return dtype_is_ref(dtype) ? dtype - DT_REF_OFFSET : dtype;
}

/* Accepts any number. */
const char *dtype_name(DType dtype);
/* DT_INVALID if there is none. */
DType dtype_from_name(const char *name);
