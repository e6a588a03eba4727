"""Sparse tensors and sets, against TensorFlow's kernels."""

import itertools

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from harness import random_array
from op_cases import Case, check_cases, check_failures, int32

raw = tf.raw_ops


def int64(*values):
    return np.array(values, np.int64)


def sparse(rng, shape, dtype="float32", density=0.4, shuffled=False):
    indices = np.argwhere(rng.random(shape) < density)
    indices = rng.permutation(indices) if shuffled else indices
    return [indices, random_array(rng, [len(indices)], dtype), int64(*shape)]


@pytest.mark.parametrize("dtype", ["float32", "string", "int8", "complex128"])
def test_layout(compare, rng, dtype):
    cases = []
    for shape, density in [((5, 7), 0.4), ((4, 3, 6), 0.3), ((9,), 0.5), ((3, 4), 0), ((60, 70), 0.5)]:
        mixed, ordered = sparse(rng, shape, dtype, density, True), sparse(rng, shape, dtype, density)
        start, size = rng.integers(0, 3, len(shape)), rng.integers(0, 8, len(shape))
        filler = random_array(rng, [], dtype)
        cases += [Case("SparseReorder", *mixed), Case("SparseReorder", *ordered)]
        cases += [
            Case("SparseReshape", mixed[0], mixed[2], int64(*to)) for to in [(-1,), shape[::-1], (1, -1, shape[0])]
        ]
        cases += [Case("SparseSlice", *mixed, start, size), Case("SparseFillEmptyRows", *mixed, filler)]
        cases.append(Case("SparseFillEmptyRows", *ordered, filler))
        for axis in 0, -1:
            cases.append(Case("SparseSplit", np.int64(axis), *mixed, num_split=3))
            cases.append(Case("SparseConcat", *zip(mixed, ordered, mixed, strict=True), concat_dim=axis))
    wide = rng.integers(-(2**62), 2**62, (3, 3))[rng.integers(3, size=(50, 3)), [0, 1, 2]]
    wide = rng.permutation(np.unique(wide, axis=0))
    cases.append(Case("SparseReorder", wide, random_array(rng, [len(wide)], dtype), int64(2**62, 2**62, 2**62)))
    check_cases(compare, cases)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int16", "complex64"])
def test_arithmetic(compare, rng, dtype):
    cases = []
    for shape in (6, 5), (3, 4, 5), (20,):
        a, b = sparse(rng, shape, dtype), sparse(rng, shape, dtype)
        cases += [Case("SparseAdd", *a, *b, np.abs(np.array(least, dtype))) for least in (0, 1)]
        cases.append(Case("SparseTensorDenseAdd", *a, random_array(rng, shape, dtype)))
        cases.append(Case("SparseTensorDenseAdd", np.int32(a[0]), a[1], np.int32(a[2]), np.ones(shape, dtype)))
        for axes, keep_dims in itertools.product([int32(0), int32(-1), int32(), int32(*range(len(shape)))], [0, 1]):
            ops = ["Sum", "SumSparse"] + ([] if dtype == "complex64" else ["Max", "MaxSparse"])
            mixed = sparse(rng, shape, dtype, shuffled=True)
            cases += [Case("SparseReduce" + op, *mixed, axes, keep_dims=bool(keep_dims)) for op in ops]
        if dtype != "complex64":
            cases += [Case("SparseSparse" + op, *a, *b) for op in ("Minimum", "Maximum")]
            for op, dense in itertools.product(["Add", "Mul", "Div"], [shape, shape[-1:], (*shape[:-1], 1), ()]):
                cases.append(Case("SparseDenseCwise" + op, *a, rng.integers(1, 5, dense).astype(dtype)))
        if dtype.startswith("float") and len(shape) > 1:
            cases += [Case("SparseSoftmax", *a), Case("SparseSoftmax", *sparse(rng, shape, dtype, shuffled=True))]
    check_cases(compare, cases, None)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int32", "complex64", "complex128"])
