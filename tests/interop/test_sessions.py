"""MasterService, as a stock client uses it."""

import concurrent.futures

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
import wire
from harness import Flowd, wait_until
from tensorflow.core.protobuf import config_pb2


@pytest.fixture
def background():
    with concurrent.futures.ThreadPoolExecutor(64) as pool:
        yield pool.submit


def blocked_ops(server):
    sessions = server.json("session", "list")["sessions"]
    return [op for session in sessions for op in server.json("session", "show", session["handle"])["blocked"]]


def test_several_sessions_and_a_growing_graph(shared_server):
    product = tf.matmul([[3, 5]], [[2], [7]])
    with shared_server.session() as first, shared_server.session() as second:
        assert first.run(product) == second.run(product) == [[41]]
        assert first.run(product + 1) == [[42]]
        first.close()
        assert second.run(product * 2) == [[82]]


def test_interactive_session(shared_server):
    session = tf.InteractiveSession(shared_server.target)
    assert (tf.constant(6.0) * 7).eval() == 42
    session.close()


@pytest.mark.parametrize("use_resource", [False, True])
def test_reset_clears_only_the_named_containers(server, use_resource):
    with tf.container("red"):
        red = tf.Variable(1.0, use_resource=use_resource)
    with tf.container("blue"):
        blue = tf.Variable(2.0, use_resource=use_resource)
    default = tf.Variable(3.0, use_resource=use_resource)
    flags = [tf.is_variable_initialized(variable) for variable in (red, blue, default)]
    first = server.session()
    first.run(tf.global_variables_initializer())
    assert server.session().run([red, blue, default]) == [1, 2, 3]

    tf.Session.reset(server.target, ["unheard-of"])
    with pytest.raises(tf.errors.AbortedError, match="is not found"):
        first.run(red)
    assert server.session().run(flags) == [True, True, True]
    tf.Session.reset(server.target, ["red"])
    assert server.session().run(flags) == [False, True, True]
    with pytest.raises(tf.errors.FailedPreconditionError, match="uninitialized"):
        server.session().run(red)
    tf.Session.reset(server.target)
    assert server.session().run(flags) == [False, True, False]


def test_isolated_sessions_have_their_own_variables(server):
    variable = tf.Variable(1)
    with server.session() as shared, server.session(isolate_session_state=True) as isolated:
        shared.run(variable.initializer)
        assert not isolated.run(tf.is_variable_initialized(variable))
        isolated.run(variable.assign(5))
        assert (shared.run(variable), isolated.run(variable)) == (1, 5)


@pytest.mark.parametrize("isolated", [False, True])
def test_private_queues_that_hold_each_other_are_freed(server, isolated):
    first, second = (tf.FIFOQueue(1, [tf.resource, tf.float32], [[], [1 << 20]]) for _ in range(2))
    ballast = tf.random.uniform([1 << 20])
    with server.session(isolate_session_state=isolated) as session:
        session.run([first.enqueue([second.queue_ref, ballast]), second.enqueue([first.queue_ref, -ballast])])
        server.json("container", "reset", "--yes")
        assert session.run([first.size(), second.size()]) == [1, 1]
    if not isolated:
        assert server.json("status")["memory_bytes"] > 8 << 20
        tf.Session.reset(server.target)
    wait_until(lambda: server.json("status")["memory_bytes"] < 1 << 20)


def test_a_ref_variable_is_read_when_tensorflow_would_read_it(compare):
    def build():
        variable = tf.Variable(1.0, use_resource=False)
        with tf.control_dependencies([variable.assign_add(1.0)]):
            return variable * 10

    assert compare(build, steps=3) == 40


def test_120_megabyte_tensors(server):
    values = np.arange(30_000_000, dtype=np.int32).reshape(6000, 5000)
    fed = tf.placeholder(tf.int32, values.shape)
    with server.session() as session:
        assert session.run(tf.constant(values)[-1, -1]) == values[-1, -1]
        assert session.run([tf.reduce_min(fed), tf.reduce_max(fed)], {fed: values}) == [0, values.size - 1]
        assert np.array_equal(session.run(fed + 1, {fed: values}), values + 1)


