"""Rows for the layers of networks, their optimisers and random numbers."""

from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf

from bench.op_row import Rng, Row, floats, raw_row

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


def lstm_inputs(rng: Rng, *leading: int) -> list[np.ndarray]:
    shapes = [(*leading, 64, 256), (64, 256), (64, 256), (512, 1024), (256,), (256,), (256,), (1024,)]
    return [floats(rng, *shape) / 16 for shape in shapes]


def gru_inputs(rng: Rng) -> list[np.ndarray]:
    return [floats(rng, *shape) / 16 for shape in [(256, 256), (256, 256), (512, 512), (512, 256), (512,), (256,)]]


def ctc_inputs(rng: Rng) -> list[np.ndarray]:
    labels = rng.integers(60, size=(32, 40), dtype="int32")
    return [floats(rng, 200, 32, 64), np.argwhere(labels >= 0), labels.ravel(), np.full(32, 200, "int32")]


SLIDING: dict[str, Any] = {"strides": [1, 1, 1, 1], "padding": "SAME"}
SEEDS = {"seed": 1, "seed2": 2}
MILLION = np.array([1000, 1000], "int32")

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
    raw_row(
        "DepthwiseConv2dNative",
        "float64",
        lambda rng: [rng.random((8, 56, 56, 32)), rng.random((3, 3, 32, 1))],
        **SLIDING,
    ),
    raw_row(
        "Dilation2D", "3x3", lambda rng: [floats(rng, 8, 56, 56, 32), floats(rng, 3, 3, 32)], rates=[1] * 4, **SLIDING
    ),
    raw_row(
        "FractionalMaxPool",
        "by 1.4",
        lambda rng: [floats(rng, 16, 56, 56, 64)],
        pooling_ratio=[1, 1.4, 1.4, 1],
        deterministic=True,
        **SEEDS,
    ),
    raw_row("BlockLSTM", "20 steps of [64, 256]", lambda rng: [20, *lstm_inputs(rng, 20)]),
    raw_row(
        "BlockLSTMGrad",
        "20 steps of [64, 256]",
        lambda rng: [20, *lstm_inputs(rng, 20), *floats(rng, 9, 20, 64, 256) / 4],
        use_peephole=True,
    ),
    raw_row("LSTMBlockCell", "[64, 256]", lstm_inputs),
    raw_row("GRUBlockCell", "[256, 256]", gru_inputs),
    raw_row("CTCLoss", "[200, 32, 64]", ctc_inputs, 2e-3),
    raw_row("CTCGreedyDecoder", "[200, 32, 1000]", lambda rng: [floats(rng, 200, 32, 1000), np.full(32, 200, "int32")]),
    raw_row(
        "CTCBeamSearchDecoder",
        "[50, 8, 64]",
        lambda rng: [4 * floats(rng, 50, 8, 64), np.full(8, 50, "int32")],
        beam_width=50,
        top_paths=1,
    ),
    raw_row("RandomUniform", "1M", lambda _: [MILLION], dtype=tf.float32, **SEEDS),
    raw_row("RandomStandardNormal", "1M", lambda _: [MILLION], dtype=tf.float32, **SEEDS),
    raw_row("TruncatedNormal", "1M", lambda _: [MILLION], dtype=tf.float32, **SEEDS),
    raw_row("RandomGamma", "300k", lambda _: [[100_000], np.array([0.5, 1, 3], "float32")], **SEEDS),
    raw_row("RandomPoissonV2", "300k", lambda _: [[100_000], np.array([0.5, 4, 50], "float32")], **SEEDS),
    raw_row(
        "StatelessRandomBinomial", "300k", lambda _: [np.array([100_000, 3], "int32"), [1, 2], [5.0, 20, 500], 0.3]
    ),
    raw_row("ParameterizedTruncatedNormal", "1M", lambda _: [MILLION, *np.array([0, 1, -2, 2], "float32")], None),
    raw_row(
        "LogUniformCandidateSampler",
        "20k of 1M",
        lambda rng: [rng.integers(1000, size=(4096, 1))],
        num_true=1,
        num_sampled=20_000,
        unique=True,
        range_max=1_000_000,
        **SEEDS,
    ),
]
