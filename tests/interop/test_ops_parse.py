import gzip
import zlib

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from google.protobuf import json_format
from harness import Flowd, assert_same, random_array
from op_cases import Case, check_cases, check_failures

ops = tf.raw_ops
KINDS = {"f": tf.float32, "i": tf.int64, "s": tf.string}


def texts(*values):
    return np.array(values, object)


def text(value):
    return np.array(value, object)


def feature(rng, kind, count):
    if kind == "f":
        return tf.train.Feature(float_list={"value": rng.standard_normal(count)})
    if kind == "i":
        return tf.train.Feature(int64_list={"value": rng.integers(-9, 9, count) << rng.integers(0, 60, count)})
    return tf.train.Feature(
        bytes_list={"value": [rng.bytes(rng.choice([0, 3, 3, 3, 200, 3000])) for _ in range(count)]}
    )


def plain_features(rng):
    present = {"unused": feature(rng, "s", 1)}
    for kind in KINDS:
        present[f"fixed {kind}"] = feature(rng, kind, 6)
        for name, count in ("default", 2), ("rows", 2 * rng.integers(3)), ("sparse", None), ("ragged", None):
            if rng.random() < 0.7:
                present[f"{name} {kind}"] = feature(rng, kind, rng.integers(4) if count is None else count)
    return tf.train.Features(feature=present)


def plain_specs(padded=True, ragged=True):
    specs = {}
    for kind, dtype in KINDS.items():
        default = ["x", "y"] if kind == "s" else [7, 8]
        specs[f"fixed {kind}"] = tf.io.FixedLenFeature([2, 3], dtype)
        specs[f"default {kind}"] = tf.io.FixedLenFeature([2], dtype, tf.constant(default, dtype))
        specs[f"sparse {kind}"] = tf.io.VarLenFeature(dtype)
        if padded:
            specs[f"rows {kind}"] = tf.io.FixedLenSequenceFeature([2], dtype, True, tf.constant(default[0], dtype))
        if ragged:
            specs[f"ragged {kind}"] = tf.io.RaggedFeature(dtype, row_splits_dtype=tf.int32 if kind == "i" else tf.int64)
    return specs


def components(parsed):
    return tf.nest.flatten(parsed, expand_composites=True)


def shaped(tensor, *shape):
    tensor.set_shape(shape)
    return tensor


@pytest.mark.parametrize("count", [0, 1, 300])
def test_a_batch_of_examples(compare, rng, count):
    batch = texts(*(tf.train.Example(features=plain_features(rng)).SerializeToString() for _ in range(count)))
    compare(lambda x: components(tf.io.parse_example(shaped(x, None), plain_specs())), batch, tolerance=0)


def test_the_single_and_the_older_example_ops(compare, rng):
    def build(x):
        types = {"sparse_types": [tf.string], "dense_shapes": [[2, 3], [None, 2]]}
        keys = {"sparse_keys": ["sparse s"], "dense_keys": ["fixed f", "rows i"]}
        defaults = [np.zeros(0, np.float32), np.int64(5)]
        return [
            components(tf.io.parse_single_example(shaped(x), plain_specs())),
            ops.ParseExample(serialized=[x, x], names=["a", "b"], dense_defaults=defaults, **keys, **types),
            ops.ParseSingleExample(serialized=x, num_sparse=1, dense_defaults=defaults, **keys, **types),
        ]

    for _ in range(3):
        # Joined messages are one message, in which the later entries count.
        joined = b"".join(tf.train.Example(features=plain_features(rng)).SerializeToString() for _ in range(2))
        compare(build, text(joined), tolerance=0)


