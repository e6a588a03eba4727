"""Reductions, segments, scans and ranking against TensorFlow's own."""

import itertools

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from harness import assert_same, random_array

ops = tf.raw_ops

REALS = ["float32", "float64", "int8", "uint16", "int32", "uint32", "int64", "uint64"]
# Rows and columns on both sides of each size at which the work is cut up differently.
SHAPES = [(), (1, 1), (0, 3), (2, 0, 3), (7,), (300, 10), (70, 45), (3, 1100), (2, 9000), (4, 3, 1, 5, 2)]


def axis_sets(rank):
    axes = range(rank)
    return [list(c) for n in range(rank + 1) for c in itertools.combinations(axes, n) if rank < 5 or n in (2, 3)]


def reductions(names, shapes):
    def build(*xs):
        return {
            f"{name} {shape} {axes}": getattr(ops, name)(
                input=x, axis=tf.constant(axes, tf.int32), keep_dims=len(axes) == 2
            )
            for x, shape in zip(xs, shapes, strict=True)
            for axes in axis_sets(len(shape))
            for name in names
        }

    return build


@pytest.mark.parametrize("dtype", [*REALS, "complex64"])
def test_reductions(compare, rng, dtype):
    names = ["Sum", "Mean"] if dtype == "complex64" else ["Sum", "Mean", "Min", "Max"]
    # Whole numbers make a sum exact in any order.
    compare(reductions(names, SHAPES), *(rng.integers(-9, 10, shape).astype(dtype) for shape in SHAPES))


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "int32", "complex128"])
def test_products_and_norms(compare, rng, dtype):
    shapes = [(), (0, 3), (3, 4)]
    compare(
        reductions(["Sum", "Prod", "EuclideanNorm"], shapes), *(random_array(rng, shape, dtype) for shape in shapes)
    )


def test_all_and_any(compare, rng):
    def build(*xs):
        return reductions(["Any"], SHAPES)(*xs), reductions(["All"], SHAPES)(*(~x for x in xs))

    compare(build, *(rng.random(shape) < 2 / max([4, *shape]) for shape in SHAPES))


def test_nan_survives_min_and_max(compare, rng):
    x = random_array(rng, (100, 100), "float32")
    x[np.arange(0, 100, 2), rng.permutation(100)[:50]] = np.nan
    compare(reductions(["Min", "Max", "Sum"], [x.shape]), x)


def test_mean_of_integers_does_not_overflow(compare):
    compare(lambda x: ops.Mean(input=x, axis=np.int64(-1)), np.int32([2**31 - 1, 2**31 - 3]))


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-6), (np.float16, 1e-3)])
def test_large_sums_are_accurate(compare, rng, dtype, tolerance):
    x = (rng.random((1_000_003, 3)) / 50).astype(dtype)
    got = compare.on_flowd(lambda x: [tf.reduce_sum(x), tf.reduce_sum(x, 0), tf.reduce_mean(x), tf.nn.l2_loss(x)], x)
    exact = x.astype(np.float64)
    for result, wanted in zip(got, [exact.sum(), exact.sum(0), exact.mean(), (exact**2).sum() / 2], strict=True):
        np.testing.assert_allclose(result, wanted, rtol=tolerance)


def test_bias_gradient_and_l2_loss(compare, rng):
    def build(*xs):
        return [
            [tf.nn.l2_loss(x), *(ops.BiasAddGrad(out_backprop=x, data_format=f) for f in ("NHWC", "NCHW"))] for x in xs
        ]

    shapes = [(1, 5), (33, 10), (600, 520), (4, 3, 9, 8), (0, 3, 2)]
    compare(build, *(random_array(rng, shape, "float64") for shape in shapes))


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "int8", "int64", "uint64", "bool"])
def test_arg_extremes(compare, rng, dtype):
    shapes = [(1,), (0, 3), (70, 10), (3, 1100), (700, 2), (3, 4, 5)]

    def build(*xs):
        return [
            (tf.argmax(x, axis), tf.argmin(x, axis - len(shape), output_type=tf.int32))
            for x, shape in zip(xs, shapes, strict=True)
            for axis in range(len(shape))
            if shape[axis]
        ]

    compare(build, *(random_array(rng, shape, dtype) for shape in shapes))


def test_ranking_of_extremes(compare):
    x = np.float32([[np.nan, 1, 2], [1, np.nan, 0], [np.nan] * 3, [-0.0, 0, -0.0], [0, np.inf, -np.inf]])
    compare(lambda x: (tf.argmax(x, 1), tf.argmin(x, 1)), x)
    compare(lambda x: (tf.argmax(x), tf.argmin(x), tf.nn.top_k(x, 3)), np.uint64([2**63, 2**64 - 1, 0, 2**64 - 2]))
    compare(lambda x: [tf.nn.top_k(x, k) for k in (1, 2, 3)], np.int64([-(2**63)] * 3))


