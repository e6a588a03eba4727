"""Ragged tensors, against TensorFlow's kernels."""

import itertools

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from harness import random_array
from op_cases import Case, check_cases, check_failures, int32

raw = tf.raw_ops


def ragged(rng, levels, inner=(), dtype="float32", splits_type="int64"):
    """The splits of five rows, and the values."""
    splits, rows = [], 5
    for _ in range(levels):
        splits.append(np.cumsum([0, *rng.integers(4, size=rows)]).astype(splits_type))
        rows = splits[-1][-1]
    return tuple(splits), random_array(rng, (rows, *inner), dtype)


def row_ids(splits):
    return np.repeat(np.arange(len(splits) - 1), np.diff(splits)).astype(splits.dtype)


@pytest.mark.parametrize(("dtype", "splits_type"), [("float32", "int64"), ("string", "int32"), ("int16", "int64")])
def test_gather_and_convert(compare, rng, dtype, splits_type):
    cases = []
    for levels, inner in itertools.product([1, 2, 3], [(), (2, 3)]):
        splits, values = ragged(rng, levels, inner, dtype, splits_type)
        cases.append(Case("RaggedTensorToSparse", splits, values))
        for shape in (), (0,), (7,), (2, 3, 2):
            indices = rng.integers(5, size=shape)
            cases.append(Case("RaggedGather", splits, values, indices, OUTPUT_RAGGED_RANK=levels + len(shape) - 1))
        by_ids = (np.array(5, splits_type), *map(row_ids, splits))
        partitions = [(splits, ["ROW_SPLITS"] * levels), (by_ids, ["FIRST_DIM_SIZE"] + ["VALUE_ROWIDS"] * levels)]
        shapes = [-1, int32(3, *[2] * levels, *inner), int32(7, -1, *[5] * (levels - 1), *[-1] * len(inner))]
        for (tensors, types), shape, filler in itertools.product(partitions, shapes, [(), inner[:1] and (1, 3)]):
            filler = random_array(rng, filler, dtype)
            cases.append(Case("RaggedTensorToTensor", shape, values, filler, tensors, row_partition_types=types))
    values, filler = random_array(rng, [4], dtype), random_array(rng, [], dtype)
    for ids in [0, 0, 3, 5], [5, 1, 1, 0]:
        cases.append(Case("RaggedFillEmptyRows", np.int64(ids), values, np.int64(7), filler))
    check_cases(compare, cases)


@pytest.mark.parametrize("dtype", ["int32", "int64", "float32", "float64"])
def test_range(compare, rng, dtype):
    starts, limits = (rng.uniform(-9, 9, 30).astype(dtype) for _ in range(2))
    deltas = rng.choice([-3.3, -1, 1.1, 2], 30).astype(dtype)
    check_cases(
        compare,
        [
            Case("RaggedRange", starts, limits, deltas),
            Case("RaggedRange", starts[0], limits, deltas[0], Tsplits=tf.int32),
            Case("RaggedRange", starts[0], limits[0], deltas[0]),
            Case("RaggedRange", starts[:0], limits[0], deltas[0]),
        ],
    )


@pytest.mark.parametrize(("levels", "dtype"), [(0, "float32"), (1, "string"), (3, "float32")])
def test_variants(compare, rng, levels, dtype):
    def build(values, *splits):
        whole, rows = (
            raw.RaggedTensorToVariant(rt_nested_splits=splits, rt_dense_values=values, batched_input=batched)
            for batched in (False, True)
        )
        forms = [(whole, levels), (rows, levels), (tf.stack([whole] * 2), levels + 1), (rows[:0], levels)]
        forms.append((tf.stack([rows] * 3), levels + 1 if levels else 2))
        if dtype == "float32":
            forms += [(tf.add_n([whole, whole]), levels), (raw.ZerosLike(x=whole), levels)]
        return [
            raw.RaggedTensorFromVariant(
                encoded_ragged=encoded, input_ragged_rank=-1, output_ragged_rank=rank, Tvalues=dtype
            )
            for encoded, rank in forms
        ]

    splits, values = ragged(rng, levels, (2,), dtype)
    compare(build, values, *splits)


def test_gradient_through_a_loop_over_rows(compare, rng):
    (splits,), values = ragged(rng, 1, (2,))

    def build(values):
        rows = tf.RaggedTensor.from_row_splits(tf.ensure_shape(values, [None, 2]), splits)
        mapped = tf.function(lambda x: tf.map_fn(lambda row: row * tf.reduce_sum(row), x))(rows)
        return mapped.flat_values, tf.gradients(mapped.flat_values, values)

    compare(build, values)


def test_bad_input(compare):
    values, good, zero = np.float32([1, 2, 3]), np.int64([0, 1, 3]), np.float32(0)
    bad_splits = [np.int64(splits) for splits in ([], [0, 2, 1, 3], [0, 4], [-1, 3])]
    by_ids = {"row_partition_types": ["FIRST_DIM_SIZE", "VALUE_ROWIDS"]}
    check_failures(
        compare,
        [
            *(Case("RaggedTensorToSparse", (splits,), values) for splits in bad_splits),
            *(Case("RaggedGather", (splits,), values, int32(0), OUTPUT_RAGGED_RANK=1) for splits in bad_splits),
            *(Case("RaggedTensorToVariant", (splits,), values, batched_input=True) for splits in bad_splits),
            Case("RaggedGather", (good,), values, int32(2), OUTPUT_RAGGED_RANK=1),
            Case("RaggedTensorToTensor", -1, values, zero, (np.int64(2), good), **by_ids),
            Case("RaggedTensorToTensor", int32(2), values, zero, (good,), row_partition_types=["ROW_SPLITS"]),
            Case("RaggedTensorToTensor", -1, values, values, (good,), row_partition_types=["ROW_SPLITS"]),
            Case("RaggedRange", 0, 5, 0),
            Case("RaggedRange", int32(0, 1), int32(5), 1),
            Case("RaggedRange", zero, np.float32(1e30), np.float32(1)),
            Case("RaggedRange", int32(0, 0), 2**31 - 1, 1, Tsplits=tf.int32),
            Case("RaggedFillEmptyRows", good, values, np.int64(3), zero),
        ],
    )