def test_sequence_examples(compare, rng):
    def message():
        lists = {}
        for kind in KINDS:
            for name in "dense", "optional", "sparse", "ragged":
                sizes = [2 if name in ("dense", "optional") else rng.integers(4) for _ in range(rng.integers(4))]
                if name == "dense" or rng.random() < 0.7:
                    lists[f"{name} {kind}"] = {"feature": [feature(rng, kind, size) for size in sizes]}
        context = plain_features(rng)
        for kind in KINDS:  # TensorFlow fails if no example of a batch has a feature that has a default.
            context.feature[f"default {kind}"].CopyFrom(feature(rng, kind, 2))
        return tf.train.SequenceExample(context=context, feature_lists={"feature_list": lists}).SerializeToString()

    def build(batch, one):
        lists = {}
        for kind, dtype in KINDS.items():
            lists[f"dense {kind}"] = tf.io.FixedLenSequenceFeature([2], dtype)
            lists[f"optional {kind}"] = tf.io.FixedLenSequenceFeature([1, 2], dtype, allow_missing=True)
            lists[f"sparse {kind}"] = tf.io.VarLenFeature(dtype)
            lists[f"ragged {kind}"] = tf.io.RaggedFeature(dtype)
        older = {
            "feature_list_dense_missing_assumed_empty": ["optional i"],
            "context_sparse_keys": ["sparse f"],
            "context_sparse_types": [tf.float32],
            "context_dense_keys": ["fixed i"],
            "context_dense_defaults": [np.zeros(0, np.int64)],
            "context_dense_shapes": [[6]],
            "feature_list_sparse_keys": ["sparse s"],
            "feature_list_sparse_types": [tf.string],
            "feature_list_dense_keys": ["optional i"],
            "feature_list_dense_types": [tf.int64],
            "feature_list_dense_shapes": [[2]],
        }
        counts = dict.fromkeys(["Ncontext_sparse", "Ncontext_dense", "Nfeature_list_sparse", "Nfeature_list_dense"], 1)
        return [
            components(tf.io.parse_sequence_example(shaped(batch, None), plain_specs(padded=False), lists)),
            components(tf.io.parse_single_sequence_example(shaped(one), plain_specs(padded=False), lists)),
            ops.ParseSequenceExample(serialized=batch, debug_name=texts(), **older, **counts),
            ops.ParseSingleSequenceExample(serialized=one, debug_name="", **older),
        ]

    for count in 1, 3, 100:
        compare(build, texts(*(message() for _ in range(count))), text(message()), tolerance=0)


def test_numbers_that_are_not_packed(compare):
    def example(key, kind, values):
        for number, prefix in (kind, b""), (2, b"\x0a\x01" + key), (1, b""), (1, b""):
            values = prefix + bytes([number << 3 | 2, len(values)]) + values
        return values

    floats = b"".join(b"\x0d" + np.float32(value).tobytes() for value in (1.5, -2))
    specs = {"f": tf.io.FixedLenFeature([2], tf.float32), "i": tf.io.FixedLenFeature([2], tf.int64)}
    message = example(b"f", 2, floats) + example(b"i", 3, b"\x08\x05\x08\xac\x02")
    parsed = compare(lambda x: tf.io.parse_example(x, specs), texts(message))
    assert parsed["i"].tolist() == [[5, 300]] and parsed["f"].tolist() == [[1.5, -2]]


def test_a_bad_example_is_named(compare, rng):
    def example(**features):
        return tf.train.Example(features={"feature": features}).SerializeToString()

    good = example(a=feature(rng, "f", 2))
    for bad, cause in [
        (example(), r"a (data type: float) is required"),
        (example(a=feature(rng, "f", 3)), "values size: 3"),
        (example(a=feature(rng, "i", 2)), "Expected type: float, not int64"),
        (good[:3], "not a valid message"),
    ]:
        error = compare.fails(
            lambda x: tf.io.parse_example(x, {"a": tf.io.FixedLenFeature([2], tf.float32)}),
            texts(*[good] * 2000, bad, *[good] * 2000, bad),
        )
        assert "Example 2000 of the batch" in error.message and cause in error.message


