"""Rows for sparse and ragged tensors."""

import numpy as np
import tensorflow.compat.v1 as tf

from bench.op_row import Rng, Row, floats, raw_row

raw = tf.raw_ops
HEIGHT, WIDTH, ENTRIES = 20_000, 10_000, 200_000


def sparse(rng: Rng, shuffled: bool = False) -> list[np.ndarray]:
    places = rng.choice(HEIGHT * WIDTH, ENTRIES, replace=False)
    indices = np.stack(np.divmod(places if shuffled else np.sort(places), WIDTH), 1)
    return [indices, floats(rng, ENTRIES), np.array([HEIGHT, WIDTH])]


def ids(rng: Rng) -> list[np.ndarray]:
    indices, _, shape = sparse(rng)
    return [indices, rng.integers(50, size=ENTRIES), shape]


def ragged(rng: Rng) -> list[np.ndarray]:
    splits = np.cumsum([0, *rng.integers(40, size=HEIGHT)])
    return [splits, rng.integers(50, size=splits[-1])]


def through_serialised_rows(indices: tf.Tensor, values: tf.Tensor, shape: tf.Tensor) -> object:
    rows = raw.SerializeManySparse(sparse_indices=indices, sparse_values=values, sparse_shape=shape, out_type="variant")
    return raw.DeserializeSparse(serialized_sparse=rows, dtype=values.dtype)


def through_ragged_rows(splits: tf.Tensor, values: tf.Tensor) -> object:
    rows = raw.RaggedTensorToVariant(rt_nested_splits=[splits], rt_dense_values=values, batched_input=True)
    return raw.RaggedTensorFromVariant(encoded_ragged=rows, input_ragged_rank=0, output_ragged_rank=1, Tvalues="int64")


NO_WEIGHTS = np.zeros(0, "float32")

ROWS = [
    raw_row("SparseReorder", "200k", lambda rng: sparse(rng, True)),
    raw_row(
        "SparseToDense",
        "200k",
        lambda rng: [np.argwhere(np.ones((500, 400))), [2000, 1000], floats(rng, ENTRIES), np.float32(0)],
    ),
    raw_row("SparseReshape", "200k", lambda rng: [*sparse(rng)[::2], [-1, 50, 100]]),
    raw_row("SparseSlice", "200k", lambda rng: [*sparse(rng), [1000, 1000], [15_000, 5000]]),
    raw_row("SparseSplit", "200k", lambda rng: [1, *sparse(rng)], num_split=3),
    Row(
        "SparseConcat 400k",
        lambda i, v, s: raw.SparseConcat(indices=[i, i], values=[v, v], shapes=[s, s], concat_dim=1),
        sparse,
    ),
    raw_row("SparseFillEmptyRows", "200k", lambda rng: [*sparse(rng)[:2], [2 * HEIGHT, WIDTH], np.float32(0)]),
    raw_row("SparseAdd", "400k", lambda rng: [*sparse(rng), *sparse(rng), np.float32(0)]),
    raw_row("SparseAdd", "200k in common", lambda rng: [*sparse(rng) * 2, np.float32(0)]),
    raw_row("SparseDenseCwiseMul", "200k", lambda rng: [*sparse(rng), floats(rng, WIDTH)]),
    raw_row("SparseReduceSum", "200k", lambda rng: [*sparse(rng), np.int32(0)]),
    raw_row("SparseSoftmax", "200k", sparse),
    raw_row("SparseTensorDenseMatMul", "200k by 64", lambda rng: [*sparse(rng), floats(rng, WIDTH, 64)]),
    raw_row("SparseTensorDenseMatMul", "200k by 1", lambda rng: [*sparse(rng), floats(rng, HEIGHT, 1)], adjoint_a=True),
    raw_row("SparseToSparseSetOperation", "400k", lambda rng: [*ids(rng), *ids(rng)], set_operation="union"),
    raw_row("EditDistance", "400k", lambda rng: [*ids(rng), *ids(rng)]),
    raw_row("SparseBincount", "200k", lambda rng: [*ids(rng), 50, NO_WEIGHTS]),
    raw_row("SparseCountSparseOutput", "200k", lambda rng: [*ids(rng), NO_WEIGHTS], binary_output=False),
    Row("SerializeManySparse and back, 20k rows", through_serialised_rows, sparse),
    raw_row("RaggedRange", "20k rows", lambda rng: [0, rng.integers(80, size=HEIGHT), 1]),
    raw_row("RaggedBincount", "20k rows", lambda rng: [*ragged(rng), 50, NO_WEIGHTS]),
    Row(
        "RaggedGather 50k rows",
        lambda splits, values, rows: raw.RaggedGather(
            params_nested_splits=[splits], params_dense_values=values, indices=rows, OUTPUT_RAGGED_RANK=1
        ),
        lambda rng: [*ragged(rng), rng.integers(HEIGHT, size=50_000)],
    ),
    Row(
        "RaggedTensorToTensor 20k rows",
        lambda s, v: tf.RaggedTensor.from_row_splits(v, s, validate=False).to_tensor(),
        ragged,
    ),
    Row(
        "RaggedTensorToSparse 20k rows",
        lambda s, v: raw.RaggedTensorToSparse(rt_nested_splits=[s], rt_dense_values=v),
        ragged,
    ),
    Row("RaggedTensorToVariant and back, 20k rows", through_ragged_rows, ragged),
]
