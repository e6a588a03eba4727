"""Distributions with parameters, generators in variables and candidate samplers, against TensorFlow's kernels."""

import itertools
import math

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from op_cases import Case, check_cases, check_failures, int32

SEEDS = {"seed": 3, "seed2": 11}


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
def test_seeded_values_equal_tensorflows(compare, dtype):
    alphas, rates = np.array([[0.1, 1, 1.5], [0.9, 7, 300]], dtype), np.array([0, 0.3, 9.9, 10, 55, 4000], dtype)
    counts, chances = np.array([[0], [7], [100], [1000]], dtype), np.array([0, 0.01, 0.3, 0.5, 0.96, 1], dtype)
    key, counter = np.uint64([5]), np.uint64([2**64 - 9, 1])
    state = np.arange(6)[::2]  # TensorFlow would update a contiguous array in place.
    cases = [
        Case("RandomGamma", int32(20, 9), alphas, **SEEDS),
        Case("RandomGamma", int32(0), alphas, **SEEDS),
        Case("StatelessRandomGammaV2", int32(99, 2, 3), int32(1, 2), alphas),
        Case("StatelessRandomGammaV3", int32(99, 2, 3), key, counter, 1, alphas),
    ]
    for result in "int32", "float64":
        cases.append(Case("RandomPoissonV2", int32(300), rates, dtype=result, **SEEDS))
        cases.append(Case("StatelessRandomPoisson", int32(300, 6), int32(1, 2), rates, dtype=result))
        cases.append(Case("StatelessRandomBinomial", int32(99, 4, 6), int32(1, 2), counts, chances, dtype=result))
    # TensorFlow sometimes loses this op's update of the state, so only the first values can be compared.
    binomial = Case("StatefulRandomBinomial", state, np.int64(1), int32(9, 4, 6), counts, chances)
    compare(lambda *inputs: binomial(*inputs)[0], *binomial.arrays, tolerance=0)
    assert list(compare.on_flowd(binomial, *binomial.arrays)[1]) == [3686400, 2, 4]
    for op in "StatefulUniform", "StatefulStandardNormalV2", "StatefulTruncatedNormal":
        cases.append(Case(op, state, np.int64(1), int32(5, 7), dtype=dtype))
    cases.append(Case("StatefulUniformFullInt", state, np.int64(1), int32(9)))
    cases.append(Case("StatefulUniformInt", state, np.int64(1), int32(9), -4, 70))
    check_cases(compare, cases, None, steps=2)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_truncated_normal_has_the_right_distribution(compare, dtype):
    """TensorFlow's values depend on how many threads it has, so there are none to compare with."""
    lows = np.array([-2, -0.5, -np.inf, 0, 0.2, 3, 3, -9, 0.01], dtype)
    highs = np.array([2, 0.7, 1, np.inf, 0.9, 3.1, np.inf, -5, 1.5], dtype)
    parameters = np.array(1, dtype), np.array(2, dtype), 1 + 2 * lows, 1 + 2 * highs
    stateful = Case("ParameterizedTruncatedNormal", int32(9, 4000), *parameters, **SEEDS)
    stateless = Case("StatelessParameterizedTruncatedNormal", int32(4000, 9), int32(1, 2), *parameters)
    below = np.vectorize(lambda x: math.erfc(-x / math.sqrt(2)) / 2)
    for values in compare.on_flowd(stateful, *stateful.arrays)[0].T, compare.on_flowd(stateless, *stateless.arrays)[0]:
        quantiles = (below(np.sort(values - 1, 0) / 2) - below(lows)) / (below(highs) - below(lows))
        assert np.abs(quantiles - np.linspace(0, 1, 4000)[:, None]).max() < 0.035


def test_index_shuffle(compare, rng):
    cases = [Case("RandomIndexShuffle", 0, int32(1, 2, 3), 0)]
    for last, rounds in itertools.product([9, 70_000, 2**40, 2**63 - 1], [4, 24]):
        indices, seeds = rng.integers(last, size=8), rng.integers(2**40, size=(8, 3))
        cases += [
            Case("RandomIndexShuffle", indices, seed, np.int64(last), rounds=rounds) for seed in (seeds, seeds[0])
        ]
    check_cases(compare, cases)


def test_non_deterministic_integers(compare):
    first, second = (compare.on_flowd(lambda shape: tf.raw_ops.NonDeterministicInts(shape=shape), [50]) for _ in "12")
    assert len({*first, *second}) == 100


def test_candidate_samplers(compare, rng, shared_server):
    truth, counts = rng.integers(30, size=(9, 2)), rng.integers(1, 99, 59)
    vocabulary = shared_server.log.with_name("counts.csv")
    vocabulary.write_text("".join(f"word,{i},{count}\r\n" for i, count in enumerate(counts[:28])))
    fixed = [
        {"unigrams": counts[:30].tolist()},
        {"unigrams": counts.tolist(), "num_shards": 2, "distortion": 0.75},
        {"vocab_file": str(vocabulary), "num_reserved_ids": 2},
    ]
    kinds = [(kind, {}) for kind in ("Uniform", "LogUniform", "LearnedUnigram", "ThreadUnsafeUnigram")]
    cases = [Case("ComputeAccidentalHits", truth, rng.integers(30, size=20), num_true=2)]
    for unique in False, True:
        shared = {"num_true": 2, "num_sampled": 20, "unique": unique, **SEEDS}
        cases.append(Case("AllCandidateSampler", truth % 20, **shared))
        for kind, options in kinds + [("FixedUnigram", options) for options in fixed]:
            cases.append(Case(kind + "CandidateSampler", truth, range_max=30, **shared, **options))
    check_cases(compare, cases, None, steps=3)


def test_bad_input(compare):
    ones, seed, truth = np.ones(3, "float32"), int32(1, 2), np.int64([[1], [4]])
    sampler = {"num_true": 1, "num_sampled": 3, "unique": True}
    check_failures(
        compare,
        [
            Case("RandomGamma", int32(-1), ones),
            Case("StatelessRandomGammaV2", int32(3, 2), seed, ones),
            Case("StatelessRandomBinomial", int32(3), seed, ones, ones[:2]),
            Case("ParameterizedTruncatedNormal", int32(3, 2), ones, ones, ones, ones),
            Case("ParameterizedTruncatedNormal", int32(2, 2), ones, ones, -ones, ones),
            Case("StatefulUniform", np.int64([1, 2]), np.int64(1), int32(2)),
            Case("RandomIndexShuffle", 5, int32(1, 2, 3), 4),
            Case("UniformCandidateSampler", truth, range_max=4, **sampler),
            Case("UniformCandidateSampler", truth % 2, range_max=2, **sampler),
            Case("UniformCandidateSampler", truth.T, range_max=9, **sampler),
            Case("FixedUnigramCandidateSampler", truth, range_max=9, unigrams=[1, 2], **sampler),
        ],
    )
    # TensorFlow never returns from these.
    endless = Case("FixedUnigramCandidateSampler", truth, range_max=5, unigrams=[1, 0, 0, 0, 1], **sampler)
    with pytest.raises(tf.errors.InvalidArgumentError, match="too small"):
        compare.on_flowd(endless, *endless.arrays)
    undefined = Case("RandomPoissonV2", int32(2), np.float32(np.nan), dtype="float32")
    assert np.isnan(compare.on_flowd(undefined, *undefined.arrays)[0]).all()
