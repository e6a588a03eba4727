"""However a client fills a task, it gets an error, the process stays near --memory-limit, and the weights survive."""

import contextlib
import os
import pathlib

import grpc
import numpy as np
import pytest
import tensorflow.compat.v1 as tf
import wire
from harness import Flowd, wait_until
from limited import is_sanitized, open_session, peak_bytes, start_steps
from tensorflow.python.ops import data_flow_ops, lookup_ops
from test_eager_protocol import Context
from test_service import own_cgroups
from wire import field

LIMIT = 32 << 20
# What gRPC may hold beyond the limit, and what it takes before it notices.
SLACK = 32 << 20


@pytest.fixture
def small(tmp_path):
    with Flowd(tmp_path, f"--memory-limit={LIMIT}") as server:
        if is_sanitized(server):
            pytest.skip("a sanitized flowd does not measure itself")
        with tf.Graph().as_default() as own:
            weights = tf.Variable(np.arange(1000.0), name="weights")
        session = server.session(own)
        session.run(weights.initializer)
        yield server
        assert peak_bytes(server) < LIMIT + SLACK
        assert server.json("status")["memory_limit_bytes"] == LIMIT
        assert np.array_equal(session.run(weights), np.arange(1000.0))


def endlessly(add):
    def body(i):
        with tf.control_dependencies([add(i)]):
            return i + 1

    return tf.while_loop(lambda _: True, body, [tf.constant(0, tf.int64)])


def table():
    strings = lookup_ops.MutableHashTable(tf.int64, tf.string, "")
    return lambda i: strings.insert(i, tf.as_string(i, width=500))


GREEDY = {
    "queue": lambda: tf.FIFOQueue(-1, tf.int64).enqueue,
    "table": table,
    "staging area": lambda: data_flow_ops.StagingArea([tf.int64]).put,
    "session tensors": lambda: lambda _: tf.raw_ops.GetSessionHandle(value=1),
}


@pytest.mark.parametrize("kind", GREEDY)
def test_state_that_grows_without_end(small, kind):
    loop = endlessly(GREEDY[kind]())
    with pytest.raises(tf.errors.ResourceExhaustedError, match="--memory-limit"):
        small.session().run(loop)


def test_a_full_task_can_still_save_and_drain(small, tmp_path):
    queue, variable = tf.FIFOQueue(-1, tf.int64, [[]]), tf.Variable(7)
    fill, drain, saver = endlessly(queue.enqueue), queue.dequeue_many(20_000), tf.train.Saver()
    session = small.session()
    session.run(variable.initializer)
    with pytest.raises(tf.errors.ResourceExhaustedError):
        session.run(fill)
    assert tf.train.load_variable(saver.save(session, f"{tmp_path}/full"), "Variable") == 7
    assert np.array_equal(session.run(drain), np.arange(20_000))
    session.run(queue.enqueue(np.int64(1)))


def fill(send, batch=50):
    """Returns the first error."""
    for start in range(0, 200_000, batch):
        for call in [send(number) for number in range(start, start + batch)]:
            if call.exception():
                return call.details()
    pytest.fail("nothing was refused")


@pytest.mark.parametrize("kind", ["sessions", "worker sessions", "contexts"])
def test_sessions_that_are_never_closed(small, kind):
    padding = "x" * 30_000
    eager = Context(small.address, addresses={"local": [small.address], "other": ["127.0.0.1:1"] * 100})
    cluster = tf.ConfigProto(cluster_def=eager.server_def.cluster, device_filters=["/job:local"])
    with wire.master(small.address) as master, wire.worker(small.address) as worker, eager:

        def create_context(number):
            eager.id = number + 1
            return eager.method("CreateContext").future(b"".join(eager.creation()))

        send = {
            "sessions": lambda _: master.method("CreateSession").future(field(2, cluster) + field(3, small.target)),
            "worker sessions": lambda n: worker.method("CreateWorkerSession").future(field(1, f"{padding}{n}")),
            "contexts": create_context,
        }
        assert "--memory-limit" in fill(send[kind])


def test_steps_that_never_end(small):
    wait = tf.FIFOQueue(1, tf.int32).dequeue().op
    with wire.master(small.address) as master:
        session, steps = open_session(master), []
        while not any(step.done() for step in steps[-1000:]):
            assert len(steps) < 50_000
            steps += start_steps(master, session, wait, 500)
            master("ListDevices", session)
        assert "--memory-limit" in next(step for step in steps if step.done()).details()
        master("CloseSession", session)
        wait_until(lambda: all(step.done() for step in steps))


@pytest.mark.parametrize("compression", [grpc.Compression.NoCompression, grpc.Compression.Gzip])
def test_requests_larger_than_memory(small, compression):
    request = field(15, bytes(3 * LIMIT))
    with wire.master(small.address) as master:
        call = master.method("RunStep").future(request, timeout=60, compression=compression)
        assert call.code() == grpc.StatusCode.RESOURCE_EXHAUSTED


def test_memory_that_was_freed_is_there_for_a_request(tmp_path):
    size, x = tf.placeholder(tf.int32), tf.placeholder(tf.uint8)
    scratch = tf.random.uniform([size]).op
    with Flowd(tmp_path, "--memory-limit=128M") as server:
        session = server.session()
        for megabytes in 4, 5, 6, 7, 9, 11, 13, 15, 19, 23:  # Blocks of ten sizes, which together almost fill it.
            session.run(scratch, {size: (megabytes << 18) - 100})
        assert session.run(tf.size(x), {x: np.ones(36 << 20, np.uint8)}) == 36 << 20


@pytest.mark.parametrize("filling", ["tensors", "sessions"])
def test_the_default_limit_keeps_the_kernel_from_killing_a_full_task(tmp_path, filling):
    cap = 192 << 20
    with contextlib.ExitStack() as stack:
        try:
            group = pathlib.Path(f"/sys/fs/cgroup/memory{own_cgroups()['memory']}/flowd-full-{os.getpid()}")
            group.mkdir()
        except (KeyError, OSError) as error:
            pytest.skip(f"cannot make a version 1 cgroup: {error!r}")
        stack.callback(group.rmdir)
        (group / "memory.limit_in_bytes").write_text(str(cap))
        enter = ["sh", "-ec", f'echo $$ >{group}/cgroup.procs; exec "$@"', "sh"]
        server = stack.enter_context(Flowd(tmp_path, wrapper=enter))
        if is_sanitized(server):
            pytest.skip("a sanitized flowd does not measure itself")
        worker = stack.enter_context(wire.worker(server.address))
        if filling == "tensors":
            queue = tf.FIFOQueue(-1, tf.int64)
            with pytest.raises(tf.errors.ResourceExhaustedError, match="--memory-limit"):
                server.session().run(endlessly(lambda i: queue.enqueue(tf.fill([1 << 16], i))))
        else:
            create = worker.method("CreateWorkerSession").future
            assert "--memory-limit" in fill(lambda number: create(field(1, f"{number:1000000}")), batch=1)
        assert worker.error("RunGraph", field(15, bytes(cap)))[0] == "RESOURCE_EXHAUSTED"
        assert server.json("status")["memory_limit_bytes"] == 128 << 20
