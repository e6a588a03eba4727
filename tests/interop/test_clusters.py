"""Steps that span tasks. Each mix of flowd and stock must give what an all-stock cluster gives."""

import concurrent.futures

import models
import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from clusters import Cluster, control_flow
from harness import Flowd, assert_same, wait_until

PS, OTHER_PS, WORKER, OTHER_WORKER = (f"/job:{job}/task:{task}" for job in ("ps", "worker") for task in (0, 1))
ISOLATED = tf.ConfigProto(isolate_session_state=True)
# Worker 0 is the master.
MIXES = {
    "flowd-only": {"ps": ["flowd", "flowd"], "worker": ["flowd", "flowd"]},
    "flowd-master": {"ps": ["stock", "stock"], "worker": ["flowd", "stock"]},
    "stock-master": {"ps": ["flowd", "flowd"], "worker": ["stock", "flowd"]},
}


@pytest.fixture(scope="module")
def stock():
    return Cluster(None, ps=["stock"] * 2, worker=["stock"] * 2)


@pytest.fixture(scope="module", params=MIXES)
def mixed(request, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), **MIXES[request.param]) as cluster:
        yield cluster


@pytest.fixture
def same_as_stock(stock, mixed):
    def check(fetches, *feeds):
        def run(cluster):
            with tf.Session(cluster.worker[0].target, config=ISOLATED) as session:
                session.run(tf.global_variables_initializer())
                return [(session.run(fetches, feed), session.run(tf.global_variables())) for feed in feeds or [{}]]

        assert_same(run(mixed), run(stock))

    return check


@pytest.mark.parametrize("use_resource", [False, True])
@pytest.mark.parametrize(
    ("model", "optimizer", "worker"),
    [
        (models.mlp, "adam", 0),
        (models.mlp, "sgd", 1),
        (models.cnn, "momentum", 1),
        (models.recommender, "adagrad", 0),
        (models.recommender, "adam", 1),
        (models.recurrent, "sgd", 0),
        (models.recurrent, "adam", 1),
    ],
)
def test_training(stock, mixed, model, optimizer, worker, use_resource):
    with control_flow(1 + use_resource), tf.variable_scope("model", use_resource=use_resource):
        with tf.device(mixed.device_setter(worker)):
            loss = model()
            actual = models.train(mixed.worker[0].target, loss, optimizer)
        assert_same(actual, models.train(stock.worker[0].target, loss), 2e-4)


@pytest.mark.parametrize("kind", ["stock-process", "stock-onednn"])
def test_what_grappler_fuses(tmp_path, kind):
    with Cluster(tmp_path, chief=[kind], worker=["flowd"]) as cluster, tf.device(WORKER):
        rows, images = tf.placeholder(tf.float32, [9, 13]), tf.placeholder(tf.float32, [2, 6, 6, 3])
        activations = [tf.nn.relu, tf.nn.elu, tf.nn.leaky_relu, tf.tanh, lambda x: x * tf.sigmoid(x)]
        outputs = [activate(models.dense(f"d{i}", rows, 5)) for i, activate in enumerate(activations)]
        outputs.append(tf.tanh(tf.exp(tf.abs(tf.sin(rows)))))
        scale, offset, mean = (models.weights(name, 4) for name in ("scale", "offset", "mean"))
        convolved = [tf.nn.conv2d(images, models.weights(f"c{i}", 3, 3, 3, 4), 1, "SAME") for i in range(2)]
        outputs.append(tf.nn.relu(tf.nn.bias_add(convolved[0], offset)))
        outputs.append(
            tf.nn.relu(tf.nn.fused_batch_norm(convolved[1], scale, offset, mean, scale**2, is_training=False)[0])
        )
        fetches = [output + 1 for output in outputs]
        rng = np.random.default_rng(0)
        feeds = {tensor: rng.standard_normal(tensor.shape, np.float32) for tensor in (rows, images)}
        metadata = tf.RunMetadata()
        with tf.Session(cluster.chief[0].target) as session:
            session.run(tf.global_variables_initializer())
            actual = session.run(fetches, feeds, tf.RunOptions(output_partition_graphs=True), metadata)
        with tf.Session(Cluster(None, worker=["stock"]).worker[0].target) as session:
            session.run(tf.global_variables_initializer())
            assert_same(actual, session.run(fetches, feeds), 1e-4)
        # A stock master does not fuse again after partitioning, so this is what flowd was sent.
        ops = {node.op for graph in metadata.partition_graphs for node in graph.node}
        assert {"_FusedMatMul", "_FusedConv2D"} <= ops and "Elu" not in ops


