"""Matrix products and Einsum, against TensorFlow's kernels."""

import itertools

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from harness import random_array

raw = tf.raw_ops
TYPES = ["float32", "float64", "float16", "bfloat16", "complex64", "complex128", "int32", "int64"]
FLAGS = list(itertools.product([False, True], repeat=2))


def stored(shape, transposed):
    return (*shape[:-2], shape[-1], shape[-2]) if transposed else shape


def tolerance(dtype):
    """TensorFlow rounds the partial sums of the narrow types."""
    return {"float32": 2e-4, "complex64": 2e-4, "float16": 6e-2, "bfloat16": 0.3}.get(dtype)


def in_pairs(op, cases):
    return lambda *inputs: [op(inputs[2 * i], inputs[2 * i + 1], case) for i, case in enumerate(cases)]


@pytest.mark.parametrize("dtype", TYPES)
def test_matmul(compare, rng, dtype):
    sizes = [(1, 1, 1), (2, 3, 4), (1, 40, 70), (70, 40, 1), (130, 33, 67), (19, 45, 210), (0, 3, 2), (3, 0, 2)]
    cases = list(itertools.product(sizes, FLAGS))
    inputs = []
    for (m, k, n), (ta, tb) in cases:
        inputs += [random_array(rng, stored((m, k), ta), dtype), random_array(rng, stored((k, n), tb), dtype)]
    build = in_pairs(lambda a, b, case: raw.MatMul(a=a, b=b, transpose_a=case[1][0], transpose_b=case[1][1]), cases)
    compare(build, *inputs, tolerance=tolerance(dtype))


def test_matmul_with_rows_a_power_of_two_apart(compare, rng):
    sizes = [(17, 131, 256), (512, 300, 19), (512, 257, 768), (256, 1, 256), (3, 4000, 5)]
    cases = list(itertools.product(sizes, FLAGS))
    inputs = []
    for (m, k, n), (ta, tb) in cases:
        inputs += [random_array(rng, stored(shape, flag), "float32") for shape, flag in (((m, k), ta), ((k, n), tb))]
    build = in_pairs(lambda a, b, case: raw.MatMul(a=a, b=b, transpose_a=case[1][0], transpose_b=case[1][1]), cases)
    compare(build, *inputs, tolerance=tolerance("float32"))


def test_matmul_at_the_edges_of_tiles_and_blocks(compare, rng):
    """Small whole numbers, whose sums are exact in any order."""
    sizes = [(m, rng.integers(1, 14), rng.integers(12, 50)) for m in range(4, 21)]
    sizes += [(331, 645, 21), (9, 321, 400), (530, 330, 40), (700, 3, 401), (33, 2100, 50)]
    cases = list(itertools.product(sizes, FLAGS))
    inputs = []
    for (m, k, n), (ta, tb) in cases:
        inputs += [rng.integers(-3, 4, shape).astype("f") for shape in (stored((m, k), ta), stored((k, n), tb))]
    build = in_pairs(lambda a, b, case: raw.MatMul(a=a, b=b, transpose_a=case[1][0], transpose_b=case[1][1]), cases)
    compare(build, *inputs, tolerance=0)


@pytest.mark.parametrize("dtype", [*TYPES, "int16"])
def test_batch_matmul_broadcasts(compare, rng, dtype):
    shapes = [
        ((3, 2, 4), (3, 4, 5)),
        ((2, 1, 6, 7), (3, 7, 2)),
        ((4, 9, 11), (11, 8)),
        ((9, 11), (2, 2, 11, 8)),
        ((3, 130, 40), (3, 40, 260)),
        ((0, 2, 3), (1, 3, 2)),
        ((2, 2, 0), (2, 0, 3)),
    ]
    cases = list(itertools.product(shapes, FLAGS))
    inputs = []
    for (x, y), (adj_x, adj_y) in cases:
        inputs += [random_array(rng, stored(x, adj_x), dtype), random_array(rng, stored(y, adj_y), dtype)]
    build = in_pairs(lambda x, y, case: raw.BatchMatMulV2(x=x, y=y, adj_x=case[1][0], adj_y=case[1][1]), cases)
    compare(build, *inputs, tolerance=tolerance(dtype))