def test_sparse_by_dense_product(compare, rng, dtype):
    cases = []
    sizes = [(4, 5, 3), (3, 2, 0), (2, 0, 2)] + ([] if dtype == "float16" else [(150, 90, 70)])
    for (m, k, n), flip_a, flip_b in itertools.product(sizes, [False, True], [False, True]):
        indices, *rest = sparse(rng, (k, m) if flip_a else (m, k), dtype, shuffled=True)
        b = random_array(rng, (n, k) if flip_b else (k, n), dtype)
        indices = indices.astype("int32" if flip_a else "int64")
        cases.append(Case("SparseTensorDenseMatMul", indices, *rest, b, adjoint_a=flip_a, adjoint_b=flip_b))
    check_cases(compare, cases, None)


def test_gradients(compare, rng):
    a, b = sparse(rng, (9, 6), density=0.2), sparse(rng, (9, 6))

    def build(a_values, b_values, filler):
        x, y = tf.SparseTensor(a[0], a_values, a[2]), tf.SparseTensor(b[0], b_values, b[2])
        results = [
            tf.sparse.add(x, y, 0.7),
            tf.sparse.slice(y, [2, 1], [5, 4]),
            tf.sparse.fill_empty_rows(x, filler)[0],
        ]
        return tf.gradients([tf.sin(result.values) for result in results], [a_values, b_values, filler])

    compare(build, a[1], b[1], np.float32(2))


@pytest.mark.parametrize("dtype", ["float32", "string"])
@pytest.mark.parametrize("carrier", [tf.string, tf.variant])
def test_serialisation(compare, rng, dtype, carrier):
    def build(*parts):
        one, other = (raw.SerializeSparse(**named(parts[i : i + 3]), out_type=carrier) for i in (0, 3))
        rows = raw.SerializeManySparse(**named(parts[:3]), out_type=carrier)
        nested = tf.stack([tf.stack([one, other, one])] * 2)
        return [raw.DeserializeSparse(serialized_sparse=s, dtype=dtype) for s in (one, rows, nested)]

    compare(build, *sparse(rng, (6, 2, 3), dtype, 0.2), *sparse(rng, (2, 5, 1), dtype))


def named(parts):
    return dict(zip(["sparse_indices", "sparse_values", "sparse_shape"], parts, strict=True))


def test_serialised_rows_pass_between_flowd_and_tensorflow(compare, rng):
    parts = sparse(rng, (4, 5), "string")
    theirs = tf.Session().run(raw.SerializeManySparse(**named(parts)))
    ours = compare.on_flowd(lambda *t: raw.SerializeManySparse(**named(t)), *parts)
    for serialised in ours, theirs:
        result = compare(lambda s: raw.DeserializeManySparse(serialized_sparse=s, dtype=tf.string), serialised)
        assert [part.tolist() for part in result] == [part.tolist() for part in parts]


def test_tensors_map(compare, rng):
    def take(handles):
        return raw.TakeManySparseFromTensorsMap(sparse_handles=handles, dtype=tf.string, shared_name="map")

    def build(*parts):
        rows = raw.AddManySparseToTensorsMap(**named(parts[:3]), shared_name="map")
        return take(tf.concat([rows[::-1], [raw.AddSparseToTensorsMap(**named(parts[3:]), shared_name="map")]], 0))

    def take_twice(*parts):
        rows = raw.AddManySparseToTensorsMap(**named(parts), shared_name="map")
        with tf.control_dependencies(take(rows)):
            return take(rows)

    compare(build, *sparse(rng, (5, 4), "string"), *sparse(rng, (7,), "string"), steps=2)
    assert "Unable to find" in compare.fails(take_twice, *sparse(rng, (5, 4), "string")).message


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64", "string"])
def test_sets_and_edit_distance(compare, rng, dtype):
    pool = random_array(rng, [7], dtype)

    def members(shape):
        indices, values, shape = sparse(rng, shape, density=0.5)
        return [indices, rng.choice(pool, len(values)), shape]

    cases = []
    for leading in (5,), (3, 2):
        a, b = members((*leading, 4)), members((*leading, 6))
        x, y = rng.choice(pool, (*leading, 3)), rng.choice(pool, (*leading, 5))
        cases += [Case("SetSize", *a), *(Case("EditDistance", *a, *b, normalize=on) for on in (False, True))]
        for operation in "a-b", "b-a", "intersection", "union":
            for op, inputs in ("DenseToDense", [x, y]), ("DenseToSparse", [x, *b]), ("SparseToSparse", [*a, *b]):
                cases.append(Case(op + "SetOperation", *inputs, set_operation=operation))
    check_cases(compare, cases)


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_counting(compare, rng, dtype):
    cases = []
    for binary, weighted, shape in itertools.product([False, True], [False, True], [(40,), (5, 8)]):
        indices, values, dense_shape = sparse(rng, shape, density=0.7)
        values, dense = rng.integers(9, size=len(values)), np.int32(rng.integers(9, size=shape))
        weights, dense_weights = (random_array(rng, x.shape if weighted else [0], dtype) for x in (values, dense))
        splits = int64(0, 3, 3, 10, len(values))
        padded = values - (len(shape) - 1)
        cases.append(Case("SparseBincount", indices, padded, dense_shape, np.int64(7), weights, binary_output=binary))
        cases.append(Case("RaggedBincount", splits, values, np.int64(7), weights, binary_output=binary))
        for limits in {}, {"maxlength": 5}, {"minlength": 20}:
            options = {"binary_output": binary, **limits}
            cases.append(Case("DenseCountSparseOutput", dense, dense_weights, **options))
            cases.append(Case("SparseCountSparseOutput", indices, values, dense_shape, weights, **options))
            cases.append(Case("RaggedCountSparseOutput", splits, values, weights, **options))
    check_cases(compare, cases, None)