@pytest.mark.parametrize("version", [1, 2])
def test_branches_across_tasks(same_as_stock, version):
    choice, x = tf.placeholder(tf.int32, []), tf.placeholder_with_default(2.0, [])
    with tf.device(PS):
        count = tf.Variable(0.0, use_resource=True)

    def on(device, factor):
        def branch():
            with tf.device(device):
                return x * factor + count.assign_add(factor)

        return branch

    with control_flow(version):
        nested = tf.cond(
            choice > 0, lambda: tf.cond(choice > 1, on(OTHER_PS, 3.0), on(WORKER, 5.0)), on(OTHER_WORKER, 7.0)
        )
        with tf.control_dependencies([nested]):
            case = tf.switch_case(choice, [on(PS, 11.0), on(OTHER_WORKER, 13.0)])
        same_as_stock([nested, case, tf.gradients(nested, x)], *({choice: value} for value in (0, 1, 2)))


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("owner", [WORKER, OTHER_WORKER])
def test_nested_loops_across_tasks(same_as_stock, version, owner):
    limit, x = tf.placeholder(tf.int32, []), tf.placeholder_with_default(0.5, [])
    with tf.device(PS):
        count = tf.Variable(0, use_resource=True)

    def inner(j, y):
        with tf.device(OTHER_PS):
            y = tf.sin(y) + x
        with tf.control_dependencies([count.assign_add(1)]):
            return j + 1, tf.cond(j > 0, lambda: y * 2, lambda: y)

    def outer(i, y):
        with tf.device(PS):
            y = y * x
        return i + 1, tf.while_loop(lambda j, _: j < i, inner, (0, y))[1]

    with control_flow(version), tf.device(owner):
        result = tf.cond(limit >= 0, lambda: tf.while_loop(lambda i, _: i < limit, outer, (0, x))[1], lambda: -x)
        same_as_stock(result, *({limit: value} for value in (4, 0, -1, 1)))


@pytest.mark.parametrize("version", [1, 2])
def test_the_gradient_of_a_loop_across_tasks(same_as_stock, version):
    x = tf.placeholder_with_default([0.5, 1.5], [2])

    def body(i, y):
        with tf.device(PS):
            y = tf.sin(y) * x
        return i + 1, y + 1

    with control_flow(version):
        result = tf.while_loop(lambda i, _: i < 5, body, (0, x))[1]
        same_as_stock([result, tf.gradients(result, x)])


def test_a_function_that_spans_tasks(same_as_stock):
    with tf.device(PS):
        first = tf.Variable([1.0, 2.0], use_resource=True)
    with tf.device(OTHER_PS):
        second = tf.Variable([3.0, 4.0], use_resource=True)

    @tf.function
    def mix(x):
        first.assign_add(second * x)
        with tf.device(OTHER_WORKER):
            return tf.reduce_sum(first * second)

    same_as_stock(mix(mix(tf.constant(2.0))), {}, {})


@pytest.mark.parametrize("reader", [WORKER, OTHER_WORKER])
def test_a_remote_ref_is_read_after_the_readers_control_inputs(same_as_stock, reader):
    with tf.device(PS):
        variable = tf.Variable(0.0, use_resource=False)
    with tf.device(reader):
        step = tf.placeholder_with_default(1.0, []) * 1
        with tf.control_dependencies([variable.assign_add(step)]):
            same_as_stock(variable.read_value() + 0, {}, {}, {})


def test_a_call_on_a_dead_branch_does_not_run(same_as_stock):
    choice, x = tf.placeholder(tf.bool, []), tf.placeholder_with_default(5.0, [])

    @tf.function(experimental_attributes={"_noinline": True})
    def seven(_):
        return tf.constant(7.0)

    def on_ps():
        with tf.device(PS):
            return seven(x)

    with control_flow(1):
        same_as_stock(tf.cond(choice, lambda: x * 1000, on_ps), {choice: True}, {choice: False})


def test_a_remote_handle_can_be_fetched(mixed):
    with tf.device(PS):
        variable = tf.Variable(1.0, use_resource=True, name="far")
    with tf.Session(mixed.worker[0].target) as session:
        handle, _ = session.run([variable.handle, tf.function(lambda: tf.constant(1))()])
    assert b"far" in handle.tobytes()


def test_one_op_cannot_pull_two_variables_together(mixed):
    with tf.device(PS):
        first = tf.Variable(1.0, use_resource=True)
    with tf.device(OTHER_PS):
        second = tf.Variable(1.0, use_resource=True)
    tf.raw_ops.ResourceApplyAdagrad(var=first.handle, accum=second.handle, lr=1.0, grad=1.0)
    with (
        tf.Session(mixed.worker[0].target) as session,
        pytest.raises(tf.errors.InvalidArgumentError, match="(?i)cannot"),
    ):
        session.run(first.initializer)


