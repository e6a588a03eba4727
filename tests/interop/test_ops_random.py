"""With a seed, random ops give exactly TensorFlow's values, step after step."""

import numpy as np
import tensorflow.compat.v1 as tf
from harness import random_array
from op_cases import Case, check_cases, check_failures, int32

FLOATS = [tf.float16, tf.bfloat16, tf.float32, tf.float64]
SHAPES = [int32(), int32(0, 2), int32(7), np.array([101, 203])]
KEY, COUNTER = np.uint64([0x0123456789ABCDEF]), np.uint64([2**64 - 100, 5])  # Both halves carry.
SEEDS = {"seed": -(2**40) - 3, "seed2": 2**33 + 1}


def test_stateful(compare, rng):
    cases = []
    for shape in SHAPES:
        for op in ("RandomUniform", "RandomStandardNormal", "TruncatedNormal"):
            cases += [Case(op, shape, dtype=dtype, **SEEDS) for dtype in FLOATS]
        for bounds in (int32(-3, 9), int32(-(2**31), 2**31 - 1), np.array([-(2**62), 2**62 + 5])):
            cases.append(Case("RandomUniformInt", shape, *bounds, seed=1))
    for shape, dtype in [([], "int32"), ([0, 3], "int32"), ([1, 3], "int32"), ([50], "string"), ([6, 2], "float64")]:
        cases.append(Case("RandomShuffle", random_array(rng, shape, dtype), **SEEDS))
    for dtype in ("float16", "float32", "float64"):
        logits = random_array(rng, [3, 7], dtype)
        logits[1, 2:4] = -np.inf
        cases += [
            Case("Multinomial", logits, 5, **SEEDS),
            Case("Multinomial", logits, 0, output_dtype=tf.int32, seed=1),
        ]
    check_cases(compare, cases, steps=3)


def test_stateless(compare, rng):
    cases = [Case("StatelessRandomGetAlg"), Case("StatelessShuffle", np.arange(30).reshape(10, 3), KEY, COUNTER, 3)]
    for shape, seed in [(SHAPES[2], int32(-1, 2)), (SHAPES[3], np.array([2**40, -7]))]:
        for op in ("StatelessRandomUniform", "StatelessRandomNormal", "StatelessTruncatedNormal"):
            cases += [Case(op, shape, seed, dtype=dtype) for dtype in FLOATS]
            cases += [Case(f"{op}V2", shape, KEY, COUNTER, 1, dtype=dtype) for dtype in FLOATS]
        for dtype in (np.int32, np.int64, np.uint32, np.uint64):
            cases.append(Case("StatelessRandomUniformFullInt", shape, seed, dtype=dtype))
            cases.append(Case("StatelessRandomUniformFullIntV2", shape, KEY, COUNTER, 3, dtype=dtype))
        for dtype in (np.int32, np.int64):
            cases.append(Case("StatelessRandomUniformInt", shape, seed, dtype(-5), dtype(70)))
            cases.append(Case("StatelessRandomUniformIntV2", shape, KEY, COUNTER, 1, dtype(-5), dtype(70)))
        cases += [Case("StatelessRandomGetKeyCounter", seed), Case("StatelessRandomGetKeyCounterAlg", seed)]
        cases.append(Case("StatelessMultinomial", random_array(rng, [2, 5], "float32"), 9, seed))
    check_cases(compare, cases)


def test_generator_state(compare):
    state = np.array([-300, 7, 11])
    check_cases(
        compare, [Case("RngReadAndSkip", state, 1, np.uint64(1)), Case("RngSkip", state, *np.array([1, 5]))], steps=3
    )


def test_without_a_seed_nothing_repeats(compare):
    def build(shape):
        return [tf.random.uniform(shape, dtype=tf.float64) for _ in range(2)]

    assert len(np.unique([compare.on_flowd(build, int32(10)) for _ in range(2)])) == 40


def test_multinomial_follows_its_weights(compare):
    """At this size TensorFlow's own values depend on its thread count."""
    weights = np.array([0.5, 0.3, 0.2])
    drawn = compare.on_flowd(lambda logits: tf.random.categorical(logits, 2000, seed=1), np.log([weights] * 50))
    np.testing.assert_allclose(np.bincount(drawn.ravel()) / drawn.size, weights, atol=0.01)
    assert len(np.unique(drawn, axis=0)) == 50


def test_bad_input(compare):
    check_failures(
        compare,
        [
            Case("RandomUniform", int32(-1), dtype=tf.float32),
            Case("RandomUniform", 3, dtype=tf.float32),
            Case("RandomUniformInt", int32(2), 3, 3),
            Case("RandomUniformInt", int32(2), int32(), 3),
            Case("StatelessRandomNormal", int32(2), int32(1)),
            Case("StatelessRandomUniformV2", int32(2), KEY[:0], COUNTER, 1),
            Case("StatelessRandomUniformV2", int32(2), KEY, COUNTER[:0], 1),
            Case("StatelessRandomUniformV2", int32(2), KEY, COUNTER, 2),
            Case("Multinomial", np.zeros([2, 0], np.float32), 1),
            Case("Multinomial", np.zeros([2, 2], np.float32), -1),
            Case("RngSkip", np.array([1, 2]), *np.array([1, 5])),
        ],
    )
