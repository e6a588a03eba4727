"""Hashing, cutting, recoding and crossing strings."""

import itertools

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from harness import random_array
from op_cases import Case, check_cases, check_failures

ops = tf.raw_ops


def texts(*values):
    return np.array([value.encode() if isinstance(value, str) else value for value in values], object)


def text(value):
    return texts(value).reshape([])


def made_of(rng, pieces, count=200, longest=8):
    pieces = texts(*pieces)
    return texts(*(b"".join(rng.choice(pieces, rng.integers(longest))) for _ in range(count)))


def test_hashes(compare, rng):
    strings = texts(*(rng.bytes(size) for size in [*range(140), 1000, 5000]))
    cases = [Case("StringToHashBucketStrong", strings, num_buckets=2**62, key=[-5, 2**40])]
    for op, buckets in itertools.product(["StringToHashBucket", "StringToHashBucketFast"], [1, 1000, 2**62 + 1]):
        cases.append(Case(op, strings.reshape(2, -1), num_buckets=buckets))
    for dtype, shape in itertools.product([tf.string, tf.float32, tf.int8], [[0, 2], [3], [3, 1], [2, 3, 4]]):
        cases.append(Case("Fingerprint", random_array(rng, shape, dtype), text("farmhash64")))
    check_cases(compare, cases)
    bad = [Case("Fingerprint", strings, text("md5")), Case("Fingerprint", text("a"), text("farmhash64"))]
    check_failures(compare, [*bad, Case("StringToHashBucketStrong", strings, num_buckets=2, key=[1])])


def test_splitting(compare, rng):
    strings = made_of(rng, ["a", "bc", " ", "\t", "\v", ",", "<>", "<", "é", "\0"])
    cases = [Case("StringStrip", strings)]
    for separator in map(text, ["", " ", "<>", ", é"]):
        cases += [Case("StringSplit", strings, separator, skip_empty=skip) for skip in (False, True)]
        cases += [Case("StringSplitV2", strings, separator, maxsplit=most) for most in (-1, 0, 1, 3)]
    check_cases(compare, [*cases, Case("StringSplit", texts(), text(" "))])
    check_failures(compare, [Case("StringSplit", text("a"), text(" ")), Case("StringSplitV2", texts("a"), texts(" "))])


def test_substrings_and_lengths(compare, rng):
    strings = np.array([b"abc" + tail for tail in made_of(rng, ["a", "é", "日", "😀", b"\x80"], 12)], object)
    cases, bad = [], [Case("Substr", strings, np.array([1, 2]), np.array([1, 2])), Case("Substr", strings, [1], [[1]])]
    for unit in "BYTE", "UTF8_CHAR":
        cases.append(Case("StringLength", strings, unit=unit))
        for position, length in itertools.product([0, 2, 3, -1, -3], [0, 2, 99]):
            cases.append(Case("Substr", strings, position, length, unit=unit))
        cases.append(Case("Substr", strings, 1, -1, unit=unit))
        for shape in [12], [3, 1]:
            cases.append(Case("Substr", strings, rng.integers(-3, 4, shape), rng.integers(0, 5, shape), unit=unit))
        bad += [Case("Substr", strings, position, 1, unit=unit) for position in (99, -99)]
    check_cases(compare, cases)
    check_failures(compare, bad)


def test_case(compare, rng):
    pieces = [
        "aZ",
        "@[`{",
        " ",
        "Éé",
        "ß",
        "İ",
        "ı",
        "Σ",
        "ς",
        "ΟΔ",
        "'",
        "ǅ",
        "ﬁ",
        "ᾳ",
        "Жж",
        "𐐀",
        "日",
        b"\xff",
        b"\xe2\x82",
    ]
    strings = made_of(rng, pieces, 500)
    check_cases(
        compare, [Case(op, strings, encoding=e) for op in ("StringLower", "StringUpper") for e in ("", "utf-8")]
    )
    check_failures(compare, [Case("StringLower", strings, encoding="latin1")])


def test_ngrams_and_segment_joins(compare, rng):
    tokens, splits = texts(*"abcdefg", ""), np.array([0, 0, 1, 3, 8])
    pads = {"separator": "|", "left_pad": "<", "right_pad": ">"}
    cases = [
        Case("StringNGrams", tokens, splits, ngram_widths=widths, pad_width=pad, preserve_short_sequences=keep, **pads)
        for widths, pad, keep in itertools.product([[1], [2, 4], [6]], [-1, 0, 1, 9], [False, True])
    ]
    grid = random_array(rng, [3, 4, 2], tf.string)
    cases += [Case("UnsortedSegmentJoin", grid, rng.integers(0, 4, s), 5, separator=", ") for s in ([3], [3, 4])]
    check_cases(compare, cases)
    plain = {"ngram_widths": [2], "pad_width": 0, "preserve_short_sequences": False, **pads}
    bad = [Case("StringNGrams", tokens, np.array(s), **plain) for s in ([1, 8], [0, 9], [0, 5, 3, 8])]
    check_failures(compare, bad + [Case("UnsortedSegmentJoin", grid, ids, 2) for ids in ([0, 1, 2], [0, -1, 1], [0])])