def test_a_loop_leaves_no_tensor_behind(tmp_path):
    size = tf.placeholder_with_default(1 << 20, [])
    with tf.device(PS):
        large = tf.fill([size], 1.0)

    def body(i, total):
        with tf.device(OTHER_PS):
            return i + 1, total + large[0]

    with control_flow(2):
        total = tf.while_loop(lambda i, _: i < 2, body, (0, 0.0))[1]
    with Cluster(tmp_path, ps=["flowd"] * 2, worker=["flowd"]) as cluster:
        session = cluster.worker[0].session()
        assert [session.run(total) for _ in range(20)] == [2] * 20
        assert cluster.ps[0].json("status")["memory_bytes"] < 16 << 20


def test_tensors_of_every_kind_cross_tasks(same_as_stock):
    values = [np.array([b"", b"a\0b", b"x" * 20000], object), np.zeros((0, 3), np.float16), np.array([True, False]), 1j]
    fed = [tf.placeholder(tf.as_dtype(np.asarray(value).dtype)) for value in values]
    with tf.device(PS):
        there = [tf.reshape(tensor, [-1]) for tensor in fed]
    with tf.device(OTHER_PS):
        same_as_stock([tf.concat([tensor, tensor], 0) for tensor in there], dict(zip(fed, values, strict=True)))


def test_a_partial_run_across_tasks(mixed):
    a, b = tf.placeholder(tf.float32), tf.placeholder(tf.float32)
    with tf.device(PS):
        first = a * 2
    with tf.device(OTHER_WORKER):
        second = first + b
    with tf.Session(mixed.worker[0].target) as session:
        handle = session.partial_run_setup([first, second], [a, b])
        assert session.partial_run(handle, first, {a: 2}) == 4
        assert session.partial_run(handle, second, {b: 1}) == 5


@pytest.mark.parametrize("use_resource", [False, True])
def test_concurrent_workers_lose_no_update(tmp_path, use_resource):
    with Cluster(tmp_path, ps=["flowd"], worker=["flowd", "stock"]) as cluster:
        with tf.device(PS):
            dense, sparse = (tf.Variable(tf.zeros([300, 100]), use_resource=use_resource) for _ in range(2))
        update = tf.group(dense.assign_add(tf.ones([300, 100])), tf.scatter_add(sparse, [1, 1, 7], tf.ones([3, 100])))
        sessions = [tf.Session(worker.target) for worker in cluster.worker]
        sessions[0].run(tf.global_variables_initializer())
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda step: sessions[step % 2].run(update), range(400)))
        assert np.all(sessions[1].run(dense) == 400)
        assert list(sessions[0].run(sparse)[[0, 1, 7], 0]) == [0, 800, 400]
        for session in sessions:
            session.close()


def test_a_failure_ends_the_step_everywhere_and_names_its_root(mixed):
    x = tf.placeholder(tf.float32)
    with tf.device(OTHER_WORKER):
        queue = tf.FIFOQueue(1, tf.float32, shapes=[()])
        waiting = queue.dequeue()
    with tf.device(PS):
        checked = tf.check_numerics(x, "went wrong", name="culprit")
    with tf.device(OTHER_PS):
        result = checked + waiting
    with tf.Session(mixed.worker[0].target) as session:
        with pytest.raises(tf.errors.InvalidArgumentError, match="(?s)job:ps/replica:0/task:0.*went wrong") as error:
            session.run(result, {x: np.nan})
        assert error.value.op is checked.op
        if isinstance(mixed.worker[1], Flowd):
            wait_until(lambda: session.run(queue.enqueue(1.0)) or session.run(queue.size()) == 1)
            assert session.run(result, {x: 1}) == 2


def test_reset_reaches_every_task(mixed):
    with tf.device(OTHER_PS), tf.container("wiped"):
        variable = tf.Variable(1)
    with tf.Session(mixed.worker[0].target) as session:
        session.run(variable.initializer)
    with tf.Session(mixed.worker[1].target) as other_master:
        assert other_master.run(variable) == 1
    tf.Session.reset(mixed.worker[0].target, ["wiped"])
    with tf.Session(mixed.worker[0].target) as session:
        assert not session.run(tf.is_variable_initialized(variable))


