"""Datasets and readers that read files, and those that write them."""

import gzip
import zlib

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from datasets import AUTOTUNE, Dataset, R, assert_reads_like_stock, drain, plain, read
from tensorflow.python.data.experimental.ops import readers

COMPRESSORS = {"": bytes, "GZIP": gzip.compress, "ZLIB": zlib.compress}
compressions = pytest.mark.parametrize("compression", COMPRESSORS)


@pytest.fixture
def write(shared_server, request):
    """Makes a file that the shared server may read."""
    directory = shared_server.log.parent / f"files-{zlib.crc32(request.node.name.encode())}"
    directory.mkdir()

    def write(name, contents=None, compression=""):
        if contents is not None:
            (directory / name).write_bytes(COMPRESSORS[compression](contents))
        return str(directory / name)

    return write


def record_file(write, name, records, compression=""):
    with tf.io.TFRecordWriter(write(name), compression) as writer:
        for record in records:
            writer.write(record)
    return write(name)


def values(server, make):
    return read(server.target, make)[1]


@compressions
def test_tf_records(shared_server, write, rng, compression):
    records = [rng.bytes(size) for size in (5, 0, 70_000, 300_000, 61_000, 1)]
    files = [
        record_file(write, name, some, compression) for name, some in zip("abc", [records, [], [b"z"]], strict=True)
    ]
    _, elements = assert_reads_like_stock(shared_server, lambda: tf.data.TFRecordDataset(files, compression))
    assert elements == [*records, b"z"]
    assert_reads_like_stock(shared_server, lambda: tf.data.TFRecordDataset(files, compression, num_parallel_reads=2))


def test_a_bad_file_costs_only_its_rest(shared_server, write):
    with open(record_file(write, "good", [b"one", b"two"]), "rb") as file:
        good = file.read()
    files = [
        write("cut", good[:-3]),
        write("flipped", good.replace(b"two", b"twp")),
        write("missing"),
        write("compressed", good, "GZIP"),
        "/etc/passwd",
        write("good"),
    ]
    lost = "DataLossError"
    expected = [b"one", lost, b"one", lost, "NotFoundError", lost, "PermissionDeniedError", b"one", b"two"]
    assert values(shared_server, lambda: tf.data.TFRecordDataset(files)) == expected
    cut = write("cut.gz", gzip.compress(good)[:-12])
    assert values(shared_server, lambda: tf.data.TFRecordDataset([cut, write("good")], "GZIP"))[-2:] == [lost, lost]
    assert values(shared_server, lambda: tf.data.TFRecordDataset(files[-1], "gz")) == ["InvalidArgumentError"]


@compressions
def test_text_lines(shared_server, write, compression):
    contents = [b"a\r\n\nb\n" + b"long" * 70_000 + b"\r\nlast", b"", b"\n"]
    files = [write(str(i), text, compression) for i, text in enumerate(contents)]
    _, lines = assert_reads_like_stock(shared_server, lambda: tf.data.TextLineDataset(files, compression))
    assert len(lines) == 6


def test_gzip_members_are_joined(shared_server, write):
    joined = write("joined", gzip.compress(b"a\nb") + gzip.compress(b"") + gzip.compress(b"c\nd\n"))
    assert values(shared_server, lambda: tf.data.TextLineDataset(joined, "GZIP")) == [b"a", b"bc", b"d"]


@compressions
def test_fixed_length_records(shared_server, write, compression):
    files = [write(name, b"HH" + name.encode() * 3 + b"xyzF", compression) for name in "ab"]
    _, records = assert_reads_like_stock(
        shared_server, lambda: tf.data.FixedLengthRecordDataset(files, 3, 2, 1, compression_type=compression)
    )
    assert records == [b"aaa", b"xyz", b"bbb", b"xyz"]
    uneven = values(shared_server, lambda: tf.data.FixedLengthRecordDataset(files[0], 4, 2, 1, None, compression))
    assert uneven == ["InvalidArgumentError"]


CSV = b'id,text,score\r\n1,"a,""b""\nc",0.5\n2,,NA\r3,x\n4,y,oops\n5,"",1e3'


@pytest.mark.parametrize("columns", [{}, {"select_cols": [0, 1]}, {"exclude_cols": [1]}])
def test_csv(shared_server, write, columns):
    defaults = [tf.int32, "none", -1.0]
    defaults = defaults[:2] if "select_cols" in columns else defaults[::2] if columns else defaults

    def dataset(path):
        return lambda: readers.CsvDatasetV2(path, defaults, "GZIP", header=True, na_value="NA", **columns)

    expected = assert_reads_like_stock(shared_server, dataset(write("plain", CSV, "GZIP")))
    assert len(expected[1]) == 5
    assert read(shared_server.target, dataset(write("marked", b"\xef\xbb\xbf" + CSV + b"\r\n", "GZIP"))) == expected


