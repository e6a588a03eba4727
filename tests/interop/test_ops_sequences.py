"""Fused recurrent cells and CTC, against TensorFlow's kernels."""

import itertools

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from harness import random_array
from op_cases import Case, check_cases, check_failures, int32


def arrays(rng, *shapes, dtype="float32"):
    return [(random_array(rng, shape, "float32") / 2).astype(dtype) for shape in shapes]


def lstm_inputs(rng, leading, batch, inputs, cells, dtype="float32"):
    states, peepholes = [(batch, cells)] * 2, [(cells,)] * 3
    shapes = (*leading, batch, inputs), *states, (inputs + cells, 4 * cells), *peepholes, (4 * cells,)
    return arrays(rng, *shapes, dtype=dtype)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_lstm(compare, rng, dtype):
    cases = []
    sizes = [(1, 1, 1), (3, 5, 9)] + ([(40, 20, 70)] if dtype == "float32" else [])
    for (batch, inputs, cells), peepholes in itertools.product(sizes, [False, True]):
        options = {"use_peephole": peepholes}
        cell, sequence = (lstm_inputs(rng, leading, batch, inputs, cells, dtype) for leading in ((), (4,)))
        cases.append(Case("LSTMBlockCell", *cell, forget_bias=0.3, cell_clip=0.4, **options))
        cases.append(Case("LSTMBlockCellGrad", *cell, *arrays(rng, *[(batch, cells)] * 8, dtype=dtype), **options))
        values = arrays(rng, *[(4, batch, cells)] * 9, dtype=dtype)
        for version in "", "V2":
            cases.append(Case("BlockLSTM" + version, np.int64(4), *sequence, **options))
            cases += [Case("BlockLSTMGrad" + version, np.int64(n), *sequence, *values, **options) for n in (3, 4)]
    check_cases(compare, cases, 3e-4 if dtype == "float32" else 2e-2)


def test_lstm_stops_at_its_length(compare, rng):
    """TensorFlow leaves the gates of the later steps unset."""
    case = Case("BlockLSTM", np.int64(2), *lstm_inputs(rng, (5,), 2, 3, 4))
    state, output = compare(lambda *tensors: case(*tensors)[1:7:5], *case.arrays)
    assert output[1].all() and not output[2:].any() and not state[2:].any()


def test_gru(compare, rng):
    cases = []
    for batch, inputs, cells in (1, 1, 1), (3, 5, 9), (40, 20, 70):
        weights = (inputs + cells, 2 * cells), (inputs + cells, cells), (2 * cells,), (cells,)
        given = arrays(rng, (batch, inputs), (batch, cells), *weights)
        cases += [Case("GRUBlockCell", *given), Case("GRUBlockCellGrad", *given, *arrays(rng, *[(batch, cells)] * 4))]
    check_cases(compare, cases, 1e-4)


def labels(*rows):
    return np.int64([(i, j) for i, row in enumerate(rows) for j in range(len(row))]), int32(*sum(rows, []))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_ctc(compare, rng, dtype):
    logits, lengths = 2 * random_array(rng, (30, 5, 6), dtype), int32(30, 12, 3, 1, 7)
    targets = labels(rng.integers(5, size=12).tolist(), [1, 1, 2, 2, 5, 5], [3, 3, 3], [0], [4, 0, 4])
    cases = [Case("CTCLoss", logits, *targets, int32(30, 5, 0, 1, 7), ignore_longer_outputs_than_inputs=True)]
    for collapse, merge in itertools.product([False, True], repeat=2):
        cases.append(
            Case("CTCLoss", logits, *targets, lengths, preprocess_collapse_repeated=collapse, ctc_merge_repeated=merge)
        )
        cases.append(Case("CTCGreedyDecoder", logits, lengths, merge_repeated=merge, blank_index=2 if collapse else -1))
        beam = {"beam_width": 40 if collapse else 3, "top_paths": 3, "merge_repeated": merge}
        cases.append(Case("CTCBeamSearchDecoder", logits, lengths, **beam))
    check_cases(compare, cases, 1e-4 if dtype == "float32" else 1e-6)


def test_bad_input(compare, rng):
    cell, sequence, logits = lstm_inputs(rng, (), 2, 3, 4), lstm_inputs(rng, (2,), 2, 3, 4), np.ones((3, 2, 4))
    check_failures(
        compare,
        [
            Case("LSTMBlockCell", *cell[:3], cell[3][1:], *cell[4:]),
            Case("LSTMBlockCell", cell[0][:1], *cell[1:]),
            Case("BlockLSTM", np.int64(2), *sequence[:7], sequence[7][1:]),
            Case("GRUBlockCell", *arrays(rng, (2, 3), (2, 4), (7, 8), (7, 5), (8,), (4,))),
            *(Case("CTCLoss", logits, *labels([0], row), int32(3, 3)) for row in ([], [-1], [3, 0], [0, 1, 0, 1])),
            Case("CTCLoss", logits, *labels([0], [0], [0]), int32(3, 3)),
            Case("CTCLoss", logits, *labels([0], [0]), int32(3, 4)),
            Case("CTCGreedyDecoder", logits, int32(3, 4)),
            Case("CTCGreedyDecoder", logits, int32(3, 3), blank_index=4),
            Case("CTCBeamSearchDecoder", logits, int32(3, 0), beam_width=4, top_paths=2),
        ],
    )
    too_long = Case("BlockLSTM", np.int64(3), *sequence)
    with pytest.raises(tf.errors.InvalidArgumentError, match="seq_len_max"):
        compare.on_flowd(too_long, *too_long.arrays)
