"""8-bit floats, 4-bit integers and quantised types, which flowd stores, moves and casts."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from harness import assert_same
from tensorflow.python.framework import dtypes

FLOATS = ["float8_e5m2", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e4m3b11fnuz", "float8_e5m2fnuz"]


@pytest.mark.parametrize("name", FLOATS)
def test_every_code_and_every_tie_of_a_float(compare, name):
    dtype = getattr(dtypes, name)
    codes = np.arange(256, dtype=np.uint8).view(dtype.as_numpy_dtype)
    values = np.sort(codes.astype(np.float32))
    ties = (values[1:] + values[:-1]) / 2
    wide = np.concatenate([values, ties, np.nextafter(ties, 0), values * 1.07, values * 1.2, np.float32([1e-40, 3e38])])
    widened, narrowed = compare.on_flowd(lambda x, y: [tf.cast(x, tf.float32), tf.cast(y, dtype)], codes, wide)
    assert_same(widened, codes.astype(np.float32), 0)
    assert_same(narrowed.astype(np.float32), wide.astype(dtype.as_numpy_dtype).astype(np.float32), 0)


@pytest.mark.parametrize("dtype", [dtypes.int4, dtypes.uint4])
def test_small_integers(compare, dtype):
    def build(x):
        narrow = tf.cast(x, dtype)
        return [tf.cast(each, tf.int32) for each in (narrow, tf.fill([2], tf.constant(dtype.min, dtype)))]

    compare(build, np.arange(-20, 20, dtype=np.int32))


@pytest.mark.parametrize("dtype", [dtypes.float8_e5m2, dtypes.float8_e4m3fn, tf.qint8, tf.quint8, tf.qint32])
def test_moving(compare, dtype):
    def build(x):
        x = tf.bitcast(x, dtype) if dtype.is_quantized else tf.cast(tf.cast(x, tf.float32), dtype)
        moved = [tf.gather(x, [2, 0]), x[::-1], tf.concat([x, tf.constant((3,), dtype, [2])], 0)]
        return [tf.bitcast(each, tf.uint8) if dtype.is_quantized else tf.cast(each, tf.float32) for each in moved]

    compare(build, np.int32([1, -2, 3]).astype(np.int32 if dtype.size == 4 else np.int8))
