import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from harness import random_array

ops = tf.raw_ops
REAL = ["float16", "bfloat16", "float32", "float64", "int8", "uint8", "int16", "uint16", "int32", "int64"]


@pytest.fixture
def both(shared_server):
    """Runs a list of summaries on flowd and in-process, and returns pairs of messages."""

    def run(summaries):
        with shared_server.session() as session, tf.Session() as stock:
            pairs = zip(session.run(summaries), stock.run(summaries), strict=True)
        return [[tf.Summary.FromString(data) for data in pair] for pair in pairs]

    return run


def test_scalars_tensors_and_merging(both, rng):
    summaries = [ops.ScalarSummary(tags=[f"{t}/a", f"{t}/b"], values=random_array(rng, 2, t)) for t in REAL]
    summaries.append(tf.summary.scalar("zero", 0.0))
    summaries.append(tf.summary.text("text", tf.constant([["a", ""], ["é", "b"]])))
    summaries.append(tf.summary.tensor_summary("tensor", tf.constant([1.5, 2]), summary_description="some"))
    summaries += [ops.TensorSummary(tensor=[True, False]) for _ in range(2)]
    for actual, expected in both([*summaries, tf.summary.merge(summaries)]):
        assert actual == expected


def test_histograms(both, rng):
    arrays = [random_array(rng, (30, 40), dtype) for dtype in REAL]
    arrays += [np.zeros(0), np.array([0, 1e-12, -1e-12, 1e-13, 1e30, -1e30])]
    arrays.append(rng.choice([-1, 1], 50_000) * 10 ** rng.uniform(-14, 22, 50_000))
    for actual, expected in both([ops.HistogramSummary(tag="h", values=array) for array in arrays]):
        assert actual == expected


def test_images(both, rng):
    arrays = [rng.integers(256, size=(4, 5, 6, channels), dtype=np.uint8) for channels in (1, 3, 4)]
    arrays += [rng.random((2, 5, 6, 3), np.float32) - shift for shift in (0, 0.7)]
    arrays[-1][0, 1, 2, 0] = np.nan
    arrays.append(np.zeros((1, 2, 2, 1)))
    summaries = [ops.ImageSummary(tag="i", tensor=array, max_images=most) for array in arrays for most in (1, 3)]
    png = tf.placeholder(tf.string)
    pixels = tf.image.decode_png(png)
    with tf.Session() as stock:
        for actual, expected in both(summaries):
            for value in [*actual.value, *expected.value]:
                value.image.encoded_image_string = stock.run(pixels, {png: value.image.encoded_image_string}).tobytes()
            assert actual == expected


def test_mistakes(compare):
    for bad in np.nan, np.inf:
        compare.fails(lambda x: ops.HistogramSummary(tag="h", values=x), np.float32([1, bad]))
    compare.fails(lambda x: ops.ScalarSummary(tags=["a"], values=x), np.float32([1, 2]))
    compare.fails(lambda x: tf.summary.merge([ops.ScalarSummary(tags="a", values=x)] * 2), np.float32(1))
    compare.fails(lambda x: tf.summary.merge([x]), np.array(b"\xff", object))
    for shape in (1, 2, 2, 2), (1, 0, 2, 3), (2, 2):
        compare.fails(lambda x: ops.ImageSummary(tag="i", tensor=x), np.zeros(shape, np.float32))


def test_audio(compare, rng):
    def build(clips):
        return [tf.summary.audio("a", clips, 8000.5, count) for count in (1, 3)]

    for shape in [4, 50], [2, 10, 3], [1, 0]:
        compare(build, random_array(rng, shape, tf.float32))
    compare.fails(build, np.zeros(5, np.float32))


def test_event_files(shared_server, rng):
    directory, ops = tf.placeholder(tf.string, []), tf.raw_ops
    writer = ops.SummaryWriter(shared_name="events")
    at = {"writer": writer, "step": 7}
    sound = random_array(rng, [1, 9], tf.float32)
    steps = [
        ops.CreateSummaryFileWriter(
            writer=writer, logdir=directory, max_queue=9, flush_millis=9, filename_suffix=".v2"
        ),
        ops.WriteSummary(**at, tensor=["a", "b"], tag="text", summary_metadata=b"\x12\x01n"),
        ops.WriteSummary(**at, tensor=1.5, tag="loss", summary_metadata=""),
        ops.WriteScalarSummary(**at, tag="count", value=3),
        ops.WriteAudioSummary(**at, tag="sound", tensor=sound, sample_rate=100),
        ops.WriteRawProtoSummary(**at, tensor=[tf.summary.scalar("a", 1), tf.summary.scalar("b", 2)]),
        ops.WriteGraphSummary(**at, tensor=tf.GraphDef(node=[{"name": "n"}]).SerializeToString()),
        ops.ImportEvent(writer=writer, event=tf.Event(step=9, log_message={"message": "hello"}).SerializeToString()),
        ops.WriteHistogramSummary(**at, tag="spread", values=[True, False, True]),
        ops.WriteImageSummary(**at, tag="i", tensor=np.ones([1, 2, 3, 1], np.float32), bad_color=np.ones(4, np.uint8)),
        ops.FlushSummaryWriter(writer=writer),
        ops.CloseSummaryWriter(writer=writer),
    ]

    def events(target, name):
        folder = shared_server.log.parent / "logs" / name
        with tf.Session(target) as session:
            for step in steps:
                session.run(step, {directory: str(folder)})
            with pytest.raises(tf.errors.NotFoundError):
                session.run(steps[1])
        (path,) = folder.glob("events.out.tfevents.*.v2")
        first, *rest, spread, image = tf.train.summary_iterator(str(path))
        for event in rest:
            event.wall_time = 0
        histogram, image = spread.summary.value[0].histo, image.summary.value[0]
        return first.file_version, rest, histogram.sum, sum(histogram.bucket), image.tag, image.image.width

    assert events(shared_server.target, "flowd") == events("", "stock")
