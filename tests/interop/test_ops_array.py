"""Ops that reshape, join, slice, reorder and pad tensors."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from harness import random_array
from op_cases import Case, check_cases, check_failures, int32, random_shape

# One of each element size, since that is all that these kernels look at.
TYPES = ["bool", "float16", "float32", "int64", "complex128", "string"]
NUMBERS = ["uint8", "bfloat16", "float32", "int64", "complex128"]
X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def samples(rng, low_rank=0, high_rank=4, types=TYPES, each=3):
    return [random_array(rng, random_shape(rng, low_rank, high_rank), dtype) for dtype in types * each]


def any_axis(rng, rank):
    return int(rng.integers(-rank, rank))


def resized(shape, axis, size):
    shape = list(shape)
    shape[axis] = size
    return shape


def test_shapes(compare, rng):
    cases = [Case("ShapeN", (X, X[0]), out_type=tf.int64), Case("EnsureShape", X, shape=[2, None, 4])]
    for x in samples(rng, each=2):
        cases += [Case(op, x) for op in ("Shape", "Size", "Rank", "Squeeze", "ZerosLike")]
        cases += [Case("Reshape", x, int32(-1, *x.shape[:0:-1])), Case("ExpandDims", x, any_axis(rng, x.ndim + 1))]
    cases += [Case("Squeeze", X[None, :1, :, :1], axis=[-1, 1]), Case("Reshape", X[:0], int32(-1, 6))]
    cases += [Case("Bitcast", X, type=dtype) for dtype in (tf.uint8, tf.int32, tf.complex128)]
    for a, b in [((2, 1, 3), (4, 1)), ((), (2, 3)), ((1, 2), (1, 2)), ((1, 2), (2,)), ((0, 1), (1, 1)), ((), ())]:
        cases += [Case(op, int32(*a), int32(*b)) for op in ("BroadcastArgs", "BroadcastGradientArgs")]
    cases += [Case("ConcatOffset", axis, (int32(2, 3, 4), int32(2, 5, 4), int32(2, 0, 4))) for axis in (1, -2)]
    check_cases(compare, cases)


def test_bitcast_of_a_misaligned_view(compare):
    compare(lambda x: tf.bitcast(x[1:], tf.int64), np.arange(9, dtype=np.uint8))


def test_fills(compare, rng):
    cases = [Case("OnesLike", x) for x in samples(rng, types=[*NUMBERS, "bool", "float16"], each=1)]
    for dtype in TYPES:
        on, off = random_array(rng, [2], dtype).reshape(2, 1)
        on, off = on.reshape(()), off.reshape(())
        cases += [Case("Fill", int32(*shape), on) for shape in (random_shape(rng), [300, 301])]
        for index_type, axis in [("int32", -1), ("int64", 0), ("uint8", 1), ("int8", 2)]:
            cases.append(Case("OneHot", random_array(rng, random_shape(rng, 2), index_type), 6, on, off, axis=axis))
    for dtype in (np.int32, np.int64, np.float32, np.float64):
        for bounds in [(0, 5, 1), (3, 3, 1), (7, -8, -4), (-1000.3, 2000, 1.1)]:
            cases.append(Case("Range", *np.array(bounds).astype(dtype)))
    cases += [Case("Range", *int32(-(2**31), 2**31 - 1, 2**30)), Case("Range", *np.float32([0, 0.3, 0.1]))]
    for dtype in (np.float32, np.float64):
        cases += [Case("LinSpace", dtype(0.1), dtype(-7.3), count) for count in (1, 2, 1000)]
    cases.append(Case("Empty", int32(2, 3), dtype=tf.float32, init=True))
    check_cases(compare, cases)


def test_joining_and_cutting(compare, rng):
    cases = [Case("Pack", (1, 2, 3))]
    for x in samples(rng, 1):
        axis, dtype = any_axis(rng, x.ndim), tf.as_dtype(x.dtype)
        pieces = tuple(random_array(rng, resized(x.shape, axis, size), dtype) for size in (2, 0, 1, 3))
        whole = np.concatenate(pieces, axis)
        cases += [
            Case("ConcatV2", pieces, axis),
            Case("Concat", axis, pieces),
            Case("Pack", (x, random_array(rng, x.shape, dtype)), axis=any_axis(rng, x.ndim + 1)),
            Case("Unpack", whole, num=6, axis=axis),
            Case("Split", axis, whole, num_split=3),
            Case("SplitV", whole, int32(1, -1, 0, 2), axis, num_split=4),
        ]
    check_cases(compare, cases)


def random_subscript(rng, shape):
    """The inputs and masks of a strided slice, and the shape of what it selects."""
    entries = []
    for size in shape:
        bounds = [None if rng.random() < 0.4 else int(rng.integers(-6, 7)) for _ in range(2)]
        single = size and rng.random() < 0.25
        entries.append(any_axis(rng, size) if single else slice(*bounds, int(rng.choice([1, 1, 2, -1, -3]))))
    first, last = sorted(rng.integers(len(shape) + 1, size=2))
    entries = [*entries[:first], ..., *entries[last:]] if rng.random() < 0.5 else entries[:last]
    entries.insert(rng.integers(len(entries) + 1), None)
    ranges = [
        entry if isinstance(entry, slice) else slice(entry if type(entry) is int else 0, 0, 1) for entry in entries
    ]
    inputs = [int32(*(getattr(each, part) or 0 for each in ranges)) for part in ("start", "stop", "step")]
    flags = {
        "begin_mask": [each.start is None for each in ranges],
        "end_mask": [each.stop is None for each in ranges],
        "ellipsis_mask": [entry is ... for entry in entries],
        "new_axis_mask": [entry is None for entry in entries],
        "shrink_axis_mask": [type(entry) is int for entry in entries],
    }
    masks = {name: sum(bit << i for i, bit in enumerate(bits)) for name, bits in flags.items()}
    return inputs, masks, np.empty(shape)[tuple(entries)].shape


def test_slices(compare, rng):
    cases = []
    for x in samples(rng, 1, each=6):
        begin = [rng.integers(size + 1) // 2 for size in x.shape]
        size = [rng.integers(-1, size - start + 1) for size, start in zip(x.shape, begin, strict=True)]
        inputs, masks, selected = random_subscript(rng, x.shape)
        value = random_array(rng, selected, tf.as_dtype(x.dtype))
        writer = str(rng.choice(["TensorStridedSliceUpdate", "StridedSliceAssign", "ResourceStridedSliceAssign"]))
        cases += [
            Case("Slice", x, int32(*begin), int32(*size)),
            Case("StridedSlice", x, *inputs, **masks),
            Case("StridedSliceGrad", int32(*x.shape), *inputs, value, **masks),
            Case(writer, x, *inputs, value, **masks),
        ]
    cases.append(Case("TensorStridedSliceUpdate", X, int32(0), int32(2), int32(1), X[0, 0]))
    check_cases(compare, cases)


def test_reordering(compare, rng):
    cases = [Case("InvertPermutation", rng.permutation(size)) for size in (0, 1, 9)]
    for x in samples(rng, 0, 5):
        chosen = rng.random(x.ndim) < 0.5
        cases += [
            Case("Transpose", x, rng.permutation(x.ndim)),
            Case("ConjugateTranspose", x, rng.permutation(x.ndim)),
            Case("Reverse", x, chosen),
            Case("ReverseV2", x, np.flatnonzero(chosen) - x.ndim),
            Case("Tile", x, rng.integers(1, 4, x.ndim)),
        ]
    for x in samples(rng, 2, 3, each=2):
        batch, sequence = (int(axis) for axis in rng.permutation(x.ndim)[:2])
        lengths = rng.integers(x.shape[sequence] + 1, size=x.shape[batch])
        cases += [
            Case("ReverseSequence", x, lengths, batch_dim=batch, seq_dim=sequence),
            Case("BroadcastTo", x, int32(2, *(20 if size == 1 else size for size in x.shape))),
        ]
    check_cases(compare, cases)


def test_padding(compare, rng):
    cases = []
    for x in samples(rng):
        margins = rng.integers(3, size=(x.ndim, 2))
        cases += [Case("Pad", x, margins), Case("PadV2", x, margins, random_array(rng, [], tf.as_dtype(x.dtype)))]
    for dtype in ("int32", "float64", "uint8") * 2:
        for mode, skipped in [("REFLECT", 1), ("SYMMETRIC", 0)]:
            shape = rng.integers(1, 5, rng.integers(1, 4))
            margins = rng.integers(shape + 1 - skipped, size=(2, len(shape))).T
            gradient = random_array(rng, shape + margins.sum(1), "int32").astype(dtype)
            cases += [
                Case("MirrorPad", random_array(rng, shape, dtype), margins, mode=mode),
                Case("MirrorPadGrad", gradient, margins, mode=mode),
            ]
    check_cases(compare, cases)


def test_blocks(compare, rng):
    cases = []
    for dtype in ("uint8", "float32", "int64"):
        image, batched = random_array(rng, [2, 4, 6, 3], dtype), random_array(rng, [12, 2, 3, 8], dtype)
        cases += [
            Case("SpaceToBatchND", image, int32(3, 2), int32([1, 1], [0, 2])),
            Case("SpaceToBatchND", image, int32(2), int32([0, 0])),
            Case("BatchToSpaceND", batched, int32(3, 2), int32([1, 2], [0, 1])),
            Case("BatchToSpaceND", batched, int32(1, 2, 3), np.zeros([3, 2], np.int64)),
            Case("SpaceToBatch", image, int32([1, 1], [0, 0]), block_size=2),
            Case("BatchToSpace", batched, int32([1, 0], [0, 6]), block_size=2),
            Case("SpaceToDepth", image, block_size=2),
            Case("DepthToSpace", batched, block_size=2),
        ]
    check_cases(compare, cases)


def test_depth_with_channels_first(compare, rng):
    """TensorFlow has this layout on GPUs only, so the other one is the reference."""

    def build(x):
        first = tf.transpose(x, [0, 3, 1, 2])
        return [
            (tf.transpose(op(first, 2, data_format="NCHW"), [0, 2, 3, 1]), op(x, 2))
            for op in (tf.space_to_depth, tf.depth_to_space)
        ]

    for actual, expected in compare.on_flowd(build, random_array(rng, [2, 4, 6, 8], "float32")):
        np.testing.assert_array_equal(actual, expected)


def test_diagonals(compare, rng):
    cases = [Case("Diag", X[0]), Case("DiagPart", X[:, :2, :2].repeat(2).reshape(2, 2, 2, 2))]
    for x in samples(rng, 2, types=TYPES[:-1], each=2):
        cases += [
            Case("MatrixDiag", x),
            Case("MatrixDiagPart", x),
            Case("MatrixSetDiag", x, x[..., ::-1].diagonal(0, -2, -1)),
        ]
        cases.append(Case("MatrixBandPart", x, *(np.int64(rng.integers(-1, size + 1)) for size in x.shape[-2:])))
    for align in ("LEFT_LEFT", "LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT", None) * 4:
        rows, columns = (int(size) for size in rng.integers(1, 6, 2))
        low, high = band = int32(*sorted(rng.integers(1 - rows, columns, 2)))
        longest = min(rows + min(high, 0), columns - max(low, 0))
        x = random_array(rng, [2, rows, columns], "float32")
        lines = random_array(rng, [2, high - low + 1, longest] if low < high else [2, longest], "float32")
        version, attributes = ("V3", {"align": align}) if align else ("V2", {})
        cases += [
            Case(f"MatrixDiagPart{version}", x, band, np.float32(9), **attributes),
            Case(f"MatrixSetDiag{version}", x, lines, band, **attributes),
            Case(f"MatrixDiag{version}", lines, band, rows, columns, np.float32(9), **attributes),
            Case(f"MatrixDiag{version}", lines, band, -1, -1, np.float32(9), **attributes),
        ]
    check_cases(compare, cases)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_copies_of_many_tiles(compare, rng, dtype):
    x = random_array(rng, [3, 67, 130, 5], dtype)
    cases = [Case("Transpose", x, int32(*order)) for order in [(0, 3, 1, 2), (3, 2, 1, 0), (0, 2, 1, 3), (1, 2, 3, 0)]]
    cases += [Case("ConcatV2", (x, x), axis) for axis in range(4)]
    cases += [Case("ReverseV2", x, int32(axis)) for axis in range(4)]
    cases += [
        Case("Transpose", x.reshape(15, -1), int32(1, 0)),
        Case("Transpose", x.reshape(-1, 15), int32(1, 0)),
        Case("Tile", x[..., :1], int32(2, 1, 1, 17)),
        Case("Pad", x, int32([0, 1], [2, 2], [1, 0], [0, 0])),
        Case("MatrixBandPart", x, np.int64(3), np.int64(1)),
    ]
    check_cases(compare, cases)


def test_assert(compare):
    def build(condition, *data):
        with tf.control_dependencies([tf.raw_ops.Assert(condition=condition, data=data)]):
            return tf.identity(condition)

    data = [np.array(b"too small:", object), np.arange(5), np.float32(1.5)]
    compare(build, True, *data)
    assert "assertion failed: [too small:] [0 1 2...] [1.5]" in compare.fails(build, False, *data).message


def test_bad_input(compare):
    one = np.float32(1)
    subscript = [int32(2), int32(3), int32(1)]
    check_failures(
        compare,
        [
            Case("Reshape", X, int32(5, -1)),
            Case("Reshape", X, int32(-1, -1)),
            Case("Reshape", X, int32(-2, 12)),
            Case("Reshape", X, np.array([2**62, 2**62])),
            Case("ExpandDims", X, 4),
            Case("Squeeze", X, axis=[1]),
            Case("Bitcast", X, type=tf.float64),
            Case("EnsureShape", X, shape=[2, None]),
            Case("BroadcastGradientArgs", int32(2, 3), int32(2)),
            Case("ConcatOffset", 0, (int32(2, 3), int32(2, 4))),
            Case("Fill", int32(2, -1), one),
            Case("Fill", int32(2), X),
            Case("Range", 0, 5, 0),
            Case("Range", 5, 0, 1),
            Case("Range", one, np.float32("inf"), one),
            Case("LinSpace", one, one, 0),
            Case("OneHot", int32(1), -1, one, one),
            Case("ConcatV2", (X, X[:1]), 1),
            Case("ConcatV2", (one, one), 0),
            Case("Pack", (X, X[0])),
            Case("Unpack", X, num=3),
            Case("Split", 1, X, num_split=2),
            Case("SplitV", X, int32(1, 1), 1, num_split=2),
            Case("SplitV", X, int32(-1, -1), 1, num_split=2),
            Case("Slice", X, int32(0, 2, 0), int32(1, 2, 1)),
            Case("StridedSlice", X, *subscript, shrink_axis_mask=1),
            Case("StridedSlice", X, int32(0), int32(1), int32(0)),
            Case("StridedSlice", one, *subscript),
            Case("StridedSliceGrad", int32(5), *subscript, X),
            Case("TensorStridedSliceUpdate", X, int32(0), int32(1), int32(1), X[0, :2]),
            Case("Transpose", X, int32(0, 1, 1)),
            Case("InvertPermutation", int32(0, 0)),
            Case("InvertPermutation", int32(0, 2)),
            Case("ReverseV2", X, int32(0, -3)),
            Case("ReverseSequence", X, int32(1, 4), seq_dim=1),
            Case("Tile", X, int32(1, -1, 1)),
            Case("BroadcastTo", X, int32(2, 3, 5)),
            Case("Pad", X[0], int32([0, -1], [0, 0])),
            Case("MirrorPad", X[0], int32([0, 3], [0, 0]), mode="REFLECT"),
            Case("SpaceToBatchND", X, int32(2), int32([0, 0])),
            Case("SpaceToBatchND", X, int32(0), int32([0, 0])),
            Case("BatchToSpaceND", X, int32(2), int32([4, 4])),
            Case("DepthToSpace", X[None], block_size=3),
            Case("MatrixDiagPartV3", X, int32(0, 4), one),
            Case("MatrixDiagV3", X, int32(0, 1), -1, -1, one),
            Case("MatrixSetDiag", X, X[0]),
            Case("MatrixBandPart", X, np.int64(4), np.int64(0)),
        ],
    )


def test_extreme_sizes(compare):
    huge = np.array([2**62, 0])

    def shape_of_padded(sizes):
        empty = tf.transpose(tf.fill(sizes, 1.0))
        return tf.shape(tf.pad(tf.concat([empty, empty], 0), [[0, 0], [1, 1]])[:, ::-2], out_type=tf.int64)

    assert compare.on_flowd(shape_of_padded, huge).tolist() == [0, 2**61 + 1]
    for case in [
        Case("Tile", X, np.array([2**62, 1, 1])),
        Case("Pad", X[0, 0], np.array([[2**63 - 1, 2**63 - 1]])),
        Case("BroadcastTo", np.float32(1), np.array([2**40, 2**40])),
        Case("Fill", np.ones(17, np.int32), 1),
        Case("BatchToSpaceND", X, np.array([2**32, 2**32]), np.zeros([2, 2], np.int32)),
    ]:
        with pytest.raises(tf.errors.InvalidArgumentError):
            compare.on_flowd(case, *case.arrays)
    with pytest.raises(tf.errors.ResourceExhaustedError):
        compare.on_flowd(lambda sizes: tf.fill(sizes, 1.0), np.array([2**50]))


def test_rolls_and_row_updates(compare, rng):
    cases = [Case("UnravelIndex", np.int64([0, 7, 59, 31]), np.int64([3, 4, 5])), Case("UnravelIndex", 5, int32(2, 3))]
    for x in samples(rng, 1, types=[tf.float32, tf.int8, tf.string]):
        axes = rng.integers(-x.ndim, x.ndim, 3)
        cases += [Case("Roll", x, rng.integers(-9, 9, 3), axes), Case("Roll", x, 1, 0)]
    for op in tf.raw_ops.InplaceUpdate, tf.raw_ops.InplaceAdd, tf.raw_ops.InplaceSub:  # Stock would change a feed.
        compare(lambda x, op=op: op(x=x * 2, i=[-1, 6, 0], v=x[1:]), rng.integers(9, size=(4, 3)))
    check_cases(compare, cases)
    compare(lambda x: tf.parallel_stack([tf.reshape(x + i, [2, 2]) for i in range(3)]), rng.random(4))
    check_failures(
        compare,
        [
            Case("Roll", int32(1, 2), 1, 1),
            Case("Roll", int32(1, 2), int32(1, 1), int32(0)),
            Case("UnravelIndex", 6, int32(2, 3)),
            Case("UnravelIndex", 0, int32(2, 0)),
            Case("UnravelIndex", 0, int32(1 << 20, 1 << 20)),
            Case("InplaceAdd", int32(1, 2), int32(0), int32(1, 2)),
            Case("ConcatOffset", 0, (int32(1, 2), int32(1))),
        ],
    )
