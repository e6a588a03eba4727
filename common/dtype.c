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
    /* Named only so that errors can say what was asked for. */
    [11] = {"qint8"},
    [12] = {"quint8"},
    [13] = {"qint32"},
    [15] = {"qint16"},
    [16] = {"quint16"},
    [24] = {"float8_e5m2"},
    [25] = {"float8_e4m3fn"},
    [29] = {"int4"},
    [30] = {"uint4"},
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