def test_bad_input(compare):
    indices, values, shape = int64([0, 1], [2, 0]), np.float32([1, 2]), int64(3, 2)
    good, outside = [indices, values, shape], [indices + 1, values, shape]
    members, none = [indices, int32(1, 2), shape], np.float32([])
    check_failures(
        compare,
        [
            Case("SparseReorder", indices, values[:1], shape),
            Case("SparseReorder", indices, values, shape[:1]),
            Case("SparseReorder", indices[0], values, shape),
            *(Case("SparseReshape", indices, shape, int64(*to)) for to in [(5,), (-1, -1), (4, -1), (0, -1), (-2, -3)]),
            Case("SparseConcat", (indices,) * 2, (values,) * 2, (shape, shape + 1), concat_dim=0),
            Case("SparseConcat", (indices,) * 2, (values,) * 2, (shape,) * 2, concat_dim=2),
            Case("SparseSplit", np.int64(2), *good, num_split=1),
            Case("SparseSplit", np.int64(1), *good, num_split=3),
            Case("SparseSplit", np.int64(0), *outside, num_split=2),
            Case("SparseSlice", *good, int64(0), int64(1, 1)),
            Case("SparseSliceGrad", values, indices, int64(1, 1), indices),
            Case("SparseAdd", *good, indices, values, shape + 1, np.float32(0)),
            Case("SparseAddGrad", values[:1], indices, indices, indices),
            Case("SparseDenseCwiseMul", *good, np.ones(3, "float32")),
            Case("SparseDenseCwiseMul", *outside, np.ones((3, 2), "float32")),
            Case("SparseTensorDenseAdd", *outside, np.ones((3, 2), "float32")),
            Case("SparseTensorDenseMatMul", *outside, np.ones((2, 2), "float32")),
            Case("SparseTensorDenseMatMul", *good, np.ones((3, 2), "float32")),
            Case("SparseReduceSum", *good, int32(2)),
            Case("SparseReduceMax", *outside, int32(1)),
            Case("SparseSoftmax", indices[:, :1], values, shape[:1]),
            Case("SparseFillEmptyRows", *outside, np.float32(0)),
            Case("SparseFillEmptyRowsGrad", int64(0, 2), values),
            Case("SerializeManySparse", indices[::-1], values, shape),
            Case("DeserializeSparse", np.array([b"a", b"b", b"c"], object), dtype=tf.float32),
            Case("DeserializeSparse", np.array([b"", b""], object), dtype=tf.float32),
            Case("SetSize", indices[::-1], *members[1:]),
            Case("DenseToSparseSetOperation", np.ones((2, 2), "int32"), *members, set_operation="union"),
            Case("SparseBincount", indices, int32(1, 1), shape, -3, none),
            Case("RaggedBincount", int64(0, 3), int32(1, 1), 3, none),
            Case("DenseCountSparseOutput", int32(1, 2, 3), values, binary_output=False),
        ],
    )