def test_examples_from_files(shared_server, write):
    def example(number):
        message = tf.train.Example()
        message.features.feature["dense"].float_list.value.extend([number, 0.5])
        message.features.feature["ids"].int64_list.value.extend(range(number % 3))
        message.features.feature["also"].bytes_list.value.extend([b"w"] * (number % 2))
        return message.SerializeToString()

    files = [record_file(write, str(part), map(example, range(part, 30, 3))) for part in range(3)]
    features = {
        "dense": tf.io.FixedLenFeature([2], tf.float32),
        "ids": tf.io.VarLenFeature(tf.int64),
        "also": tf.io.RaggedFeature(tf.string),
        "absent": tf.io.FixedLenFeature([], tf.int64, 7),
    }

    def batches():
        return Dataset.from_tensor_slices(files).interleave(tf.data.TFRecordDataset, 2, 1, AUTOTUNE).batch(8)

    parsed = assert_reads_like_stock(
        shared_server, lambda: batches().apply(tf.data.experimental.parse_example_dataset(features, 2))
    )
    assert values(shared_server, lambda: batches().map(lambda x: tf.io.parse_example(x, features))) == parsed[1]


@compressions
def test_writing_records(shared_server, write, compression):
    dataset = R(50).map(lambda x: tf.strings.reduce_join(tf.as_string(tf.range(x * 300))))
    with shared_server.session() as session:
        session.run(tf.data.experimental.TFRecordWriter(write("out"), compression).write(dataset))
    written = list(tf.io.tf_record_iterator(write("out"), tf.io.TFRecordOptions(compression)))
    assert written == ["".join(map(str, range(count * 300))).encode() for count in range(50)]


def test_file_cache(shared_server, write):
    def cached(source):
        return values(shared_server, lambda: source().map(lambda x: (x, [tf.as_string(x)])).cache(write("cache")))

    assert len(values(shared_server, lambda: R(9).cache(write("cache")).take(2))) == 2  # This leaves no cache.
    first = cached(lambda: R(5))
    assert len(first) == 5 and cached(lambda: R(100, 200)) == first
    assert "DataLossError" in values(shared_server, lambda: Dataset.from_tensors(0.5).cache(write("cache")))


def test_table_from_dataset(compare):
    def build():
        initializer = tf.data.experimental.DatasetInitializer(R(5).map(lambda x: (x, tf.as_string(x * x))))
        table = tf.lookup.StaticHashTable(initializer, "none")
        with tf.control_dependencies([table.initializer]):
            return table.lookup(tf.constant([3, 9], tf.int64))

    assert compare(build).tolist() == [b"9", b"none"]


READERS = {
    "identity": tf.IdentityReader,
    "whole file": tf.WholeFileReader,
    "lines": lambda: tf.TextLineReader(skip_header_lines=1),
    "records": tf.TFRecordReader,
    "fixed": lambda: tf.FixedLengthRecordReader(5, 2, 3),
    "overlapping": lambda: tf.FixedLengthRecordReader(5, 2, 1, hop_bytes=3),
    "spaced": lambda: tf.FixedLengthRecordReader(2, hop_bytes=9),
}


@pytest.mark.parametrize("name", READERS)
def test_queue_readers(shared_server, write, name):
    files = [record_file(write, str(count), [b"a\nb\n"] * count) for count in (4, 1, 3)]
    reader, queue = READERS[name](), tf.FIFOQueue(9, tf.string, ())
    fill, close, reset = queue.enqueue_many([files]), queue.close(), reader.reset()
    one, several = reader.read(queue), reader.read_up_to(queue, 3)
    counts = reader.num_records_produced(), reader.num_work_units_completed()

    def run(session):
        with session:
            session.run(fill)
            session.run(close)
            results = [session.run(one), session.run(counts), drain(session, several), session.run(counts)]
            session.run(reset)
            return plain([*results, session.run(counts)])

    assert run(shared_server.session()) == run(tf.Session())


def test_a_reader_that_times_out_loses_nothing(shared_server):
    reader, queue = tf.IdentityReader(), tf.FIFOQueue(9, tf.string, ())
    key, state = reader.read(queue)[0], reader.serialize_state()
    with shared_server.session() as session:
        start = session.run(state)
        with pytest.raises(tf.errors.DeadlineExceededError):
            session.run(key, options=tf.RunOptions(timeout_in_ms=50))
        assert session.run([key, queue.enqueue("work")])[0] == b"work"
        assert session.run(reader.num_records_produced()) == 1
        session.run(reader.restore_state(start))
        assert session.run(reader.num_records_produced()) == np.int64(0)