@pytest.mark.parametrize("dtype", ["float32", "float16", "int32", "uint8"])
def test_top_k(compare, rng, dtype):
    def build(x, empty):
        return [
            [tf.nn.top_k(x, k) for k in (0, 1, 5, 600, 1100)],
            ops.TopKV2(input=x, k=np.int64(3), index_type=tf.int16),
            [ops.NthElement(input=x, n=n, reverse=reverse) for n in (0, 700) for reverse in (False, True)],
            tf.nn.top_k(empty, 2),
        ]

    compare(build, random_array(rng, (3, 5, 1100), dtype), random_array(rng, (0, 4), dtype))


def test_in_top_k(compare, rng):
    predictions = rng.integers(0, 9, (60, 20)).astype(np.float32)
    predictions[:2, 0] = [np.nan, -np.inf]
    compare(lambda x, t: [tf.nn.in_top_k(x, t, k) for k in (0, 1, 5, 20)], predictions, rng.integers(-1, 22, 60))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16", "int64", "complex128"])
def test_scans(compare, rng, dtype):
    shapes = [(1,), (0, 2), (3, 600), (2, 4, 3)]
    scans = [tf.cumsum, tf.cumprod] + ([tf.math.cumulative_logsumexp] if "float" in dtype else [])

    def build(*xs):
        return [
            scan(x, axis, exclusive, reverse)
            for x, shape in zip(xs, shapes, strict=True)
            for scan, axis, exclusive, reverse in itertools.product(scans, range(-len(shape), 0), *[(False, True)] * 2)
        ]

    compare(build, *(random_array(rng, shape, dtype) for shape in shapes))


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int8", "int32", "uint32", "int64"])
def test_segments(compare, rng, dtype):
    shapes = [(12,), (12, 0), (12, 2, 9)]

    def build(unsorted, ids, indices, *xs):
        results = {}
        for x, shape in zip(xs, shapes, strict=True):
            for name in ("Sum", "Prod", "Min", "Max"):
                op = getattr(ops, f"UnsortedSegment{name}")
                results[f"unsorted {name} {shape}"] = op(data=x, segment_ids=unsorted, num_segments=9)
            for name in ("Sum", "Prod", "Min", "Max", "Mean"):
                results[f"{name} {shape}"] = getattr(ops, f"Segment{name}")(data=x, segment_ids=ids)
            for name in ("sum", "mean", "sqrt_n") if "float" in dtype else ("sum",):
                op = getattr(tf.sparse, f"segment_{name}")
                results[f"sparse {name} {shape}"] = [op(x, indices, ids, num_segments=n) for n in (None, 11)]
        return results

    ids = np.int32([1, 1, 1, 2, 4, 4, 5, 5, 5, 5, 8, 8])
    compare(
        build, rng.integers(-1, 8, 12), ids, rng.integers(0, 12, 12), *(random_array(rng, s, dtype) for s in shapes)
    )


def test_unsorted_segments_of_other_ranks(compare, rng):
    def build(x, *ids):
        return [tf.unsorted_segment_sum(x, each, np.int64(50)) for each in ids]

    ids = [
        rng.integers(0, 50, shape).astype(t) for shape, t in [((), np.int32), ((90,), np.int16), ((90, 4), np.int64)]
    ]
    compare(build, random_array(rng, (90, 4, 20), "float32"), *ids)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_sparse_segment_gradients(compare, rng, dtype):
    def build(grad, indices, ids):
        inputs = {"grad": grad, "indices": indices, "segment_ids": ids}
        return [
            (
                getattr(ops, f"SparseSegment{name}Grad")(**inputs, output_dim0=25),
                getattr(ops, f"SparseSegment{name}GradV2")(**inputs, dense_output_dim0=25),
            )
            for name in ("Sum", "Mean", "SqrtN")
        ]

    grad = random_array(rng, (8, 3), dtype)
    compare(build, grad, rng.integers(0, 25, 30), np.sort(rng.integers(0, 8, 30)))
    # With no indices, TensorFlow leaves the dense gradient uninitialised.
    for dense, (compact, indices) in compare.on_flowd(build, grad, np.int32([]), np.int32([])):
        assert_same([dense, compact, indices], [np.zeros((25, 3), grad.dtype), grad[:0], np.int32([])])


