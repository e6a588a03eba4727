"""Inputs large enough for the paths that only they take: several threads, and direct writes."""

import pathlib
import resource

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from harness import assert_same, wait_until

ops = tf.raw_ops


def sentences(rng, count):
    letters = np.frombuffer(b"aB ,Z ", "u1")
    return np.array([b"xy" + rng.choice(letters, rng.integers(30)).tobytes() for _ in range(count)], object)


def test_strings(compare, rng):
    def build(x):
        splits = [
            ops.StringSplit(input=x, delimiter=at, skip_empty=skip) for at in ("", " ", " ,") for skip in (False, True)
        ]
        splits += [ops.StringSplitV2(input=x, sep=at, maxsplit=most) for at in ("", " ,") for most in (-1, 2)]
        return [list(split) for split in splits], tf.strings.lower(x), tf.strings.strip(x), tf.strings.substr(x, 2, 9)

    compare(build, sentences(rng, 9001))


def test_the_first_bad_string_is_the_one_reported(compare, rng):
    texts = sentences(rng, 9001)
    texts[[4000, 4600, 9000]] = b"x"
    assert "at index 4000" in compare.fails(lambda x: tf.strings.substr(x, 2, 9), texts).message


def test_counts(compare, rng):
    def build(row, table, none, x):
        counts = [
            ops.DenseBincount(input=ids, size=900, weights=none, binary_output=binary)
            for ids in (row, table)
            for binary in (False, True)
        ]
        return counts, tf.histogram_fixed_width(x, np.float64([-1, 2]), 77)

    row, x = 2 * rng.integers(0, 500, 70_001), rng.standard_normal(70_001)
    compare(build, row, row[1:].reshape(7, -1), np.zeros(0, "f"), x)
    compare.fails(lambda x: tf.histogram_fixed_width(x, np.float64([-1, 2])), np.append(x, np.nan))


def test_greedy_decoding_takes_the_first_of_many_equal_classes(compare, rng):
    def build(logits, lengths):
        return list(ops.CTCGreedyDecoder(inputs=logits, sequence_length=lengths, merge_repeated=False))

    compare(build, rng.integers(60, size=(40, 3, 107)).astype("f"), np.int32([40, 7, 33]))


def saving(prefix, tensors):
    names = [f"t{index}" for index in range(len(tensors))]
    fed = {tf.placeholder(tf.as_dtype(tensor.dtype)): tensor for tensor in tensors}
    both = {"prefix": str(prefix), "tensor_names": names, "shape_and_slices": [""] * len(names)}
    return ops.SaveV2(**both, tensors=list(fed)), fed, ops.RestoreV2(**both, dtypes=[x.dtype for x in fed])


@pytest.mark.parametrize("sizes", [[3, 17_000_001, 70_000], [16 << 20]])
def test_a_large_checkpoint_replaces_another(server, tmp_path, rng, sizes):
    for texts in [sentences(rng, 99)], []:
        tensors = [*texts, *(rng.integers(256, size=size, dtype="u1") for size in sizes)]
        save, fed, restore = saving(tmp_path / "model", tensors)
        server.session().run(save, fed)
        with tf.Session() as stock:
            assert_same(stock.run(restore), tensors)
    descriptors = pathlib.Path(f"/proc/{server.process.pid}/fd")
    wait_until(lambda: not any("model" in str(path.resolve()) for path in descriptors.iterdir()))


@pytest.mark.parametrize("limit", [3_000_001, 8 << 20, 16_900_000])
def test_a_large_save_that_fails_leaves_the_last(server, tmp_path, rng, limit):
    save, fed, restore = saving(tmp_path / "model", [values := rng.integers(256, size=17_000_000, dtype="u1")])
    session = server.session()
    session.run(save, fed)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (limit, limit))
    with pytest.raises(tf.errors.ResourceExhaustedError, match="too large"):
        session.run(save, dict.fromkeys(fed, ~values))
    assert_same(session.run(restore), [values])
