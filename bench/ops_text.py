"""Rows for strings, parsing, lookup tables and feature crosses."""

import base64
import zlib
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np
import tensorflow.compat.v1 as tf

from bench.op_row import Rng, Row, floats

raw = tf.raw_ops
Table: TypeAlias = tf.lookup.experimental.MutableHashTable | tf.lookup.experimental.DenseHashTable
COUNT = 200_000


def strings(values: Iterable[str | bytes]) -> np.ndarray:
    return np.array([value.encode() if isinstance(value, str) else value for value in values], object)


def words(rng: Rng, count: int = COUNT) -> np.ndarray:
    return strings(f"Word{number:x}" for number in rng.integers(1 << 20, size=count))


def sentences(rng: Rng, extra: str = "") -> np.ndarray:
    return strings(b" ".join(row) + extra.encode() for row in words(rng).reshape(-1, 20))


def on_words(title: str, build: Callable[..., Any]) -> Row:
    return Row(f"{title}, 200k words", build, lambda rng: [words(rng)])


def on_sentences(title: str, build: Callable[..., Any], extra: str = "") -> Row:
    return Row(f"{title}, 10k sentences", build, lambda rng: [sentences(rng, extra)])


def examples(rng: Rng, count: int, features: Callable[[Rng], dict[str, Any]]) -> list[np.ndarray]:
    distinct = [tf.train.Example(features={"feature": features(rng)}).SerializeToString() for _ in range(64)]
    return [strings(distinct * (count // 64))]


def click(rng: Rng) -> dict[str, Any]:
    return (
        {f"number{i}": {"float_list": {"value": [rng.random()]}} for i in range(13)}
        | {f"category{i}": {"bytes_list": {"value": words(rng, 1)}} for i in range(26)}
        | {"history": {"int64_list": {"value": rng.integers(1 << 30, size=rng.integers(30))}}}
    )


CLICK = (
    {f"number{i}": tf.io.FixedLenFeature([], tf.float32) for i in range(13)}
    | {f"category{i}": tf.io.VarLenFeature(tf.string) for i in range(26)}
    | {"history": tf.io.RaggedFeature(tf.int64)}
)


def one_feature(title: str, count: int, kind: str, values: Callable[[Rng], Any], spec: tf.io.FixedLenFeature) -> Row:
    return Row(
        f"ParseExample, {title}",
        lambda x: tf.io.parse_example(x, {"x": spec}),
        lambda rng: examples(rng, count, lambda rng: {"x": {kind: {"value": values(rng)}}}),
    )


def sequences(rng: Rng) -> list[np.ndarray]:
    steps = [{"float_list": {"value": floats(rng, 16)}} for _ in range(100)]
    message = tf.train.SequenceExample(feature_lists={"feature_list": {"x": {"feature": steps}}})
    return [strings([message.SerializeToString()] * 256)]


def filled(table: Table, keys: tf.Variable, values: tf.Variable) -> Table:
    """The table gets its entries when the variables that hold them do."""
    inserted = table.insert(keys.initial_value, values.initial_value)
    tf.add_to_collection(tf.GraphKeys.TABLE_INITIALIZERS, inserted)
    return table


def table_rows(title: str, make: Callable[[], Table], width: tuple[int, ...]) -> list[Row]:
    def inputs(rng: Rng) -> list[np.ndarray]:
        return [rng.permutation(2 * COUNT)[:COUNT] * 7 + 1, floats(rng, COUNT, *width), rng.permutation(COUNT) * 7 + 1]

    return [
        Row(f"Find 200k, {title}", lambda k, v, wanted: filled(make(), k, v).lookup(wanted.value()), inputs),
        Row(f"Insert 200k, {title}", lambda k, v, new: filled(make(), k, v).insert(new.value(), v.value()), inputs),
    ]


def vocabulary(keys: tf.Variable, wanted: tf.Variable) -> tf.Tensor:
    entries = tf.lookup.KeyValueTensorInitializer(keys.initial_value, tf.range(COUNT, dtype=tf.int64))
    return tf.lookup.StaticHashTable(entries, -1).lookup(wanted.value())


def columns(rng: Rng) -> list[np.ndarray]:
    return [words(rng, 40_000).reshape(-1, 4), words(rng, 30_000).reshape(-1, 3), rng.integers(99, size=(10_000, 2))]


def characters(rng: Rng) -> list[np.ndarray]:
    return [rng.integers(32, 0x600, (10_000, 100), np.int32)]


ACCENTS = " Ünïcödé и кириллица"
tables = tf.lookup.experimental

ROWS = [
    on_words("Hash bucket, fast", lambda x: tf.strings.to_hash_bucket_fast(x, 1000)),
    on_words("Hash bucket, strong", lambda x: tf.strings.to_hash_bucket_strong(x, 1000, [1, 2])),
    on_words("Hash bucket, legacy", lambda x: tf.strings.to_hash_bucket(x, 1000)),
    on_words("Fingerprint", tf.fingerprint),
    on_words("StringLength", tf.strings.length),
    on_words("StringLower", tf.strings.lower),
    on_words("StringStrip", tf.strings.strip),
    on_words("Substr", lambda x: tf.strings.substr(x, 2, 4)),
    on_words("StringJoin", lambda x: tf.strings.join([x, x], "_")),
    on_words("ReduceJoin", lambda x: tf.strings.reduce_join(tf.reshape(x, [-1, 20]), 1, separator=" ")),
    on_words("UnsortedSegmentJoin", lambda x: tf.strings.unsorted_segment_join(x, np.arange(COUNT) % 999, 999)),
    on_words("StringNGrams", lambda x: tf.strings.ngrams(tf.reshape(x, [-1, 20]), [2, 3])),
    on_sentences("StringSplit", lambda x: raw.StringSplit(input=x, delimiter=" ")),
    on_sentences("StringSplitV2", lambda x: raw.StringSplitV2(input=x, sep="")),
    on_sentences("StringSplit into bytes", lambda x: raw.StringSplit(input=x, delimiter="")),
    on_sentences("StringLower", tf.strings.lower),
    on_sentences("StringLower in UTF-8", lambda x: tf.strings.lower(x, "utf-8"), ACCENTS),
    on_sentences("StringUpper in UTF-8", lambda x: tf.strings.upper(x, "utf-8"), ACCENTS),
    on_sentences("StringLength in UTF-8", lambda x: tf.strings.length(x, unit="UTF8_CHAR"), ACCENTS),
    on_sentences("RegexReplace", lambda x: tf.strings.regex_replace(x, "[0-9]+", "#")),
    on_sentences("UnicodeDecode", lambda x: raw.UnicodeDecodeWithOffsets(input=x, input_encoding="UTF-8"), ACCENTS),
    on_sentences("UnicodeTranscode from Latin-1", lambda x: tf.strings.unicode_transcode(x, "latin1", "UTF-8")),
    on_sentences("EncodeBase64", tf.io.encode_base64),
    Row("DecodeBase64, 10k", tf.io.decode_base64, lambda rng: [strings(map(base64.urlsafe_b64encode, sentences(rng)))]),
    Row("UnicodeEncode 1M", lambda x: tf.strings.unicode_encode(x.value(), "UTF-8"), characters),
    Row("UnicodeScript 1M", tf.strings.unicode_script, characters),
    Row("AsString, 200k integers", tf.as_string, lambda rng: [rng.integers(1 << 30, size=COUNT)]),
    Row("AsString, 200k floats", tf.as_string, lambda rng: [floats(rng, COUNT)]),
    Row("StringToNumber 200k", tf.strings.to_number, lambda rng: [strings(map(str, floats(rng, COUNT)))]),
    Row(
        "ParseExample, 4096 of 40 features", lambda x: tf.io.parse_example(x, CLICK), lambda r: examples(r, 4096, click)
    ),
    one_feature(
        "1024 of 784 floats", 1024, "float_list", lambda r: floats(r, 784), tf.io.FixedLenFeature(784, "float32")
    ),
    one_feature(
        "1024 of 512 tokens",
        1024,
        "int64_list",
        lambda rng: rng.integers(30_000, size=512),
        tf.io.FixedLenFeature(512, tf.int64),
    ),
    one_feature("256 of 100 kB", 256, "bytes_list", lambda r: [r.bytes(100_000)], tf.io.FixedLenFeature([], "string")),
    Row(
        "ParseSequenceExample, 256 of 100 steps",
        lambda x: tf.io.parse_sequence_example(x, None, {"x": tf.io.FixedLenSequenceFeature(16, tf.float32)})[1],
        sequences,
    ),
    Row(
        "DecodeCSV, 20k records",
        lambda x: tf.io.decode_csv(x, [[0.0]] * 8 + [[0], [""]]),
        lambda rng: [strings(",".join(map(str, row)) + ',123,"a, b"' for row in floats(rng, 20_000, 8))],
    ),
    Row("DecodeRaw 16 MB", lambda x: tf.io.decode_raw(x, tf.uint8), lambda rng: [strings([rng.bytes(1 << 16)] * 256)]),
    Row(
        "DecodeCompressed 2 MB",
        lambda x: tf.io.decode_compressed(x, "ZLIB"),
        lambda rng: [strings([zlib.compress(b"".join(sentences(rng)))])],
    ),
    Row("SerializeTensor 16 MB", tf.io.serialize_tensor, lambda rng: [floats(rng, 4 << 20)]),
    Row(
        "ParseTensor 16 MB",
        lambda x: tf.io.parse_tensor(x[0], tf.float32),
        lambda rng: [strings([tf.make_tensor_proto(floats(rng, 4 << 20)).SerializeToString()])],
    ),
    Row("Find 200k, vocabulary", vocabulary, lambda rng: [strings(map("Word{:x}".format, range(COUNT))), words(rng)]),
    *table_rows("mutable table", lambda: tables.MutableHashTable(tf.int64, tf.float32, 0.0), ()),
    *table_rows("table of 32 floats", lambda: tables.MutableHashTable(tf.int64, tf.float32, [0.0] * 32), (32,)),
    *table_rows("dense table", lambda: tables.DenseHashTable(tf.int64, tf.float32, 0.0, -1, -2), ()),
    Row("SparseCross hashed, 240k", lambda *c: tf.sparse.cross_hashed([x.value() for x in c], 10**6), columns),
    Row("SparseCross joined, 240k", lambda *c: tf.sparse.cross([x.value() for x in c]), columns),
    Row(
        "Bucketize 1M",
        lambda x: raw.Bucketize(input=x, boundaries=list(np.linspace(-2, 2, 30))),
        lambda r: [floats(r, 1 << 20)],
    ),
]
