"""Ops that find, gather and scatter by index."""

import numpy as np
import tensorflow.compat.v1 as tf
from harness import random_array
from op_cases import Case, check_cases, check_failures, int32, random_shape

TYPES = ["bool", "float16", "float32", "int64", "complex128", "string"]
X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def random_coordinates(rng, shape, depth):
    return rng.integers(shape[:depth], size=[*random_shape(rng, 1, 2), depth])


def test_gathers(compare, rng):
    cases = []
    for dtype in TYPES * 3:
        shape = rng.integers(1, 5, rng.integers(1, 5))
        x, axis = random_array(rng, shape, dtype), int(rng.integers(len(shape)))
        batch_dims, extra = int(rng.integers(axis + 1)), random_shape(rng, 0, 2)
        indices = rng.integers(shape[axis], size=[*shape[:batch_dims], *extra])
        batched = rng.integers(shape[batch_dims], size=[*shape[:batch_dims], *extra])
        coordinates = random_coordinates(rng, shape, rng.integers(len(shape) + 1))
        cases += [
            Case("Gather", x, rng.integers(shape[0], size=extra).astype(np.int32)),
            Case("GatherV2", x, indices, axis - len(shape), batch_dims=batch_dims),
            Case("ResourceGather", x, batched, dtype=dtype, batch_dims=batch_dims),
            Case("GatherNd", x, coordinates),
            Case("ResourceGatherNd", x, coordinates, dtype=dtype),
        ]
    table = random_array(rng, [3, 1000, 33], "float32")
    cases += [
        Case("GatherV2", table, rng.integers(1000, size=[3, 2001]), 1, batch_dims=1),
        Case("GatherV2", table, rng.integers(33, size=50).astype(np.int16), 2),
        Case("GatherNd", X, int32([1, 3], [1, 1]), bad_indices_policy="IGNORE"),
    ]
    check_cases(compare, cases)


def test_gather_from_a_ref_variable(compare):
    def build(x, indices):
        table = tf.Variable(x, validate_shape=False, use_resource=False)._ref()
        return tf.raw_ops.GatherV2(params=table, indices=indices, axis=1), tf.raw_ops.GatherNd(
            params=table, indices=indices
        )

    compare(build, X, int32([1, 0], [1, 1]))


def test_scatters(compare, rng):
    cases = []
    for dtype in ["bool", "float32", "int32", "float64", "uint8", "string"] * 2:
        shape = rng.integers(1, 5, rng.integers(1, 4))
        depth = rng.integers(1, len(shape) + 1)
        x, coordinates = random_array(rng, shape, dtype), random_coordinates(rng, shape, depth)
        updates = random_array(rng, [*coordinates.shape[:-1], *shape[depth:]], dtype)
        kinds = ["Update"] if dtype in ("bool", "string") else ["Update", "Add", "Sub", "Min", "Max"]
        cases += [Case(f"TensorScatter{kind}", x, coordinates, updates) for kind in kinds]
        cases.append(Case("ScatterNd", coordinates, updates, shape))
        if dtype != "string":
            cases.append(Case("ScatterNdNonAliasingAdd", x, coordinates, updates))
        marked = np.argwhere(rng.random(shape) < 0.5)
        for values in ([], [len(marked)]):
            cases.append(
                Case("SparseToDense", marked, shape, random_array(rng, values, dtype), random_array(rng, [], dtype))
            )
    cases.append(Case("ScatterNd", int32([1], [0], [1], [1]), np.array([b"a", b"b", b"", b"cd"], object), int32(3)))
    cases.append(Case("TensorScatterAdd", X, int32([2], [1]), X, bad_indices_policy="IGNORE"))
    check_cases(compare, cases)


def test_where(compare, rng):
    cases = [Case("Where", np.float32([0, -0.0, np.nan, 1])), Case("Where", rng.random([70, 3, 501]) < 0.3)]
    for dtype in ["bool", "int8", "float32", "int32", "complex128"] * 3:
        x = random_array(rng, random_shape(rng, 1), dtype)
        cases.append(Case("Where", np.where(rng.random(x.shape) < 0.5, x, np.zeros_like(x))))
    check_cases(compare, cases)