def test_tracing_covers_every_task(mixed):
    x = tf.placeholder(tf.float32)
    with tf.device(PS):
        y = tf.exp(x, name="remote")
    metadata = tf.RunMetadata()
    with tf.Session(mixed.worker[0].target) as session:
        session.run(y, {x: 1}, tf.RunOptions(trace_level=tf.RunOptions.FULL_TRACE), metadata)
    ran = {(device.device, node.node_name) for device in metadata.step_stats.dev_stats for node in device.node_stats}
    assert ("/job:ps/replica:0/task:0/device:CPU:0", "remote") in ran


def test_placement(tmp_path):
    x = tf.placeholder(tf.float32)
    with tf.device("/job:ps/task:1/cpu:1"):
        variable = tf.Variable(1.0, use_resource=True)
    with tf.device(WORKER):
        by_resource = tf.raw_ops.ReadVariableOp(resource=variable.handle, dtype=tf.float32, name="by_resource")
    with tf.device("/job:ps"):
        partial = tf.exp(x, name="partial")
    colocated = tf.sin(x, name="colocated")
    colocated.op._set_attr("_class", tf.AttrValue(list={"s": [f"loc:@{variable.op.name}".encode()]}))
    with tf.device("/job:ps/task:1/gpu:0"):
        soft = tf.cos(x, name="soft")

    with Cluster(tmp_path, "--cpu-devices=2", ps=["flowd"] * 2, worker=["flowd"]) as cluster:
        with pytest.raises(tf.errors.InvalidArgumentError, match="Cannot assign a device for operation soft"):
            cluster.worker[0].session().run(partial, {x: 1})
        metadata = tf.RunMetadata()
        with cluster.worker[0].session(allow_soft_placement=True) as session:
            assert len(session.list_devices()) == 6
            session.run(variable.initializer)
            fetches = [by_resource, partial, colocated, soft, tf.tan(x, name="free")]
            session.run(fetches, {x: 1}, tf.RunOptions(output_partition_graphs=True), metadata)
    placed = {node.name: node.device for graph in metadata.partition_graphs for node in graph.node if node.op[0] != "_"}
    assert [
        placed[name].replace("/replica:0", "") for name in ("by_resource", "partial", "colocated", "soft", "free")
    ] == [
        "/job:ps/task:1/device:CPU:1",
        "/job:ps/task:0/device:CPU:0",
        "/job:ps/task:1/device:CPU:1",
        "/job:ps/task:1/device:CPU:0",
        "/job:worker/task:0/device:CPU:0",
    ]


def test_device_filters_spare_absent_tasks(tmp_path):
    with Cluster(tmp_path, ps=["flowd"], worker=["flowd", None]) as cluster:
        with cluster.worker[0].session(device_filters=["/job:ps"]) as session:
            tasks = [device.name.split("/device")[0] for device in session.list_devices()]
            assert sorted(tasks) == ["/job:ps/replica:0/task:0", "/job:worker/replica:0/task:0"]
            assert cluster.ps[0].json("status")["worker_sessions"] == 1
        assert cluster.ps[0].json("status")["worker_sessions"] == 0


@pytest.mark.parametrize("kinds", ["flowd flowd", "flowd stock", "stock flowd"])
def test_a_session_can_bring_its_own_cluster(tmp_path, kinds):
    with Cluster(tmp_path) as stack:
        servers = [
            stack.enter_context(Flowd(tmp_path, cluster="local|127.0.0.1:0"))
            if kind == "flowd"
            else tf.distribute.Server.create_local_server()
            for kind in kinds.split()
        ]
        first, second = (server.target.removeprefix("grpc://") for server in servers)
        config = tf.ConfigProto(cluster_def=tf.train.ClusterSpec({"a": [first], "b": {3: second}}).as_cluster_def())
        x = tf.placeholder(tf.float32)
        with tf.device("/job:b/task:3"):
            variable = tf.Variable(2.0)
            product = variable * x
        with tf.Session(servers[0].target, config=config) as session:
            session.run(variable.initializer)
            assert session.run(product, {x: 3}) == 6
        with tf.Session(servers[0].target, config=config) as session:
            assert not session.run(tf.is_variable_initialized(variable))


def test_a_tensor_over_2_gib(tmp_path):
    count = tf.placeholder(tf.int64, [])
    with tf.device(PS):
        large = tf.range(count)
    samples = tf.gather(large, [0, 1 << 24, count // 2, count - 1])
    size = (1 << 28) + 5
    with Cluster(tmp_path, ps=["flowd"], worker=["flowd", "stock"]) as cluster:
        with cluster.worker[0].session() as session:
            assert list(session.run(samples, {count: size})) == [0, 1 << 24, size // 2, size - 1]
        too_large = pytest.raises(tf.errors.ResourceExhaustedError, match="over 2 GiB")
        with tf.Session(cluster.worker[1].target) as session, too_large:
            session.run(samples, {count: size})
