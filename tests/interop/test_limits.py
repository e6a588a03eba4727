"""Each --max-* setting: what is at the limit works, what is past it names the setting, and the task goes on."""

import gzip
import struct
import zlib

import grpc
import numpy as np
import pytest
import tensorflow.compat.v1 as tf
import wire
from clusters import Cluster
from harness import Flowd, wait_until
from limited import calling_graph, open_session, start_steps
from test_eager_protocol import Context
from wire import field

LIMITS = {
    "message-size": 1 << 20,
    "message-depth": 20,
    "call-depth": 8,
    "loop-depth": 3,
    "graph-nodes": 500,
    "tensor-rank": 5,
    "tensor-size": 2 << 20,
    "sessions": 4,
    "pending-calls": 20,
    "decompressed-size": 1 << 16,
    "image-pixels": 100,
}


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    with Flowd(tmp_path_factory.mktemp("strict"), *(f"--max-{name}={most}" for name, most in LIMITS.items())) as server:
        yield server


def unknown(value):
    return tf.placeholder_with_default(value, None)


def compressed_file(server, contents):
    path = server.log.with_name("input.gz")
    path.write_bytes(gzip.compress(contents))
    return str(path)


def first(dataset):
    return tf.data.make_one_shot_iterator(dataset).get_next()


def nested_calls(_, depth):
    chain = [[level + 1] for level in range(depth - 1)] + [[]]
    return tf.import_graph_def(calling_graph(chain), return_elements=["call:0"])


def nested_datasets(_, depth):
    dataset = tf.data.Dataset.range(3)
    for _ in range(depth - 1):
        dataset = dataset.take(2)
    iterator = tf.raw_ops.AnonymousIteratorV3(output_types=[tf.int64], output_shapes=[[]])
    return tf.raw_ops.MakeIterator(dataset=dataset._variant_tensor, iterator=iterator)


def nested_loops(_, depth):
    def loop(level, x):
        return tf.while_loop(lambda y: y < 1, lambda y: loop(level - 1, y), [x]) if level else x + 1

    return tf.nest.flatten(loop(depth, unknown(0)))


def many_nodes(_, count):
    return [tf.no_op() for _ in range(count)][-1]


def record(server, size):
    path = server.log.with_name("records.gz")
    with tf.io.TFRecordWriter(str(path), "GZIP") as writer:
        writer.write(bytes(size))
    return first(tf.data.TFRecordDataset(str(path), "GZIP"))


def line(server, size):
    return first(tf.data.TextLineDataset(compressed_file(server, b"x" * size + b"\n"), "GZIP"))


def fixed_record(server, size):
    return first(tf.data.FixedLengthRecordDataset(compressed_file(server, bytes(size)), size, compression_type="GZIP"))


def image(encode):
    def build(_, pixels):
        with tf.Graph().as_default(), tf.Session() as local:
            file = local.run(encode(tf.zeros([1, pixels, 3], tf.uint8)))
        return tf.raw_ops.DecodeImage(contents=file)

    return build


def bitmap(_, pixels):
    header = struct.pack("<2s3I3i2H6I", b"BM", 0, 0, 54, 40, pixels, 1, 1, 32, *[0] * 6)
    return tf.raw_ops.DecodeImage(contents=header + bytes(4 * pixels))


CASES = {
    "calls": ("call-depth", nested_calls),
    "datasets": ("call-depth", nested_datasets),
    "loops": ("loop-depth", nested_loops),
    "nodes": ("graph-nodes", many_nodes),
    "rank": ("tensor-rank", lambda _, rank: tf.fill(unknown([1] * rank), 0)),
    "bytes": ("tensor-size", lambda _, size: tf.fill(unknown([size]), np.int8(1)).op),
    "string": ("decompressed-size", lambda _, size: tf.io.decode_compressed(zlib.compress(bytes(size)), "ZLIB")),
    "record": ("decompressed-size", record),
    "line": ("decompressed-size", line),
    "fixed record": ("decompressed-size", fixed_record),
    "PNG": ("image-pixels", image(tf.image.encode_png)),
    "JPEG": ("image-pixels", image(tf.image.encode_jpeg)),
    "BMP": ("image-pixels", bitmap),
}


@pytest.mark.parametrize("case", CASES)
def test_the_limit_is_exact_and_named(strict, case):
    name, build = CASES[case]

    def run(amount):
        with tf.Graph().as_default():
            fetch = build(strict, amount)
            with strict.session() as session:
                session.run(fetch)

    with pytest.raises(tf.errors.OpError, match=rf"at most {LIMITS[name]} \w+ \(--max-{name}\)"):
        run(LIMITS[name] + 1)
    run(LIMITS[name])


def test_functions_that_double_at_each_level_stop_at_the_node_limit(shared_server):
    graph = calling_graph([[level + 1] * 2 for level in range(40)] + [[]])
    with wire.master(shared_server.address) as master:
        session = field(1, master("CreateSession", field(1, graph))[1][0])
        details = master.error("RunStep", session, field(3, "call:0"))[1]
        master("CloseSession", session)
    assert details.startswith("Cannot inline the functions of 'call'") and "--max-graph-nodes" in details


@pytest.mark.parametrize("algorithm", ["", "deflate", "gzip"])
def test_message_size_counts_after_decompression(strict, rng, algorithm):
    x = tf.placeholder(tf.uint8)
    options = tf.ConfigProto().rpc_options
    options.compression_algorithm = algorithm
    with strict.session(rpc_options=options) as session:
        for size in 0, 100, 900_000:
            values = rng.integers(0, 4, size, np.uint8)
            assert np.array_equal(session.run(x + 0, {x: values}), values)
        with pytest.raises(tf.errors.ResourceExhaustedError, match="--max-message-size"):
            session.run(x + 0, {x: np.zeros(LIMITS["message-size"], np.uint8)})