@pytest.mark.parametrize("many", [False, True])
@pytest.mark.parametrize("how", ["close", "reset", "deadline"])
def test_a_cancelled_dequeue_takes_no_element(server, background, how, many):
    with tf.container("kept"):
        queue = tf.FIFOQueue(5, tf.int32, shapes=[()], shared_name="numbers")
    dequeue, put, size = queue.dequeue_many(2) if many else queue.dequeue(), queue.enqueue(7), queue.size()
    session = server.session()
    if many:
        session.run(put)
    options = tf.RunOptions(timeout_in_ms=1000 if how == "deadline" else 0)
    step = background(session.run, dequeue, options=options)
    if how != "deadline":
        assert wait_until(lambda: blocked_ops(server))[0]["waits_for"] == "elements in queue 'numbers'"
    if how == "close":
        session.close()
    elif how == "reset":
        tf.Session.reset(server.target, ["other"])

    with pytest.raises(tf.errors.DeadlineExceededError if how == "deadline" else tf.errors.CancelledError) as error:
        step.result()
    assert how == "deadline" or "Session::Close" in error.value.message
    with server.session() as later:
        later.run(put)
        assert later.run(size) == 1 + many


def test_blocked_steps_hold_no_thread(server, background):
    queue = tf.FIFOQueue(100, tf.int32, shapes=[()])
    dequeue, fill = queue.dequeue(), queue.enqueue_many([tf.range(50)])
    with server.session() as session:
        steps = [background(session.run, dequeue) for _ in range(50)]
        wait_until(lambda: len(blocked_ops(server)) == 50)
        session.run(fill)
        assert sorted(step.result() for step in steps) == list(range(50))


def test_server_defaults_lie_under_the_sessions_config(tmp_path):
    flags = "--gpu-memory-fraction=0.25", "--operation-timeout-ms=200", "--soft-placement"
    with tf.device("/gpu:0"):
        one = tf.constant(1)
    blocked = tf.FIFOQueue(1, tf.int32).dequeue()
    with Flowd(tmp_path, *flags) as server:
        plain = server.session()
        own = server.session(gpu_options={"per_process_gpu_memory_fraction": 0.5}, operation_timeout_in_ms=9000)
        assert plain.run(one) == own.run(one) == 1
        handles = [session["handle"] for session in server.json("session", "list")["sessions"]]
        configs = [server.json("session", "show", handle)["config"] for handle in handles]
        assert [(c["gpu_memory_fraction"], c["operation_timeout_ms"]) for c in configs] == [(0.25, 200), (0.5, 9000)]
        with pytest.raises(tf.errors.DeadlineExceededError):
            plain.run(blocked)


def test_partial_run(shared_server):
    a, b, c = (tf.placeholder(tf.float32, name=name) for name in "abc")
    first, counter = a + b, tf.Variable(0)
    second, count = first * c, counter.assign_add(1).op
    with shared_server.session(isolate_session_state=True) as session:
        session.run(counter.initializer)
        handle = session.partial_run_setup([first, second, count], [a, b, c])
        with pytest.raises(tf.errors.InvalidArgumentError, match="can't be computed from the feeds"):
            session.partial_run(handle, first, {a: 1})
        assert session.partial_run(handle, first, {a: 1, b: 2}) == 3
        with pytest.raises(tf.errors.InvalidArgumentError, match="has already been fed.$"):
            session.partial_run(handle, second, {a: 1, c: 1})
        with pytest.raises(tf.errors.InvalidArgumentError, match="has already been fetched.$"):
            session.partial_run(handle, first, {c: 1})
        with pytest.raises(tf.errors.InvalidArgumentError, match="was not specified in partial_run_setup.$"):
            session.partial_run(handle, counter, {c: 1})
        assert session.partial_run(handle, second, {c: 5}) == 15
        assert session.run(counter) == 1
        session.partial_run(session.partial_run_setup([first, second], [a, b, c]), first, {a: 1, b: 1})