@pytest.mark.parametrize("dtype", ["float32", "int32", "int64"])
def test_bincount(compare, rng, dtype):
    def build(row, row_weights, table, table_weights, none):
        dense = [(row, row_weights), (row, none), (table, table_weights), (table, none)]
        return [ops.Bincount(arr=row, size=size, weights=w) for size in (0, 9) for w in (row_weights, none)], [
            ops.DenseBincount(input=x, size=9, weights=w, binary_output=binary)
            for x, w in dense
            for binary in (False, True)
        ]

    row, table = rng.integers(0, 12, 40, np.int32), rng.integers(0, 12, (5, 8), np.int32)
    compare(build, row, random_array(rng, 40, dtype), table, random_array(rng, (5, 8), dtype), np.zeros(0, dtype))


def test_huge_empty_results_cost_nothing(compare):
    def build(x, ids):
        return tf.shape(tf.sparse.segment_mean(x, ids, ids, num_segments=np.int64(2**50)), out_type=tf.int64)

    assert_same(compare.on_flowd(build, np.zeros((1, 0), np.float32), [0]), np.int64([2**50, 0]))


def sparse_gradient(x, indices, ids):
    return ops.SparseSegmentMeanGrad(grad=x, indices=indices, segment_ids=ids, output_dim0=2)


@pytest.mark.parametrize(
    ("build", "inputs", "cause"),
    [
        (tf.reduce_sum, [2], "Invalid reduction dimension"),
        (tf.reduce_sum, [[0, -2]], "duplicate"),
        (tf.argmax, [2], "2"),
        (tf.argmax, [[0]], "scalar"),
        (lambda x: tf.argmax(x[:0]), [], "is empty"),
        (tf.cumsum, [-3], "-3"),
        (tf.nn.top_k, [3], "at least k columns"),
        (tf.nn.top_k, [-1], "k >= 0"),
        (lambda x, n: ops.NthElement(input=x, n=n), [2], "last axis"),
        (lambda x, targets: tf.nn.in_top_k(x, targets, 1), [[0]], "targets"),
        (tf.unsorted_segment_sum, [[0, 1, 2], 2], "segment_ids[2] = 2 is out of range [0, 2)"),
        (tf.unsorted_segment_sum, [[0, 1], 2], "does not start with"),
        (tf.unsorted_segment_sum, [[0, 0, 0], -1], "negative"),
        (tf.segment_sum, [[0, 2, 1]], "not increasing"),
        (tf.segment_sum, [[-1, 0, 1]], ">= 0"),
        (tf.segment_sum, [[0, 1]], "has 2 entries"),
        (tf.sparse.segment_sum, [[0, 3], [0, 0]], "indices[1] == 3"),
        (lambda x, ids: tf.sparse.segment_sum(x, ids, ids, num_segments=1), [[0, 1]], "Segment id 1"),
        (sparse_gradient, [[2], [0]], "Index 2"),
        (sparse_gradient, [[0], [3]], "Segment id 3"),
        (lambda x, values: ops.Bincount(arr=values, size=2, weights=x[:0]), [[1, -1]], "non-negative"),
        (lambda x, values: ops.DenseBincount(input=values, size=2, weights=x), [[1] * 6], "weights"),
    ],
)
def test_bad_input(compare, build, inputs, cause):
    assert cause in compare.fails(build, np.ones((3, 2), np.float32), *map(np.int32, inputs)).message


@pytest.mark.parametrize("dtype", [tf.float32, tf.float64, tf.float16, tf.int8, tf.int32, tf.int64, tf.uint16])
def test_searching_sorted_rows(compare, rng, dtype):
    def build(*rows):
        return [tf.searchsorted(row, rows[0], side, tf.int64) for row in rows[1:] for side in ("left", "right")]

    rows = [np.sort(random_array(rng, (3, length), dtype)) for length in (0, 1, 2, 7, 100)]
    extremes = [dtype.min, dtype.max, *([np.nan, -np.nan, -0.0, np.inf] if dtype.is_floating else [])]
    rows[-1][:, 0], rows[-1][:, -1] = extremes[:2]
    values = [random_array(rng, (3, 10), dtype), rows[3], np.array([extremes] * 3, dtype.as_numpy_dtype)]
    compare(build, np.concatenate(values, 1), *rows)
    compare.fails(lambda x: tf.raw_ops.LowerBound(sorted_inputs=x, values=x[1:]), rows[3])


def test_histogram(compare, rng):
    def build(x, limits):
        return [tf.histogram_fixed_width(x, limits, bins) for bins in (1, 7, 100)]

    compare(build, np.append(rng.standard_normal(2000), [np.inf, -np.inf]), np.float64([-1, 2]))
    compare(build, random_array(rng, (40, 30), tf.int32), np.int32([-5, 9]))
    compare.fails(build, np.float32([np.nan]), np.float32([0, 1]))
    compare.fails(build, np.float32([1]), np.float32([1, 1]))
