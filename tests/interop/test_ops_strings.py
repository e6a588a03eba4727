import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from harness import random_array

ops = tf.raw_ops
TEXTS = np.array([b"", b"abc", b"aab ab", b"s3://x", "héé".encode(), b"a\nb", b"abc\n", b"a\0b", b"a\xffb"], object)
PATTERNS = [
    "",
    "a*",
    "(a+)(b)",
    "^s3://.*",
    "h.+",
    "a.b",
    "abc$",
    "(?s).*c.",
    "a|abc",
    r"\bab",
    "(x)?b",
    "[[:alpha:]]+",
]


def text(value):
    return np.array(value, object)


def test_join(compare, rng):
    a, b = random_array(rng, (2, 2, 3, 4), tf.string)
    compare(lambda a, b, c: [tf.string_join([c, a, b], "\0, "), tf.string_join([c])], a, b, text(b"x"))
    compare.fails(lambda a, b: tf.string_join([a, b]), a, b[0])

    def joins(x):
        return [
            ops.ReduceJoin(inputs=x, reduction_indices=tf.constant(axes, tf.int32), keep_dims=keep, separator="-")
            for axes in ([], 1, [-1], [0, 2], [2, 0], [1, 2, 0])
            for keep in (False, True)
        ]

    compare(joins, a)
    compare(joins, a[:, :0])
    for axes in [3], [1, -2]:
        compare.fails(lambda x, axes: ops.ReduceJoin(inputs=x, reduction_indices=axes), a, np.int32(axes))


def test_sharded_names(compare):
    def names(base, n):
        return ops.ShardedFilename(basename=base, shard=3, num_shards=n), ops.ShardedFilespec(
            basename=base, num_shards=n
        )

    compare(names, text(b"a/b"), np.int32(123456))


@pytest.mark.parametrize("pattern", PATTERNS)
def test_patterns(compare, pattern):
    rewrite = r"<\1\\\0>" if "(a" in pattern or "(x" in pattern else r"<\0>"

    def build(x, fed):
        results = [ops.StaticRegexFullMatch(input=x, pattern=pattern), ops.RegexFullMatch(input=x, pattern=fed)]
        for every in False, True:
            results.append(ops.StaticRegexReplace(input=x, pattern=pattern, rewrite=rewrite, replace_global=every))
            results.append(ops.RegexReplace(input=x, pattern=fed, rewrite=rewrite, replace_global=every))
        return results

    compare(build, TEXTS, text(pattern.encode()))


def test_bad_and_costly_patterns(compare):
    def match(x, pattern):
        return ops.RegexFullMatch(input=x, pattern=pattern)

    for pattern in b"(", rb"(a)\1":
        compare.fails(match, TEXTS, text(pattern))
    compare(match, text(b"ab" * 10_000), text(b"(a|b)*"))
    with pytest.raises(tf.errors.ResourceExhaustedError, match="backtracks"):
        compare.on_flowd(match, text(b"a" * 100 + b"!"), text(b"(a|aa)+"))
    with pytest.raises(tf.errors.InvalidArgumentError, match="number of a group"):
        compare.on_flowd(lambda x: tf.regex_replace(x, "a", r"\1"), TEXTS)


def test_as_string(compare, rng):
    widths = [{}, {"width": 7}, {"width": 7, "fill": "0"}, {"width": 90, "fill": "-"}, {"fill": "+"}]
    styles = [*widths, {"precision": 2}, {"scientific": True}, {"shortest": True, "precision": 3}]
    for types, options in [
        ("int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool", widths),
        ("float16 bfloat16 float32 float64 complex64 complex128", styles),
    ]:
        arrays = [random_array(rng, (2, 3), dtype) for dtype in types.split()]
        compare(lambda *xs, options=options: [tf.as_string(x, **option) for x in xs for option in options], *arrays)
    compare(tf.as_string, np.array([np.nan, -np.inf, -0.0, 1e300]))
    compare(lambda x: [tf.as_string(x, **option) for option in widths], TEXTS[:5])
    compare.fails(lambda x: tf.as_string(x, precision=2), np.int32(1))
    compare.fails(lambda x: tf.as_string(x, fill="n"), np.float32(1))


@pytest.mark.parametrize("summarize", [-1, 1, 3])
def test_format(compare, rng, summarize):
    shapes = [(), (6,), (7, 2), (3, 7, 8)]
    arrays = [random_array(rng, shape, dtype) for shape in shapes for dtype in ("float32", "int8", "bool", "float64")]
    arrays += [np.zeros(0), TEXTS, text(b'say "a"\n')]
    compare(lambda *xs: [tf.strings.format("<{}> {}", (x, 1), summarize=summarize) for x in xs], *arrays)


def test_printing(server, tmp_path):
    value = tf.Print(tf.constant(5), [[1, 2], 3], "once ", first_n=1)
    prints = [tf.print("a\x1b[2J\nb"), tf.print("row", 1, output_stream=f"file://{tmp_path}/out")]
    with server.session() as session:
        assert [session.run([value, prints])[0] for _ in range(2)] == [5, 5]
        with pytest.raises(tf.errors.PermissionDeniedError):
            session.run(tf.print("x", output_stream=f"file://{tmp_path}/../out"))
    log = server.log.read_text()
    assert log.count("once [1 2][3]") == 1 and log.count("[2J") == 2 and "\x1b" not in log
    assert all(line.startswith("flowd: ") for line in log.splitlines())
    assert (tmp_path / "out").read_text() == "row 1\n" * 2
