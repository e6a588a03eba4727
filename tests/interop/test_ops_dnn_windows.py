"""Dilation, fractional pooling and the rarer forms of convolution, against TensorFlow's kernels."""

import itertools

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from harness import assert_same, random_array
from op_cases import Case, check_cases, check_failures, int32

raw = tf.raw_ops


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
def test_dilation(compare, rng, dtype):
    def build(x, weights):
        results = []
        for padding, stride, rate in itertools.product(["SAME", "VALID"], [1, 2], [1, 3]):
            given = {"input": x, "filter": weights, "strides": [1, stride, 1, 1], "rates": [1, rate, 2, 1]}
            y = raw.Dilation2D(**given, padding=padding)
            gradients = raw.Dilation2DBackpropInput, raw.Dilation2DBackpropFilter
            results += [y, *(gradient(**given, out_backprop=y, padding=padding) for gradient in gradients)]
        return results

    compare(build, random_array(rng, (3, 12, 11, 35), dtype), random_array(rng, (3, 2, 35), dtype), tolerance=1e-4)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_depthwise_with_multipliers(compare, rng, dtype):
    def build(x, *filters):
        results = []
        for weights, stride in itertools.product(filters, [1, 2]):
            y = raw.DepthwiseConv2dNative(input=x, filter=weights, strides=[1, stride, stride, 1], padding="SAME")
            results += [y, *tf.gradients(y, [x, weights], tf.sin(y))]
        return results

    filters = [random_array(rng, (3, 4, 11, multiplier), dtype) for multiplier in (1, 2, 3, 4)]
    compare(build, random_array(rng, (3, 9, 10, 11), dtype), *filters, tolerance=1e-3 if dtype == "float32" else None)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
def test_fractional_pooling(compare, rng, dtype):
    def build(x):
        results = []
        for seed, (pseudo_random, overlapping) in enumerate(itertools.product([False, True], repeat=2), 1):
            options = {"pooling_ratio": [1, 1.4, 2.6, 1], "pseudo_random": pseudo_random, "deterministic": True}
            most, mean = (
                op(value=x, overlapping=overlapping, seed=seed, **options)
                for op in (raw.FractionalMaxPool, raw.FractionalAvgPool)
            )
            shared = {"row_pooling_sequence": most[1], "col_pooling_sequence": most[2], "overlapping": overlapping}
            results += [*most, *mean]
            results.append(raw.FractionalMaxPoolGrad(orig_input=x, orig_output=most[0], out_backprop=mean[0], **shared))
            results.append(
                raw.FractionalAvgPoolGrad(orig_input_tensor_shape=[2, 20, 17, 3], out_backprop=most[0], **shared)
            )
        return results

    compare(build, random_array(rng, (2, 20, 17, 3), dtype), steps=2)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
def test_convolutions_that_reshape_first(compare, rng, dtype):
    images, weights = random_array(rng, (1, 5, 6, 3), dtype), random_array(rng, (2, 3, 3, 4), dtype)
    margins, cases = int32([0, 0], [1, 2], [3, 0], [0, 0]), []
    for mode, padding in ("REFLECT", "VALID"), ("SYMMETRIC", "SAME"):
        window = {"strides": [1, 2, 1, 1], "padding": padding}
        cases.append(Case("FusedPadConv2D", images, margins, weights, mode=mode, **window))
        resized = {"resize_align_corners": padding == "SAME", "mode": mode}
        cases.append(Case("FusedResizeAndPadConv2D", images, int32(7, 4), margins, weights, **resized, **window))
        cases.append(Case("Conv", np.stack([images, -images]), weights, batch_dims=2, **window))
        cases.append(Case("Conv", images[None], weights[None], strides=[1, 1, 2, 1, 1], padding=padding))
    check_cases(compare, cases, 3e-2 if dtype == "float16" else 1e-4)


def test_fused_padding_of_a_batch(compare, rng):
    """TensorFlow's fused kernel gets the images after the first wrong, so its separate ops are the reference."""
    inputs = random_array(rng, (3, 5, 6, 3), "float32"), random_array(rng, (2, 3, 3, 4), "float32")
    padding = {"paddings": [[0, 0], [1, 2], [3, 0], [0, 0]], "mode": "REFLECT"}
    window = {"strides": [1] * 4, "padding": "SAME"}
    expected = compare(lambda x, w: raw.Conv2D(input=raw.MirrorPad(input=x, **padding), filter=w, **window), *inputs)
    fused = compare.on_flowd(
        lambda x, w: raw.FusedPadConv2D(input=tf.ensure_shape(x, [None] * 4), filter=w, **padding, **window), *inputs
    )
    assert_same(fused, expected)


def test_bad_input(compare):
    images, window = np.ones((1, 4, 4, 2), "float32"), {"strides": [1] * 4, "rates": [1] * 4, "padding": "SAME"}
    edges, pooled = np.int64([0, 2, 4]), images[:, :2, :2]
    check_failures(
        compare,
        [
            Case("Dilation2D", images, images[0, :, :, :1], **window),
            Case("Dilation2DBackpropInput", images, images[0], pooled, **window),
            Case("FractionalMaxPool", images, pooling_ratio=[1, 5, 1, 1]),
            Case("FractionalAvgPool", images, pooling_ratio=[2, 1, 1, 1]),
            Case("FractionalAvgPool", images, pooling_ratio=[1, 2, 1, 1], seed=1),
            Case("FractionalAvgPoolGrad", np.int64(images.shape), pooled, edges - 1, edges),
            Case("FractionalAvgPoolGrad", np.int64(images.shape), pooled, edges[:2], edges),
            Case("FractionalMaxPoolGrad", images, pooled, images, edges, edges),
            Case(
                "FusedPadConv2D",
                images,
                int32([0, 0], [4, 0], [0, 0], [0, 0]),
                images.T,
                mode="REFLECT",
                strides=[1] * 4,
                padding="SAME",
            ),
            Case("Conv", images[0], images.T, strides=[1] * 4, padding="SAME"),
        ],
    )