def test_callables(shared_server):
    x, y = tf.placeholder(tf.float32, name="x"), tf.placeholder(tf.float32, name="y")
    doubled, total = x * 2, x + y
    options = config_pb2.CallableOptions(feed=[x.name], fetch=[total.name, doubled.name])
    options.tensor_connection.add(from_tensor=doubled.name, to_tensor=y.name)
    with shared_server.session() as session:
        call = session._make_callable_from_options(options)
        assert [call(np.float32(value)) for value in (1, 2)] == [[3, 2], [6, 4]]
        with pytest.raises(tf.errors.InvalidArgumentError, match="Expected 1 feed"):
            call()
        with pytest.raises(tf.errors.InvalidArgumentError, match="must be fed a float tensor, but got int32"):
            call(np.int32(1))


def test_list_devices(tmp_path):
    with Flowd(tmp_path, "--cpu-devices=2", job="solo") as server, server.session() as session:
        names = [device.name for device in session.list_devices()]
        assert names == [f"/job:solo/replica:0/task:0/device:CPU:{index}" for index in range(2)]


def test_a_missing_kernel_fails_only_the_steps_that_need_it(shared_server):
    matrix = tf.placeholder(tf.float64)
    inverse = tf.linalg.inv(matrix, name="invert")
    quantised = tf.raw_ops.Relu(features=tf.placeholder(tf.qint8), name="clip")
    with shared_server.session() as session:
        assert session.run(inverse + 1, {inverse: [[1.0]]}) == [[2]]
        with pytest.raises(tf.errors.NotFoundError, match="'MatrixInverse'.*double.*'invert'") as error:
            session.run(inverse, {matrix: [[1.0]]})
        assert error.value.op is inverse.op
        with pytest.raises(tf.errors.UnimplementedError, match="qint8"):
            session.run(quantised)


def test_errors_name_their_cause(shared_server):
    unfed = tf.placeholder(tf.int32, [2], name="unfed")
    with shared_server.session() as session:
        with pytest.raises(tf.errors.InvalidArgumentError, match="You must feed a value for placeholder.*'unfed'"):
            session.run(unfed + 1)
        with pytest.raises(tf.errors.ResourceExhaustedError, match="--memory-limit"):
            session.run(tf.fill(unfed, 1.0), {unfed: [1 << 20, 1 << 20]})
        with tf.device("/job:nowhere"):
            tf.constant(1, name="lost")
        with pytest.raises(tf.errors.InvalidArgumentError, match="Cannot assign a device for operation lost"):
            session.run(-unfed, {unfed: [1, 2]})


def test_tracing(shared_server):
    x = tf.placeholder(tf.float32)
    metadata = tf.RunMetadata()
    options = tf.RunOptions(trace_level=tf.RunOptions.FULL_TRACE, output_partition_graphs=True)
    with shared_server.session() as session:
        session.run(tf.exp(x, name="grow"), {x: 1}, options, metadata)
    (device,) = metadata.step_stats.dev_stats
    assert "grow" in [node.node_name for node in device.node_stats]
    assert "Exp" in [node.op for node in metadata.partition_graphs[0].node]


def test_a_very_long_chain(shared_server):
    graph = tf.GraphDef()
    graph.node.add(name="n0", op="Placeholder").attr["dtype"].type = tf.int32.as_datatype_enum
    for index in range(1, 100_001):
        node = graph.node.add(name=f"n{index}", op="Neg", input=[f"n{index - 1}"])
        node.attr["T"].type = tf.int32.as_datatype_enum
    with wire.master(shared_server.address) as master:
        handle = master("CreateSession", wire.field(1, graph))[1][0]
        feed = wire.field(1, "n0:0") + wire.field(2, tf.make_tensor_proto(5))
        response = master("RunStep", wire.field(1, handle), wire.field(2, feed), wire.field(3, "n100000:0"))
        master("CloseSession", wire.field(1, handle))
    assert wire.parse(wire.parse(response[1][0])[2][0])[4] == [np.int32(5).tobytes()]