def test_damaged_examples_are_refused_or_read(shared_server, rng):
    features = plain_features(rng)
    for each in features.feature.values():
        if each.HasField("bytes_list"):  # Or most damage would fall within strings.
            each.bytes_list.value[:] = [value[:3] for value in each.bytes_list.value]
    message = np.frombuffer(tf.train.Example(features=features).SerializeToString(), np.uint8)
    serialized = tf.placeholder(tf.string, [None])
    lists = {"sparse s": tf.io.VarLenFeature(tf.string), "rows i": tf.io.FixedLenSequenceFeature([], tf.int64, True)}
    parsed = [tf.io.parse_example(serialized, plain_specs()), tf.io.parse_sequence_example(serialized, {}, lists)]
    refused = 0
    with shared_server.session() as session:
        for attempt in range(400):
            damaged = message.copy()
            damaged[rng.integers(len(damaged), size=3)] = rng.integers(256, size=3)
            damaged[0] = [0x0A, 0x12][attempt % 2]
            try:
                session.run(components(parsed[attempt % 2]), {serialized: [damaged.tobytes()]})
            except tf.errors.InvalidArgumentError:
                refused += 1
    assert 50 < refused < 400


def test_examples_from_json(compare, rng):
    examples = [tf.train.Example(features=plain_features(rng)) for _ in range(3)] + [tf.train.Example()]
    written = [json_format.MessageToJson(e, preserving_proto_field_name=i == 1) for i, e in enumerate(examples)]
    decoded = compare.on_flowd(tf.io.decode_json_example, texts(*written))
    assert [tf.train.Example.FromString(message) for message in decoded] == examples
    for bad in "{]", '{"feature": {}}', '{"features": {"feature": {"a": {"int64List": {"value": [1.5]}}}}}':
        compare.fails(tf.io.decode_json_example, texts(bad))


DEFAULTS = (texts(b"none"), np.array([7], np.int32), np.zeros(0, np.float32), np.array(0.5), np.array([9]))


def test_csv(compare):
    records = texts("a,1,2.5,1e-3,-4", '"x,""y""\n", 2 ,"3",,', ',,-inf,NA,"NA"', '"",+3,.5,5.,1')
    check_cases(
        compare,
        [
            Case("DecodeCSV", records.reshape(2, 2), DEFAULTS, na_value="NA"),
            Case("DecodeCSV", records, DEFAULTS[1:3], select_cols=[1, 2]),
            Case("DecodeCSV", texts('a"b;', '"c;1'), DEFAULTS[:2], field_delim=";", use_quote_delim=False),
        ],
    )
    bad = ["", "a,1", "a,1,2,3", "a,1,", "a,x,1", "a,1.5,1", "a,3000000000,1", 'a"b,1,1', '"a,1,1', '"a"b,1,1']
    check_failures(compare, [Case("DecodeCSV", texts(record), DEFAULTS[:3]) for record in bad])


def test_csv_as_spreadsheets_save_it(compare):
    def build(records):
        return tf.io.decode_csv(records, [[""], [0], [""]])

    saved = compare.on_flowd(build, texts(b"\xef\xbb\xbfa,1,b\r", b'c,2,"d"\r\n', b"e,3,\r"))
    assert_same(saved, compare(build, texts(b"a,1,b", b'c,2,"d"', b"e,3,")))
    assert "Expect 3 fields but have 1" in compare.fails(build, texts("a;1;b")).message


def test_numbers_from_text(compare, rng):
    scattered = rng.standard_normal(3000) * 10.0 ** rng.integers(-45, 45, 3000)
    written = [f"{value:.{rng.integers(22)}{rng.choice(list('efg'))}}" for value in scattered]
    ties = ["16777217", "16777217.000000001", "9007199254740993", "1.00000005960464478", "8.000000476837158203"]
    floats = texts(*written, *ties, " 1.5\t", "+2", "-0", "1e400", "1e-400", "nan", "-Infinity", "0x1.8p1", "5.", ".5")
    cases = [Case("StringToNumber", floats, out_type=dtype) for dtype in (tf.float32, tf.float64)]
    bad = [Case("StringToNumber", text(t), out_type=tf.float32) for t in ("", "1,5", "1e", "+-1", ".", "1 2", "1\0")]
    for dtype in tf.int32, tf.int64, tf.uint32, tf.uint64:
        cases.append(Case("StringToNumber", texts(str(dtype.min), str(dtype.max), " +007 "), out_type=dtype))
        bad += [Case("StringToNumber", text(str(n)), out_type=dtype) for n in (dtype.min - 1, dtype.max + 1, "-")]
    check_cases(compare, cases)
    check_failures(compare, bad)


