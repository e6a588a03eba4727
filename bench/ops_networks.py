"""Rows for the layers of networks, their optimisers and random numbers."""

import numpy as np
import tensorflow.compat.v1 as tf

from bench.op_row import Row, floats

raw = tf.raw_ops


def depthwise_rows(multiplier: int) -> list[Row]:
    images, weights, outputs = (8, 56, 56, 32), (3, 3, 32, multiplier), (8, 56, 56, 32 * multiplier)
    window = {"strides": [1, 1, 1, 1], "padding": "SAME"}
    return [
        Row(
            f"Depthwise 3x3, multiplier {multiplier}",
            lambda x, w: raw.DepthwiseConv2dNative(input=x, filter=w, **window),
            lambda rng: [floats(rng, *images), floats(rng, *weights)],
        ),
        Row(
            f"Depthwise 3x3, multiplier {multiplier}, input gradient",
            lambda w, dy: raw.DepthwiseConv2dNativeBackpropInput(
                input_sizes=images, filter=w, out_backprop=dy, **window
            ),
            lambda rng: [floats(rng, *weights), floats(rng, *outputs)],
        ),
        Row(
            f"Depthwise 3x3, multiplier {multiplier}, filter gradient",
            lambda x, dy: raw.DepthwiseConv2dNativeBackpropFilter(
                input=x, filter_sizes=weights, out_backprop=dy, **window
            ),
            lambda rng: [floats(rng, *images), floats(rng, *outputs)],
            1e-2,
        ),
    ]


def pooling_rows(shape: tuple[int, int, int, int], size: int, stride: int) -> list[Row]:
    window = {"ksize": [1, size, size, 1], "strides": [1, stride, stride, 1], "padding": "VALID"}
    pooled = (shape[0], (shape[1] - size) // stride + 1, (shape[2] - size) // stride + 1, shape[3])
    name = f"{size}x{size}/{stride} of {list(shape)}"
    return [
        Row(f"MaxPool {name}", lambda x: raw.MaxPool(input=x, **window), lambda rng: [floats(rng, *shape)]),
        Row(f"AvgPool {name}", lambda x: raw.AvgPool(value=x, **window), lambda rng: [floats(rng, *shape)]),
        Row(
            f"MaxPoolGrad {name}",
            lambda x, dy: tf.gradients(raw.MaxPool(input=x, **window), x, dy),
            lambda rng: [floats(rng, *shape), floats(rng, *pooled)],
        ),
        Row(
            f"AvgPoolGrad {name}",
            lambda dy: raw.AvgPoolGrad(orig_input_shape=shape, grad=dy, **window),
            lambda rng: [floats(rng, *pooled)],
        ),
    ]


def matmul_row(dtype: str, size: int, **attributes: bool) -> Row:
    return Row(
        " ".join([f"MatMul {dtype} {size}", *attributes]),
        lambda a, b: raw.MatMul(a=a, b=b, **attributes),
        lambda rng: [rng.integers(-2, 3, (size, size)).astype(dtype) for _ in range(2)],
    )


def sparse_adagrad_row(rows: int, width: int, picks: int) -> Row:
    return Row(
        f"SparseApplyAdagrad {picks} of [{rows}, {width}]",
        lambda var, accum, grad, indices: raw.ResourceSparseApplyAdagrad(
            var=var.handle, accum=accum.handle, lr=0.1, grad=grad, indices=indices
        ),
        lambda rng: [
            floats(rng, rows, width),
            np.ones((rows, width), np.float32),
            floats(rng, picks, width),
            rng.permutation(rows)[:picks],
        ],
    )


ROWS = [
    *depthwise_rows(1),
    *depthwise_rows(2),
    *pooling_rows((8, 112, 112, 64), 3, 2),
    *pooling_rows((32, 128, 128, 3), 2, 2),
    *pooling_rows((64, 128, 128, 1), 3, 1),
    *pooling_rows((32, 7, 7, 2048), 7, 1),
    matmul_row("float32", 1024),
    matmul_row("float64", 512),
    matmul_row("int32", 512),
    matmul_row("int32", 512, transpose_a=True, transpose_b=True),
    matmul_row("int64", 384),
    sparse_adagrad_row(1_000_000, 1, 500_000),
    sparse_adagrad_row(100_000, 64, 20_000),
]
