"""Rows for moving elements, elementwise maths, reductions, lists and queues."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf
from tensorflow.python.framework import dtypes
from tensorflow.python.ops import list_ops

from bench.op_row import Rng, Row, floats

raw = tf.raw_ops
HEIGHT, WIDTH = 2000, 1000
SIZE = HEIGHT * WIDTH
TOLERANCES = {"float16": 2e-2, "bfloat16": 1e-1}


def row(title: str, build: Callable[..., Any], *inputs: Callable[[Rng], Any], dtype: tf.DType = tf.float32) -> Row:
    """Inputs of float32 are converted to `dtype`."""

    def arrays(rng: Rng) -> list[np.ndarray]:
        made = [np.asarray(make(rng)) for make in inputs]
        scale = 1000 if dtype.is_integer else 1
        return [(scale * x).astype(dtype.as_numpy_dtype) if x.dtype == np.float32 else x for x in made]

    return Row(
        title if dtype == tf.float32 else f"{title}, {dtype.name}", build, arrays, TOLERANCES.get(dtype.name, 2e-3)
    )


def normal(*shape: int) -> Callable[[Rng], np.ndarray]:
    return lambda rng: floats(rng, *shape)


def uniform(low: float, high: float, size: int = SIZE) -> Callable[[Rng], np.ndarray]:
    return lambda rng: rng.uniform(low, high, size).astype(np.float32)


def below(limit: int, *shape: int) -> Callable[[Rng], np.ndarray]:
    return lambda rng: rng.integers(limit, size=shape, dtype=np.int32)


def ascending(make: Callable[[Rng], np.ndarray]) -> Callable[[Rng], np.ndarray]:
    return lambda rng: np.sort(make(rng))


def flags(rng: Rng) -> np.ndarray:
    return rng.random((HEIGHT, WIDTH)) < 0.5


def formulas(names: str, *inputs: Callable[[Rng], Any], dtype: tf.DType = tf.float32) -> list[Row]:
    def one(name: str) -> Row:
        def build(*operands: tf.Variable) -> object:
            return tf.get_default_graph().create_op(name, list(map(tf.convert_to_tensor, operands))).outputs

        return row(name, build, *inputs, dtype=dtype)

    return [one(name) for name in names.split()]


def through(queue: tf.QueueBase, *components: tf.Variable) -> object:
    with tf.control_dependencies([queue.enqueue_many(components)]):
        return queue.dequeue_many(components[0].shape[0])


def map_rows(x: tf.Variable) -> tf.Tensor:
    return tf.map_fn(lambda each: each * 2, x.read_value())


def as_list(x: tf.Variable) -> tf.Tensor:
    return list_ops.tensor_list_from_tensor(x, x.shape[1:])


matrix, images, narrow, wide = normal(HEIGHT, WIDTH), normal(16, 64, 64, 32), normal(SIZE // 4, 4), normal(50_000, 40)
positive, unit, fewer = uniform(0.1, 9), uniform(0.01, 0.99), uniform(0.1, 9, SIZE // 8)

MOVING = [
    row("Transpose", tf.transpose, matrix),
    row("Transpose", tf.transpose, matrix, dtype=tf.uint8),
    row("Transpose to channels first", lambda x: tf.transpose(x, [0, 3, 1, 2]), images),
    row("Concat of rows", lambda x: tf.concat([x, x, x], 0), matrix),
    row("Concat of narrow columns", lambda x, y: tf.concat([x, y], 1), narrow, narrow),
    row("Pack along the last axis", lambda x, y: tf.stack([x, y], -1), matrix, matrix),
    row("Split of columns", lambda x: tf.split(x, 4, 1), matrix),
    row("Unpack of narrow columns", lambda x: [tf.abs(column) for column in tf.unstack(x, axis=1)], narrow),
    row("StridedSlice", lambda x: x[::2, 1::3], matrix),
    row(
        "StridedSliceGrad",
        lambda x: raw.StridedSliceGrad(shape=[2 * SIZE], begin=[0], end=[2 * SIZE], strides=[2], dy=x),
        positive,
    ),
    row("Reverse", lambda x: tf.reverse(x, [1]), matrix),
    row("ReverseSequence", lambda x, n: tf.reverse_sequence(x, n, 1), images, below(64, 16)),
    row("Roll", lambda x: tf.roll(x, [3, 5], [1, 2]), images),
    row("Tile", lambda x: tf.tile(x, [1, 3]), narrow),
    row("BroadcastTo", lambda x: tf.broadcast_to(x, [HEIGHT, WIDTH]), normal(HEIGHT, 1)),
    row("Pad", lambda x: tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), images),
    row("MirrorPad", lambda x: tf.pad(x, [[0, 0], [2, 2], [2, 2], [0, 0]], "REFLECT"), images),
    row("SpaceToBatchND", lambda x: tf.space_to_batch_nd(x, [2, 2], [[0, 0], [0, 0]]), images),
    row("DepthToSpace", lambda x: tf.depth_to_space(x, 2), images),
    row("MatrixBandPart", lambda x: tf.linalg.band_part(x, -1, 0), images),
    row("MatrixDiag", tf.linalg.diag, normal(100, 140)),
    row("Fill", lambda x: tf.fill([SIZE], x), normal()),
    row("Range", lambda n: tf.range(n), lambda _: np.int32(SIZE)),
    row("Range, int64", lambda n: tf.range(n), lambda _: np.int64(SIZE)),
    row("Range, float", lambda n: tf.range(n), lambda _: np.float32(SIZE)),
    row("OneHot", lambda i: tf.one_hot(i, 100), below(100, 20_000)),
    row("Gather of rows", tf.gather, wide, below(50_000, 50_000)),
    row("Gather of scalars", tf.gather, positive, below(SIZE, SIZE // 4)),
    row("Gather of columns", lambda x, i: tf.gather(x * 1, i, axis=1), matrix, below(WIDTH, 500)),
    row("GatherNd", tf.gather_nd, matrix, below(WIDTH, SIZE // 4, 2)),
    row("ScatterNd of scalars", lambda i, x: tf.scatter_nd(i, x, [WIDTH] * 2), below(WIDTH, SIZE // 8, 2), fewer),
    row("TensorScatterAdd of rows", tf.tensor_scatter_nd_add, wide, below(50_000, 50_000, 1), wide),
    row("DynamicPartition", lambda x, i: tf.dynamic_partition(x, i, 4), wide, below(4, 50_000)),
    row("DynamicStitch", lambda i, x: tf.dynamic_stitch([i], [x]), lambda rng: np.int32(rng.permutation(50_000)), wide),
    row("Where", tf.where, flags),
    row("Select", tf.where, flags, matrix, matrix),
    row("Unique", tf.unique, below(100_000, SIZE // 4)),
    row("ListDiff", lambda x, y: raw.ListDiff(x=x, y=y), below(SIZE, 200_000), below(SIZE, 200_000)),
    row("InvertPermutation", tf.invert_permutation, lambda rng: np.int32(rng.permutation(SIZE // 4))),
    row("UnravelIndex", lambda i: tf.unravel_index(i, [200, 100, 100]), below(SIZE, SIZE // 4)),
]

MATHS = [
    *formulas("Abs Sign Round Floor Square Reciprocal Sqrt Rsqrt Exp Expm1 Log Log1p Sin Cos Tan Atan", positive),
    *formulas("Sinh Cosh Tanh Asinh Sigmoid Erf Erfc Softplus Elu IsFinite", positive),
    row("Rsqrt, in cache", lambda x: tf.rsqrt(tf.rsqrt(tf.rsqrt(tf.rsqrt(x)))), uniform(0.1, 9, SIZE // 16)),
    *formulas("Asin Acos Atanh Erfinv Ndtri", unit),
    *formulas("Lgamma Digamma BesselI0e BesselI1 BesselJ0 BesselY1 BesselK0 BesselK1e", fewer),
    *formulas("Dawsn Expint FresnelCos Spence", fewer),
    *formulas("AddV2 RealDiv FloorDiv FloorMod Pow Maximum Less Atan2 Xlogy DivNoNan RsqrtGrad", positive, positive),
    *formulas("Igamma IgammaGradA RandomGammaGrad", fewer, fewer),
    *formulas("Zeta", uniform(1.5, 9, SIZE // 8), fewer),
    *formulas("Betainc", fewer, fewer, uniform(0, 1, SIZE // 8)),
    *formulas("Sqrt Rsqrt Exp Log Tanh Erf", positive, dtype=tf.float64),
    *formulas("Erfinv", unit, dtype=tf.float64),
    *formulas("Lgamma Digamma BesselI0e", fewer, dtype=tf.float64),
    *formulas("Exp Sigmoid", positive, dtype=tf.float16),
    *formulas("Mul", positive, positive, dtype=tf.float16),
    *formulas("Mul", positive, positive, dtype=tf.bfloat16),
    *formulas("Mul RealDiv", positive, positive, dtype=tf.complex64),
    *formulas("Exp", fewer, dtype=tf.complex64),
    *formulas("AddV2", positive, positive, dtype=tf.uint8),
    *formulas("FloorDiv FloorMod", positive, positive, dtype=tf.int32),
    *formulas("Mul FloorMod Equal", positive, positive, dtype=tf.int64),
    row("ComplexAbs", tf.abs, positive, dtype=tf.complex64),
    row("Mul by a row", tf.multiply, narrow, normal(4)),
    row("Mul by a column", tf.multiply, wide, normal(50_000, 1)),
    row("AddN of 4", lambda *terms: tf.add_n(terms), *[matrix] * 4),
    row("Cast to half", lambda x: tf.cast(x, tf.float16), matrix),
    row("Cast to float", lambda x: tf.cast(x, tf.float32), positive, dtype=tf.uint8),
    row("Cast to float8", lambda x: tf.cast(tf.cast(x, dtypes.float8_e4m3fn), tf.float32), matrix),
    row("CheckNumerics", lambda x: tf.check_numerics(x, "x"), matrix),
    row("Cross", tf.cross, *[normal(SIZE // 4, 3)] * 2),
    row("Qr 1024x256", tf.linalg.qr, normal(1024, 256)),
]

REDUCTIONS = [
    row("Sum of all", tf.reduce_sum, unit),
    row("Sum of rows", lambda x: tf.reduce_sum(x, 1), matrix),
    row("Sum of narrow rows", lambda x: tf.reduce_sum(x, 1), narrow),
    row("Sum of columns", lambda x: tf.reduce_sum(x, 0), matrix),
    row("Sum of rows", lambda x: tf.reduce_sum(x, 1), matrix, dtype=tf.int64),
    row("Mean of images", lambda x: tf.reduce_mean(x, [1, 2]), images),
    row("Max of rows", lambda x: tf.reduce_max(x, 1), matrix),
    row("Any of all", tf.reduce_any, flags),
    row("ArgMax of rows", lambda x: tf.argmax(x, 1), matrix),
    row("ArgMax of columns", lambda x: tf.argmax(x, 0), matrix),
    row("Cumsum of rows", lambda x: tf.cumsum(x, 1), matrix),
    row("Cumsum of columns", tf.cumsum, matrix),
    row("TopK 10", lambda x: tf.nn.top_k(x, 10), matrix),
    row("TopK as a sort", lambda x: tf.sort(x), normal(200_000)),
    row("NthElement", lambda x: raw.NthElement(input=x, n=500), normal(200, WIDTH)),
    row("InTopK", lambda x, i: tf.nn.in_top_k(x, i, 5), matrix, below(WIDTH, HEIGHT)),
    row("UpperBound", lambda x, y: tf.searchsorted(x, y, "right"), ascending(normal(4, 50_000)), normal(4, 50_000)),
    row("Bincount", lambda i: raw.Bincount(arr=i, size=WIDTH, weights=tf.zeros([0])), below(WIDTH, SIZE)),
    row("HistogramFixedWidth", lambda x: tf.histogram_fixed_width(x, [-3.0, 3.0]), matrix),
    row("SegmentSum", tf.segment_sum, wide, ascending(below(5000, 50_000))),
    row("UnsortedSegmentSum", lambda x, i: tf.unsorted_segment_sum(x, i, 5000), wide, below(5000, 50_000)),
    row("UnsortedSegmentMax of scalars", lambda x, i: tf.unsorted_segment_max(x, i, 5000), positive, below(5000, SIZE)),
    row("SparseSegmentMean", tf.sparse.segment_mean, wide, below(50_000, 50_000), ascending(below(5000, 50_000))),
]

COLLECTIONS = [
    row("TensorListFromTensor and Stack", lambda x: list_ops.tensor_list_stack(as_list(x), tf.float32), matrix),
    row(
        "TensorListGather",
        lambda x, i: list_ops.tensor_list_gather(as_list(x), i, tf.float32),
        wide,
        below(50_000, 50_000),
    ),
    row("TensorArray in map_fn", map_rows, matrix),
    row("FIFOQueue", lambda x: through(tf.FIFOQueue(-1, tf.float32, [[WIDTH]]), x), matrix),
    row("PaddingFIFOQueue", lambda x: through(tf.PaddingFIFOQueue(-1, tf.float32, [[None]]), x), matrix),
    row("RandomShuffleQueue", lambda x: through(tf.RandomShuffleQueue(-1, 0, tf.float32, [[40]], seed=1), x), wide),
    row(
        "PriorityQueue",
        lambda keys, x: through(tf.PriorityQueue(-1, [tf.float32], [[40]]), keys, x),
        lambda rng: rng.permutation(50_000),
        wide,
    ),
]

ROWS = [*MOVING, *MATHS, *REDUCTIONS, *COLLECTIONS]
