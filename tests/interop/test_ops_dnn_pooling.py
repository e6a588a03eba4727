"""Pooling and batch normalisation, against TensorFlow's kernels."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from harness import assert_same, random_array

raw = tf.raw_ops


def random_pooling(rng, spatial=2):
    """Returns the input's shape, the output's, and the attributes."""
    sizes, strides = rng.integers(1, 4, spatial), rng.integers(1, 4, spatial)
    padding = str(rng.choice(["SAME", "VALID"]))
    extent = rng.integers(1, 24 // spatial, spatial) + (sizes - 1) * (padding == "VALID")
    result = -(-extent // strides) if padding == "SAME" else (extent - sizes) // strides + 1
    batch, channels = rng.integers(1, 5), rng.choice([1, 3, 16, 37, 140])
    attrs = {"ksize": [1, *sizes, 1], "strides": [1, *strides, 1], "padding": padding}
    return (batch, *extent, channels), (batch, *result, channels), attrs


def compare_poolings(compare, rng, dtype, build, spatial=2, count=8):
    """The values are few whole numbers, so most windows have tied maxima."""
    cases = [random_pooling(rng, spatial) for _ in range(count)]
    numpy_type = tf.as_dtype(dtype).as_numpy_dtype
    inputs = [rng.integers(0, 4, shape).astype(numpy_type) for x, y, _ in cases for shape in (x, x, y)]
    compare(lambda *t: [build(*t[3 * i : 3 * i + 3], case[2]) for i, case in enumerate(cases)], *inputs)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16", "uint8", "int32", "int64"])
def test_max_pool_breaks_ties_like_tensorflow(compare, rng, dtype):
    def build(x, ddx, dy, attrs):
        y = raw.MaxPool(input=x, **attrs)
        results = [y, raw.MaxPoolV2(input=x, **attrs)]
        results += [op(orig_input=x, orig_output=y, grad=dy, **attrs) for op in (raw.MaxPoolGrad, raw.MaxPoolGradV2)]
        for op in (raw.MaxPoolGradGrad, raw.MaxPoolGradGradV2):
            results.append(op(orig_input=x, orig_output=y, grad=ddx, **attrs))
        for batch in (False, True):
            pooled = raw.MaxPoolWithArgmax(input=x, include_batch_in_index=batch, **attrs)
            dx = raw.MaxPoolGradWithArgmax(input=x, grad=dy, argmax=pooled[1], include_batch_in_index=batch, **attrs)
            results += [*pooled, dx]
        return results

    compare_poolings(compare, rng, dtype, build, count=12 if dtype == "float32" else 3)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
def test_average_pool(compare, rng, dtype):
    def build(x, _, dy, attrs):
        return raw.AvgPool(value=x, **attrs), raw.AvgPoolGrad(orig_input_shape=tf.shape(x), grad=dy, **attrs)

    compare_poolings(compare, rng, dtype, build)


def test_pooling_in_three_dimensions(compare, rng):
    def build(x, ddx, dy, attrs):
        y = raw.MaxPool3D(input=x, **attrs)
        return [
            y,
            raw.MaxPool3DGrad(orig_input=x, orig_output=y, grad=dy, **attrs),
            raw.MaxPool3DGradGrad(orig_input=x, orig_output=y, grad=ddx, **attrs),
            raw.AvgPool3D(input=x, **attrs),
            raw.AvgPool3DGrad(orig_input_shape=tf.shape(x), grad=dy, **attrs),
        ]

    compare_poolings(compare, rng, "float32", build, spatial=3)


WINDOW = {"ksize": [1, 3, 2, 1], "strides": [1, 2, 1, 1], "padding": "SAME"}


def max_pool_and_gradient(x, attrs):
    y = raw.MaxPool(input=x, **attrs)
    return [y, raw.MaxPoolGrad(orig_input=x, orig_output=y, grad=tf.ones_like(y), **attrs)]


def test_max_pool_special_cases(compare, rng):
    odd = rng.choice(np.float32([np.nan, np.inf, -np.inf, 0, 1]), (2, 6, 5, 19))
    explicit = {**WINDOW, "padding": "EXPLICIT", "explicit_paddings": [0, 0, 2, 1, 0, 1, 0, 0]}
    compare(
        lambda x, odd, empty: [
            max_pool_and_gradient(x, explicit),
            max_pool_and_gradient(x, {**WINDOW, "ksize": [1, 1 << 20, 1 << 20, 1]}),
            max_pool_and_gradient(odd, WINDOW),
            max_pool_and_gradient(empty, WINDOW),
            raw.MaxPool(input=x, ksize=[1, 1, 1, 3], strides=[1, 1, 1, 3], padding="VALID"),
        ],
        random_array(rng, (2, 5, 4, 6), "float32"),
        odd,
        np.ones((0, 4, 4, 2), "float32"),
    )


def test_pooling_with_channels_first(compare, rng):
    x = random_array(rng, (2, 5, 4, 3), "float32")
    expected = compare(lambda x: max_pool_and_gradient(x, WINDOW), x)
    attrs = {"ksize": [1, 1, 3, 2], "strides": [1, 1, 2, 1], "padding": "SAME", "data_format": "NCHW"}
    actual = compare.on_flowd(lambda x: max_pool_and_gradient(x, attrs), x.transpose(0, 3, 1, 2))
    assert_same(actual, [array.transpose(0, 3, 1, 2) for array in expected])


@pytest.mark.parametrize(
    ("ksize", "strides"),
    [([1, 2, 2], [1] * 4), ([2, 2, 2, 1], [1] * 4), ([1, 2, 2, 1], [1, 0, 1, 1]), ([1, 9, 2, 1], [1] * 4)],
)
def test_bad_windows(compare, ksize, strides):
    compare.fails(
        lambda x, ksize, strides: raw.MaxPoolV2(input=x, ksize=ksize, strides=strides, padding="VALID"),
        np.ones((2, 4, 4, 2), "float32"),
        np.int32(ksize),
        np.int32(strides),
    )


def test_pooling_gradients_check_their_inputs(compare):
    x, y = np.ones((1, 4, 4, 2), "float32"), np.ones((1, 2, 4, 2), "float32")
    compare.fails(lambda x, y, dy: raw.MaxPoolGrad(orig_input=x, orig_output=y, grad=dy, **WINDOW), x, y, x)
    with pytest.raises(tf.errors.InvalidArgumentError, match="outside its image"):
        compare.on_flowd(
            lambda x, dy, argmax: raw.MaxPoolGradWithArgmax(input=x, grad=dy, argmax=argmax, **WINDOW),
            x,
            y,
            np.full(y.shape, x.size),
        )


def batch_norm_inputs(rng, shape, channels, dtype="float32"):
    images = [random_array(rng, shape, dtype) for _ in range(2)]
    return [*images, *(np.abs(random_array(rng, [channels], "float32")) + np.float32(0.5) for _ in range(4))]


@pytest.mark.parametrize(
    ("data_format", "shape", "dtype"),
    [
        ("NHWC", (8, 13, 11, 32), "float32"),
        ("NHWC", (3, 5, 4, 19), "float32"),
        ("NHWC", (1, 1, 1, 8), "float32"),
        ("NHWC", (3, 5, 4, 8), "float16"),
        ("NHWC", (3, 5, 4, 3), "bfloat16"),
        ("NCHW", (3, 5, 4, 7), "float32"),
        ("NDHWC", (2, 3, 4, 2, 5), "float32"),
        ("NCDHW", (2, 3, 4, 2, 5), "float32"),
    ],
)
def test_batch_norm(compare, rng, data_format, shape, dtype):
    def build(x, dy, scale, offset, mean, variance):
        results = []
        for training, factor in [(True, 1.0), (True, 0.1), (False, 1.0)]:
            attrs = {"is_training": training, "data_format": data_format, "epsilon": 0.001}
            y = raw.FusedBatchNormV3(
                x=x, scale=scale, offset=offset, mean=mean, variance=variance, exponential_avg_factor=factor, **attrs
            )
            results += y if training else y[:3]
            if training or data_format.endswith("C"):
                saved = y[3:] if training else [mean, variance, y[5]]
                spaces = {f"reserve_space_{i + 1}": tensor for i, tensor in enumerate(saved)}
                results += raw.FusedBatchNormGradV3(y_backprop=dy, x=x, scale=scale, **spaces, **attrs)
        return results

    inputs = batch_norm_inputs(rng, shape, shape[data_format.index("C")], dtype)
    compare(build, *inputs, tolerance=2e-4 if dtype == "float32" else None)


def test_older_batch_norms(compare, rng):
    def build(x, dy, scale, offset, *_):
        results = []
        versions = (raw.FusedBatchNorm, raw.FusedBatchNormGrad), (raw.FusedBatchNormV2, raw.FusedBatchNormGradV2)
        for forward, backward in versions:
            y = forward(x=x, scale=scale, offset=offset, mean=[], variance=[])
            results += [*y, *backward(y_backprop=dy, x=x, scale=scale, reserve_space_1=y[3], reserve_space_2=y[4])]
        return results

    compare(build, *batch_norm_inputs(rng, (2, 3, 4, 5), 5))


def normalise(x, _, scale, offset, mean, variance):
    return raw.FusedBatchNormV3(x=x, scale=scale, offset=offset, mean=mean, variance=variance)[:3]


def test_batch_norm_of_nothing_and_of_distant_values(compare, rng):
    compare(normalise, *batch_norm_inputs(rng, (0, 3, 4, 5), 5))
    x, *rest = batch_norm_inputs(rng, (4, 8, 8, 8), 8)
    compare(normalise, x + np.float32(1000), *rest, tolerance=5e-3)


@pytest.mark.parametrize(("shape", "channels"), [((2, 3, 4), 4), ((2, 3, 4, 5), 4)])
def test_batch_norm_checks_shapes(compare, rng, shape, channels):
    compare.fails(normalise, *batch_norm_inputs(rng, shape, channels))
