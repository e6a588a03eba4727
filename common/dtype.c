#include "common/dtype.h"

const DTypeInfo dtype_table[DT_COUNT] = {
    [DT_FLOAT] = {"float", "f4", 4},
    [DT_DOUBLE] = {"double", "f8", 8},
    [DT_HALF] = {"half", "f2", 2},
    [DT_BFLOAT16] = {"bfloat16", NULL, 2},
    [DT_COMPLEX64] = {"complex64", "c8", 8},
    [DT_COMPLEX128] = {"complex128", "c16", 16},
    [DT_INT8] = {"int8", "i1", 1},
    [DT_INT16] = {"int16", "i2", 2},
    [DT_INT32] = {"int32", "i4", 4},
    [DT_INT64] = {"int64", "i8", 8},
    [DT_UINT8] = {"uint8", "u1", 1},
    [DT_UINT16] = {"uint16", "u2", 2},
    [DT_UINT32] = {"uint32", "u4", 4},
    [DT_UINT64] = {"uint64", "u8", 8},
    [DT_BOOL] = {"bool", "b1", 1},
    [DT_STRING] = {"string", NULL, sizeof(void *)},
    [DT_RESOURCE] = {"resource", NULL, sizeof(void *)},
    [DT_VARIANT] = {"variant", NULL, sizeof(void *)},
    [DT_REF] = {"ref", NULL, sizeof(void *)},
    [DT_QINT8] = {"qint8", NULL, 1},
    [DT_QUINT8] = {"quint8", NULL, 1},
    [DT_QINT16] = {"qint16", NULL, 2},
    [DT_QUINT16] = {"quint16", NULL, 2},
    [DT_QINT32] = {"qint32", NULL, 4},
    [DT_FLOAT8_E5M2] = {"float8_e5m2", NULL, 1},
    [DT_FLOAT8_E4M3FN] = {"float8_e4m3fn", NULL, 1},
    [DT_FLOAT8_E4M3FNUZ] = {"float8_e4m3fnuz", NULL, 1},
    [DT_FLOAT8_E4M3B11FNUZ] = {"float8_e4m3b11fnuz", NULL, 1},
    [DT_FLOAT8_E5M2FNUZ] = {"float8_e5m2fnuz", NULL, 1},
    [DT_INT4] = {"int4", NULL, 1},
    [DT_UINT4] = {"uint4", NULL, 1},
};

const char *dtype_name(DType dtype) {
    dtype = dtype_without_ref(dtype);
    return (unsigned)dtype < DT_COUNT && dtype_table[dtype].name ? dtype_table[dtype].name : "unknown";
}

DType dtype_from_name(const char *name) {
    for (DType dtype = 0; dtype < DT_COUNT; dtype++)
        if (dtype_supported(dtype) && g_str_equal(dtype_table[dtype].name, name))
            return dtype;
    return DT_INVALID;
}
