"""Softmax, its losses and other small ops of networks, against TensorFlow's kernels."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from harness import random_array
from op_cases import Case, check_cases, check_failures, int32

raw = tf.raw_ops
FLOATS = ["float32", "float64", "float16", "bfloat16"]


def softmaxes(logits, dense, sparse):
    return [
        raw.Softmax(logits=logits),
        raw.LogSoftmax(logits=logits),
        *raw.SoftmaxCrossEntropyWithLogits(features=logits, labels=dense),
        *raw.SparseSoftmaxCrossEntropyWithLogits(features=logits, labels=sparse),
    ]


@pytest.mark.parametrize("dtype", FLOATS)
def test_softmax_and_losses(compare, rng, dtype):
    """TensorFlow sums the narrow types in their own precision, so those get only short rows."""
    shapes = [(1, 1), (3, 2), (700, 10), (0, 4)] + ([(40, 129), (9, 3000)] if dtype in FLOATS[:2] else [])
    inputs = []
    for rows, classes in shapes:
        logits = random_array(rng, (rows, classes), dtype)
        labels = rng.dirichlet(np.ones(classes), rows).astype(logits.dtype)
        inputs += [logits, labels, rng.integers(classes, size=rows).astype(rng.choice(["int32", "int64"]))]
    compare(lambda *t: [softmaxes(*t[i : i + 3]) for i in range(0, len(t), 3)], *inputs)


@pytest.mark.parametrize("dtype", FLOATS[:2])
def test_softmax_of_extreme_logits(compare, dtype):
    rows = [[1e4, 1e4, -1e4], [-1e9, 0, 1], [-np.inf, 0, 1], [np.inf, 0, 1], [0, np.nan, 1], [-np.inf] * 3]
    logits = np.tile(np.array(rows, dtype), 7)
    results = compare(softmaxes, logits, np.full_like(logits, 1 / 21), np.arange(6))
    assert results[0][1, 0] == results[0][2, 0] == 0


def test_softmax_ranks_and_broadcast_labels(compare, rng):
    compare(
        lambda cube, matrix, row, column: [
            raw.Softmax(logits=cube),
            raw.LogSoftmax(logits=row),
            *raw.SoftmaxCrossEntropyWithLogits(features=matrix, labels=row),
            *raw.SoftmaxCrossEntropyWithLogits(features=row, labels=column),
        ],
        *(random_array(rng, shape, "float32") for shape in [(2, 3, 4), (5, 4), (4,), (5, 1)]),
    )


@pytest.mark.parametrize(
    ("logits", "labels"), [((2, 3), [0, 3]), ((2, 3), [-1, 0]), ((2, 3), [0]), ((2, 3), [[0, 1]]), ((2, 0), [0, 0])]
)
def test_bad_sparse_labels(compare, logits, labels):
    compare.fails(lambda x, y: raw.SparseSoftmaxCrossEntropyWithLogits(features=x, labels=y), np.ones(logits), labels)


@pytest.mark.parametrize(("logits", "labels"), [((2, 3), (2, 4)), ((3,), (3,)), ((1, 2, 3), (2, 3))])
def test_bad_dense_labels(compare, logits, labels):
    compare.fails(lambda x, y: raw.SoftmaxCrossEntropyWithLogits(features=x, labels=y), *map(np.ones, (logits, labels)))


@pytest.mark.parametrize("shape", [(2, 3, 4, 1), (2, 3, 4, 7), (4, 9, 9, 64)])
def test_local_response_normalisation(compare, rng, shape):
    def build(x, dy):
        results = []
        for attrs in ({}, {"depth_radius": 2, "bias": 2.0, "alpha": 0.1, "beta": 0.75}, {"depth_radius": 0}):
            y = raw.LRN(input=x, **attrs)
            results += [y, raw.LRNGrad(input_grads=dy, input_image=x, output_image=y, **attrs)]
        return results

    compare(build, random_array(rng, shape, "float32"), random_array(rng, shape, "float32"))


def test_data_formats(compare):
    cases = []
    for source, target in ("NHWC", "NCHW"), ("NHWC", "WHCN"), ("NCDHW", "DHNWC"):
        formats, rank = {"src_format": source, "dst_format": target}, len(source)
        cases.append(Case("DataFormatDimMap", np.arange(-rank, rank), **formats))
        for shape in (rank,), (rank, 2), (rank - 2,), (rank - 2, 2):
            cases.append(Case("DataFormatVecPermute", np.arange(np.prod(shape)).reshape(shape), **formats))
    check_cases(compare, cases)
    bad = [Case("DataFormatDimMap", 1, src_format=source) for source in ("NHW", "NHHC", "NHWX")]
    check_failures(compare, [*bad, Case("DataFormatVecPermute", int32(1, 2, 3))])


def test_isotonic_regression(compare, rng):
    falling = random_array(rng, (5, 40), "float64") - np.arange(40) / 9
    cases = [Case("IsotonicRegression", x, output_dtype=x.dtype) for x in (falling, np.float32(falling))]
    check_cases(compare, [*cases, Case("IsotonicRegression", random_array(rng, (2, 3, 9), "int8"))], None)