def test_raw_bytes(compare, rng):
    rows = texts(*(bytes(rng.integers(1, 100, 32, np.uint8)) for _ in range(6))).reshape(2, 3)
    cases = [Case("DecodeRaw", empty, out_type=tf.int32) for empty in (texts(), texts(b""))]
    for little in True, False:
        for dtype in tf.uint8, tf.int16, tf.half, tf.float32, tf.int64, tf.complex64, tf.complex128:
            cases.append(Case("DecodeRaw", rows, out_type=dtype, little_endian=little))
        for dtype in tf.int8, tf.uint16, tf.int32, tf.float64:
            uneven = texts(b"", b"abc", b"0123456789abcdefgh")
            cases.append(Case("DecodePaddedRaw", uneven, 16, out_type=dtype, little_endian=little))
    check_cases(compare, cases)
    bad = [Case("DecodeRaw", given, out_type=tf.int16) for given in (texts(b"abc"), texts(b"ab", b"abcd"))]
    check_failures(compare, bad + [Case("DecodePaddedRaw", rows, size, out_type=tf.int16) for size in (0, -2, 3)])


def test_serialized_tensors(compare, rng):
    def both_ways(x):
        serialized = tf.io.serialize_tensor(x)
        return serialized, tf.io.parse_tensor(serialized, x.dtype)

    types = tf.float32, tf.string, tf.bool, tf.int64, tf.bfloat16, tf.complex64
    arrays = [random_array(rng, shape, dtype) for dtype in types for shape in ([], [0, 2], [2, 3])]
    compare(lambda *inputs: [both_ways(x) for x in inputs], *arrays)
    proto = tf.make_tensor_proto(np.arange(4, dtype=np.int32)).SerializeToString()
    check_failures(compare, [Case("ParseTensor", text(given), out_type=tf.float32) for given in (proto, b"bogus")])
    # A field that flowd uses for itself, in messages that it has decoded.
    marked = proto + b"\x81\xd0\xac\xf3\x0e" + b"\x01" * 8
    check_cases(compare, [Case("ParseTensor", text(marked), out_type=tf.int32)])


def test_base64(compare, rng):
    def build(x):
        encoded = [tf.io.encode_base64(x, pad) for pad in (False, True)]
        return encoded, [tf.io.decode_base64(each) for each in encoded]

    compare(build, texts(*(rng.bytes(size) for size in range(40))))
    check_failures(compare, [Case("DecodeBase64", text(t)) for t in ("a", "ab+d", "ab=", "a=cd", "abcd====", "ab\n")])


def test_decompression(compare, rng):
    data = bytes(rng.integers(0, 4, 500_000, np.uint8))
    packed = {"": data, "ZLIB": zlib.compress(data), "GZIP": gzip.compress(data) + gzip.compress(b"more")}
    # One frame with a block of 5 repeats.
    packed["ZSTD"] = bytes.fromhex("28b52ffd20052b000061")
    check_cases(compare, [Case("DecodeCompressed", texts(p, p), compression_type=kind) for kind, p in packed.items()])
    check_failures(compare, [Case("DecodeCompressed", texts(b"plain text"), compression_type=k) for k in packed if k])
    with pytest.raises(tf.errors.DataLossError, match="ends too soon"):
        compare.on_flowd(lambda x: tf.io.decode_compressed(x, "ZLIB"), text(packed["ZLIB"][:-9]))


def test_decompression_stops_at_the_memory_limit(tmp_path):
    with Flowd(tmp_path, "--memory-limit=32M") as server, pytest.raises(tf.errors.ResourceExhaustedError):
        server.session().run(tf.io.decode_compressed(gzip.compress(bytes(1 << 20)) * 1000, "GZIP"))


def test_a_message_that_quotes_bytes_is_still_text(compare):
    with pytest.raises(tf.errors.InvalidArgumentError, match="could not correctly convert"):
        compare.on_flowd(tf.strings.to_number, text(b"\xff\xfe1"))