def test_other_batch_matmul_versions(compare, rng):
    compare(
        lambda x, y, small, unsigned: [raw.BatchMatMul(x=x, y=y), raw.BatchMatMulV3(x=small, y=unsigned, Tout="int32")],
        random_array(rng, (2, 3, 4), "float32"),
        random_array(rng, (2, 4, 5), "float32"),
        rng.integers(-128, 128, (2, 3, 9)).astype("int8"),
        rng.integers(0, 256, (9, 4)).astype("uint8"),
    )


@pytest.mark.parametrize(
    ("op", "a", "b"),
    [
        (raw.BatchMatMulV2, (2, 3), (4, 2)),
        (raw.BatchMatMulV2, (3,), (3, 2)),
        (raw.BatchMatMulV2, (2, 2, 3), (3, 3, 2)),
        (raw.BatchMatMul, (2, 2, 3), (1, 3, 2)),
        (lambda x, y: raw.MatMul(a=x, b=y), (2, 2, 3), (3, 2)),
    ],
)
def test_mismatched_operands_are_named(compare, op, a, b):
    error = compare.fails(lambda x, y: op(x=x, y=y), np.ones(a, "float32"), np.ones(b, "float32"))
    assert str(list(b)).replace(" ", "") in error.message


def test_a_product_too_large_to_hold_is_refused(compare):
    tall, wide = np.ones((1 << 30, 0), "float32"), np.ones((0, 1 << 30), "float32")
    with pytest.raises(tf.errors.ResourceExhaustedError):
        compare.on_flowd(tf.matmul, tall, wide)


EQUATIONS = {
    "ij,jk->ik": [(5, 7), (7, 3)],
    "ji,kj->ki": [(7, 5), (3, 7)],
    "bqhd,bkhd->bhqk": [(2, 5, 3, 4), (2, 6, 3, 4)],
    "abc,cde->abde": [(2, 3, 4), (4, 5, 6)],
    "...ij,...jk->...ik": [(2, 1, 3, 4), (5, 4, 2)],
    "i...j,j...->...i": [(3, 1, 2, 4), (4, 1, 2)],
    "ab,cd->da": [(2, 3), (4, 5)],
    "iij,jkk->ik": [(3, 3, 2), (2, 4, 4)],
    "i,i->": [(6,), (6,)],
    ",ab->ba": [(), (2, 3)],
    "az,zb->ab": [(2, 0), (0, 3)],
    "ii->": [(4, 4)],
    "ij->iji": [(3, 2)],
    "a...b->b...": [(2, 3, 4, 5)],
    "ab->ab": [(2, 3)],
    "->": [()],
}


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "complex64", "int32", "int64"])
def test_einsum(compare, rng, dtype):
    def build(*inputs):
        rest = iter(inputs)
        return [raw.Einsum(inputs=[next(rest) for _ in shapes], equation=e) for e, shapes in EQUATIONS.items()]

    inputs = [random_array(rng, shape, dtype) for shapes in EQUATIONS.values() for shape in shapes]
    compare(build, *inputs, tolerance=tolerance(dtype))


@pytest.mark.parametrize(
    ("equation", "a", "b"),
    [
        ("ij,jk->ik", (2, 3), (4, 2)),
        ("ij,jk->ik", (2, 3, 1), (3, 2)),
        ("...j,...j->", (2, 3), (2, 3)),
        ("...j,...j->...", (2, 3), (4, 3)),
    ],
)
def test_einsum_checks_shapes(compare, equation, a, b):
    compare.fails(lambda *x: raw.Einsum(inputs=x, equation=equation), np.ones(a), np.ones(b))


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_integer_products_of_several_panels(compare, rng, dtype):
    def build(a, b):
        flipped = {"a": tf.transpose(a), "b": tf.transpose(b), "transpose_a": True, "transpose_b": True}
        return tf.raw_ops.MatMul(a=a, b=b), tf.raw_ops.MatMul(**flipped), tf.raw_ops.MatMul(a=a, b=b[:, :3])

    compare(build, random_array(rng, (19, 300), dtype), random_array(rng, (300, 150), dtype))


def test_product_with_sparseness_hints(compare, rng):
    a, b = random_array(rng, (5, 7), "float32").round(), random_array(rng, (6, 7), "float32").round()
    compare(lambda a, b: tf.raw_ops.SparseMatMul(a=tf.cast(a, tf.bfloat16), b=b, transpose_b=True), a, b)