def test_unique_values(compare, rng):
    cases = [Case("UniqueWithCounts", np.float32([0, np.nan, -0.0, 1, np.nan, 1]))]
    cases.append(Case("Unique", rng.integers(-5000, 5000, 20000) << 32, out_idx=tf.int64))
    for dtype in ("int8", "int32", "int64", "float16", "float64", "string"):
        pool = random_array(rng, [4], dtype)
        cases += [Case("UniqueWithCounts", rng.choice(pool, size)) for size in (0, 20)]
        cases += [
            Case("UniqueV2", pool, int32()),
            Case("ListDiff", rng.choice(pool, 20), pool[:2]),
            Case("ListDiff", pool, pool[:0]),
        ]
        cases += [
            Case("UniqueWithCountsV2", rng.choice(pool[:2], shape), int32(axis))
            for shape, axis in [([9, 2], 0), ([2, 9, 1], -2)]
        ]
    check_cases(compare, cases)


def test_partition_and_stitch(compare, rng):
    cases = []
    for dtype in TYPES * 2:
        outer, inner = random_shape(rng, 0, 2), random_shape(rng, 0, 2)
        owners = rng.integers(3, size=outer).astype(np.int32)
        cases.append(Case("DynamicPartition", random_array(rng, outer + inner, dtype), owners, num_partitions=4))
        order = rng.permutation(7).astype(np.int32)
        for op, last in [("DynamicStitch", order[3:]), ("ParallelDynamicStitch", order[5:])]:
            indices = (order[0], order[1:5].reshape(2, 2), order[:0], last)
            cases.append(Case(op, indices, tuple(random_array(rng, [*each.shape, *inner], dtype) for each in indices)))
    check_cases(compare, cases)


def test_stitch_leaves_zeros_in_gaps(compare):
    assert compare.on_flowd(lambda at, x: tf.dynamic_stitch([at], [x]), int32(3, 1), int32(7, 8)).tolist() == [
        0,
        8,
        0,
        7,
    ]


def test_bad_index_is_named(compare):
    error = compare.fails(lambda owners: tf.dynamic_partition(owners, owners, 2), int32(0, 1, 7, 0).reshape(2, 2))
    assert "partitions[1,0] = 7 " in error.message
    assert "indices[1,0] = 2 is not in [0, 2)" in compare.fails(tf.gather, X, int32([0], [2])).message
    assert "indices[1] = [0, -1] does not index" in compare.fails(tf.gather_nd, X, int32([0, 0], [0, -1])).message


def test_bad_input(compare):
    check_failures(
        compare,
        [
            Case("GatherV2", X, int32(-1), 0),
            Case("GatherV2", X, int32(0), 3),
            Case("GatherV2", X, int32([0]), 1, batch_dims=1),
            Case("GatherV2", np.float32(1), int32(0), 0),
            Case("ResourceGather", X, int32(2), dtype=tf.float32),
            Case("GatherNd", X, int32(0, 0, 0, 0)),
            Case("ScatterNd", int32([2]), X[:1], int32(2, 3, 4)),
            Case("ScatterNd", int32([0]), X, int32(2, 3, 4)),
            Case("TensorScatterUpdate", X, int32([0, 3]), X[0, :1]),
            Case("SparseToDense", int32(2, 1), int32(3), 1, 0),
            Case("SparseToDense", int32(1, 1), int32(3), 1, 0),
            Case("SparseToDense", int32(3), int32(3), 1, 0),
            Case("Unique", X),
            Case("ListDiff", X, X),
            Case("DynamicPartition", X, int32(0, 2), num_partitions=2),
            Case("DynamicPartition", X, int32(0), num_partitions=2),
            Case("DynamicStitch", (int32(0, -1),), (X,)),
            Case("DynamicStitch", (int32(0, 1), int32(2, 3)), (X, X[:, 1:])),
        ],
    )