@pytest.mark.parametrize("encoding", ["UTF-8", "UTF-16-BE", "utf-16-le", "UTF-16", "UTF-32-LE", "latin1", "shift_jis"])
def test_decoding(compare, rng, encoding):
    # Without a byte-order mark UTF-16 is big-endian.
    pieces = [c.encode("utf-16-be" if encoding == "UTF-16" else encoding, "ignore") for c in "a\\\n\0é日ｱ😀"]
    if encoding.upper().startswith("UTF"):
        pieces += [b"\xff", b"\xd8\xd8", b"\xed\xa0\x80", b"\xf0\x9f", b"\xc0\xaf", b"\xe0\x80"]
    strings, cases = made_of(rng, pieces), []
    for errors, controls in itertools.product(["replace", "ignore"], [False, True]):
        how = {"input_encoding": encoding, "errors": errors, "replace_control_characters": controls}
        cases.append(Case("UnicodeDecodeWithOffsets", strings, replacement_char=63, **how))
        cases.append(Case("UnicodeDecode", strings, Tsplits=tf.int32, **how))
        cases += [Case("UnicodeTranscode", strings, output_encoding=e, **how) for e in ("UTF-8", "UTF-16-BE")]
    check_cases(compare, cases)


def test_each_string_has_its_own_byte_order_mark(compare):
    """TensorFlow lets one string's mark apply to later ones."""
    strings = texts(b"\xff\xfea\0", b"\0b", b"\xfe\xff\0c", b"\xff\xfe")
    recoded = compare.on_flowd(lambda x: tf.strings.unicode_transcode(x, "UTF-16", "UTF-8"), strings)
    assert list(recoded) == [b"a", b"b", b"c", b""]


def test_encoding_and_scripts(compare):
    points, splits = np.array([97, 0, 0xE9, 0xD800, 0x1F600, -1, 0x110000, 0xFFFF], np.int32), np.array([0, 0, 3, 8])
    cases = [
        Case("UnicodeEncode", points, splits, output_encoding=encoding, errors=errors)
        for encoding, errors in itertools.product(["UTF-8", "UTF-16-BE", "UTF-32-BE"], ["replace", "ignore"])
    ]
    letters = [ord(c) for c in "a,Жא日あア한ไकஅሀᏣᠠ́𐌰𓀀"]
    check_cases(compare, [*cases, Case("UnicodeScript", np.array([*letters, *points, 0x378], np.int32))])
    check_failures(
        compare,
        [
            Case("UnicodeEncode", points, splits, output_encoding="UTF-8", errors="strict"),
            Case("UnicodeEncode", points, splits[:-1], output_encoding="UTF-8"),
            Case("UnicodeDecode", texts(b"a\xff"), input_encoding="UTF-8", errors="strict"),
            Case("UnicodeDecode", texts("a"), input_encoding="no such thing"),
        ],
    )


def test_crosses(compare, rng):
    def build(indices, words, numbers, dense_words, dense_numbers, splits):
        columns = [tf.SparseTensor(indices, values, [40, 9]) for values in (words, numbers)]
        sparse = {"indices": [indices] * 2, "values": [words, numbers], "shapes": [np.array([40, 9])] * 2}
        ragged = tf.RaggedTensor.from_row_splits(words, splits, validate=False)
        dense = [dense_words, dense_numbers]
        results = [
            tf.sparse.cross(columns + dense, separator="+"),
            tf.sparse.cross_hashed(columns + dense, 1000, 77),
            tf.sparse.cross_hashed(columns[:1]),
            tf.ragged.cross([dense_numbers, ragged, columns[1]]),
            tf.ragged.cross_hashed([columns[0], dense_words, ragged], 10**9),
            ops.SparseCrossHashed(**sparse, dense_inputs=dense, num_buckets=0, strong_hash=False, salt=[1, 2]),
            ops.SparseCrossHashed(**sparse, dense_inputs=dense[:1], num_buckets=999, strong_hash=True, salt=[1, 2]),
        ]
        return tf.nest.flatten(results, expand_composites=True)

    lengths = rng.integers(0, 4, 40)
    indices = np.array([[row, i] for row, length in enumerate(lengths) for i in range(length)])
    values = [random_array(rng, [len(indices)], tf.string), rng.integers(-(2**62), 2**62, len(indices))]
    dense = [random_array(rng, [40, 2], tf.string), random_array(rng, [40, 1], tf.int64)]
    splits = np.cumsum([0, *lengths])
    compare(build, indices, *values, *dense, splits)
    compare.fails(build, indices, *values, dense[0][1:], dense[1], splits)
    # TensorFlow drops the values that follow one that is out of order.
    with pytest.raises(tf.errors.InvalidArgumentError, match="out of order"):
        compare.on_flowd(build, indices[::-1], *values, *dense, splits)


def test_bucketize(compare, rng):
    cases = []
    for count, dtype in itertools.product([0, 1, 2, 7, 8, 100], [tf.float32, tf.float64, tf.int32, tf.int64]):
        boundaries = sorted(rng.integers(-9, 9, count) / 2)
        cases.append(Case("Bucketize", random_array(rng, [5, 7], dtype), boundaries=boundaries))
    cases.append(Case("Bucketize", np.array([np.nan, np.inf, -np.inf, 0.1]), boundaries=[0.1, 1]))
    check_cases(compare, [*cases, Case("Bucketize", np.array([2**25 - 1]), boundaries=[2.0**25])])
    check_failures(compare, [Case("Bucketize", np.zeros(2), boundaries=[1, 0])])


def test_plain_numbers_as_text(compare, rng):
    scattered = rng.standard_normal(2000) * 10.0 ** rng.integers(-25, 20, 2000)
    values = np.concatenate([scattered, np.arange(-64, 64) / 128, [0, -0.0, np.inf, 5e-324, 0.9999996]])
    cases = [Case("AsString", values.astype(t), precision=p) for t in "fd" for p in (-1, 0, 1, 2, 12, 17, 18)]
    check_cases(compare, [*cases, Case("AsString", np.array([0, -1, 10, 2**63 - 1, -(2**63)]))])