def test_message_size_applies_to_a_peers_answer(tmp_path):
    with Cluster(tmp_path, "--max-message-size=1M", ps=["flowd"], worker=["flowd"]) as cluster:
        with tf.device("/job:ps"):
            count = tf.placeholder(tf.int32)
            values = tf.random.uniform([count])
        with tf.device("/job:worker"):
            total = tf.size(tf.unique(values).idx)
        session = cluster.worker[0].session()
        with pytest.raises(tf.errors.ResourceExhaustedError, match="--max-message-size"):
            session.run(total, {count: 1 << 19})
        assert session.run(total, {count: 1 << 17}) == 1 << 17


def test_message_depth(strict):
    def error(levels):
        value = b""
        for _ in range(levels):
            value = field(10, field(2, field(2, value)))
        with wire.master(strict.address) as master:
            return master.error("ExtendSession", field(2, field(1, field(5, field(2, value)))))[1]

    assert "is not found" in error(5) and "at most 20 deep (--max-message-depth)" in error(6)


def test_sessions_of_each_kind(strict):
    with wire.master(strict.address) as master, wire.worker(strict.address) as worker, Context(strict.address) as eager:

        def create_context(number):
            eager.id = number + 1
            return eager.error("CreateContext", *eager.creation())

        def close_context():
            eager("CloseContext", b"\x09" + struct.pack("<Q", 1))

        kinds = [
            (lambda _: master.error("CreateSession"), lambda: master("Reset")),
            (
                lambda number: worker.error("CreateWorkerSession", field(1, f"s{number}")),
                lambda: worker("DeleteWorkerSession", field(1, "s0")),
            ),
            (create_context, close_context),
        ]
        most = LIMITS["sessions"]
        for create, close in kinds:
            assert [create(number)[0] for number in range(most)] == ["OK"] * most
            code, details = create(most)
            assert code == "RESOURCE_EXHAUSTED" and "--max-sessions" in details
            close()
            assert create(most)[0] == "OK"
        master("Reset")


def running_steps(server):
    return sum(session["running_steps"] for session in server.json("session", "list")["sessions"])


def test_pending_calls_leave_room_to_end_them(strict):
    wait = tf.FIFOQueue(1, tf.int32).dequeue().op
    with wire.master(strict.address) as master:
        session = open_session(master)
        steps = []
        for _ in range(LIMITS["pending-calls"] + 3):
            steps.extend(start_steps(master, session, wait, 1))
            wait_until(lambda: running_steps(strict) + sum(step.done() for step in steps) == len(steps))
        blocked = running_steps(strict)
        assert LIMITS["pending-calls"] - 2 <= blocked <= LIMITS["pending-calls"]  # The task calls itself as the leader.
        assert all("--max-pending-calls" in step.details() for step in steps[blocked:])
        master("CloseSession", session)
        assert sum(step.code() == grpc.StatusCode.CANCELLED for step in steps) == blocked
        master("CloseSession", open_session(master))


def test_the_deepest_nesting_that_may_be_allowed_fits_the_stack(tmp_path):
    flags = "--max-message-depth=1024", "--max-call-depth=2048"
    graph = calling_graph([[0]])
    value = b""
    for _ in range(340):
        value = field(10, field(2, field(2, value)))
    deep = field(1, field(1, "deep") + field(2, "NoOp") + field(5, field(1, "_a") + field(2, value)))
    with Flowd(tmp_path, *flags) as server, wire.master(server.address) as master:
        session = field(1, master("CreateSession", field(1, graph.SerializeToString() + deep))[1][0])
        assert master.error("RunStep", session, field(4, "deep"))[0] == "OK"
        assert "2048 deep (--max-call-depth)" in master.error("RunStep", session, field(3, "call:0"))[1]


def test_an_idle_session_drops_its_plans_and_nothing_else(tmp_path):
    with Cluster(tmp_path, "--idle-timeout=0.2", ps=["flowd"], worker=["flowd"]) as cluster:
        with tf.device("/job:ps"):
            total = tf.Variable(0)
            step = total.assign_add(1), tf.random.uniform([], seed=1)
        session = cluster.worker[0].session()
        session.run(total.initializer)
        before = session.run(step)
        (listed,) = cluster.worker[0].json("session", "list")["sessions"]
        wait_until(lambda: cluster.worker[0].json("session", "show", listed["handle"])["plans"] == [])
        after = session.run(step)
        assert (before[0], after[0]) == (1, 2) and before[1] != after[1]


def test_thousands_of_blocked_steps_and_endless_loops_starve_nobody(server):
    count = 3000
    queue = tf.FIFOQueue(count, tf.int32, [[]], shared_name="gate")
    wait, release = queue.dequeue().op, queue.enqueue_many([tf.range(count)])
    endless = tf.nest.flatten(tf.while_loop(lambda _: True, lambda i: i + 1, [unknown(0)]))[0].op
    x = tf.placeholder(tf.float32)
    quick, heavy = x + 1, tf.reduce_sum(tf.fill([1 << 22], x))
    with wire.master(server.address) as master, server.session() as other:
        session = open_session(master)
        blocked, loops = start_steps(master, session, wait, count), start_steps(master, session, endless, 16)
        wait_until(lambda: running_steps(server) == count + 16, 60)
        assert [other.run(quick, {x: 1}), other.run(heavy, {x: 1})] == [2, 1 << 22]
        assert "gate" in server.ctl("step", "list").stdout
        other.run(release)
        assert all(step.code() == grpc.StatusCode.OK for step in blocked)
        for loop in loops:
            assert loop.cancel()
        wait_until(lambda: running_steps(server) == 0)
