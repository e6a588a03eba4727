"""Placement, copies, replay, memory and failures on simulated GPUs. tests/gpu compares the kernels' results."""

import concurrent.futures

import models
import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from clusters import Cluster, control_flow
from gpus import GpuFlowd, needs_simulated_gpus
from harness import BUILD, Comparison, Flowd, assert_same, wait_until
from test_eager import running

pytestmark = needs_simulated_gpus

MIB = 1 << 20


@pytest.fixture
def gpu(tmp_path):
    with GpuFlowd(tmp_path) as server:
        yield server


def device_names(session):
    return [device.name.split("/device:")[1] for device in session.list_devices()]


def placed(session, fetches, feeds=None):
    """The device of each node that ran."""
    metadata = tf.RunMetadata()
    session.run(fetches, feeds, tf.RunOptions(trace_level=tf.RunOptions.FULL_TRACE), metadata)
    stats = metadata.step_stats.dev_stats
    return {node.node_name: device.device.split("/device:")[1] for device in stats for node in device.node_stats}


def test_says_why_there_is_no_gpu(tmp_path, server):
    def reason(flowd):
        listed = flowd.json("device", "list")
        assert [device["type"] for device in listed["devices"]] == ["CPU"]
        assert flowd.session().run(tf.sqrt(4.0)) == 2
        assert listed["no_gpu"][0] in flowd.ctl("device", "list").stdout
        return listed["no_gpu"][0]

    assert "--gpus=all" in reason(server)
    for words, flags, cards in ("driver", [], -1), ("card", [], 0), ("names card 1", ["--gpus=1"], 1):
        with GpuFlowd(tmp_path, *flags, cards=cards) as flowd:
            assert words in reason(flowd)
    with Flowd(tmp_path, "--gpus=all", f"--gpu-module={tmp_path}/missing.so") as flowd:
        assert "missing.so" in reason(flowd)


def test_the_real_module_loads_anywhere(tmp_path):
    with Flowd(tmp_path, "--gpus=all", f"--gpu-module={BUILD}/flowd-cuda.so") as flowd:
        listed = flowd.json("device", "list")
        assert len(listed["devices"]) > 1 or "NVIDIA" in listed["no_gpu"][0]


def test_a_task_holds_nothing_of_a_card_until_it_uses_it(gpu):
    session = gpu.session()
    assert device_names(session) == ["CPU:0", "GPU:0"]
    x = tf.placeholder(tf.float32)
    with tf.device("/cpu:0"):
        assert_same(session.run(x @ x, {x: np.eye(3)}), np.eye(3, dtype=np.float32))
    assert session.run(tf.size(x) + 1, {x: np.eye(3)}) == 10
    assert gpu.cards.counts()["contexts"] == 0
    session.run(x @ x, {x: np.eye(3)})
    assert gpu.cards.counts()["contexts"] == 1


def test_default_placement(gpu):
    x = tf.placeholder(tf.float32)
    weights, count = tf.Variable(np.eye(3, dtype=np.float32)), tf.Variable(0)
    nodes = {
        "GPU:0": [x @ weights, weights.assign_add(x, read_value=False)],
        "CPU:0": [tf.as_string(x), tf.cumsum(x), count.assign_add(1, read_value=False), tf.range(tf.size(x))],
    }
    session = gpu.session(graph_options={"optimizer_options": {"opt_level": -1}})
    session.run(tf.global_variables_initializer())
    devices = placed(session, nodes, {x: np.eye(3)})
    for device, members in nodes.items():
        assert {devices[member.name.split(":")[0]] for member in members} == {device}


@pytest.mark.parametrize("model", [models.mlp, models.cnn, models.recurrent])
def test_a_steady_step_stays_on_the_card_and_is_replayed(gpu, model):
    loss = model()
    expected = models.train("", loss, steps=7)[0]
    step = [loss, tf.get_collection("step")]
    session = gpu.session()
    session.run(tf.global_variables_initializer())
    losses = [session.run(step)[0] for _ in range(6)]
    (last, _), counts = gpu.counted(lambda: session.run(step))
    assert_same([*losses, last], expected, 1e-4)  # The dropout of `mlp` draws new numbers in each.
    assert {name: count for name, count in counts.items() if count and name not in ("waits", "bytes_uploaded")} == {
        "graphs_launched": 1,
        "bytes_downloaded": 4,
    }


def test_replay_follows_new_shapes_indices_and_scalars(gpu, rng):
    ids, rate = tf.placeholder(tf.int64, [None]), tf.placeholder(tf.float32, [])
    table = tf.Variable(rng.standard_normal((20, 4), np.float32))
    loss = tf.reduce_mean(tf.square(tf.tanh(tf.gather(table, ids))))
    step = [loss, tf.train.GradientDescentOptimizer(rate).minimize(loss)]
    feeds = [{ids: rng.integers(0, 20, [3, 7, 300][i % 3]), rate: rng.random()} for i in range(15)]

    def train(session):
        session.run(table.initializer)
        return [session.run(step, feed)[0] for feed in feeds], session.run(table)

    with tf.Session() as stock:
        actual, counts = gpu.counted(lambda: train(gpu.session()))
        assert_same(actual, train(stock))
    assert counts["graphs_launched"] >= 9


@pytest.mark.parametrize("dtype", [tf.float32, tf.half, tf.bfloat16])
@pytest.mark.parametrize(("shape", "kernels"), [((4, 5), 1), ((), 0)])
def test_a_chain_is_one_kernel_and_scalars_need_none(gpu, rng, dtype, shape, kernels):
    def build(x):
        return tf.cast(tf.tanh(x * 3 + 1) * tf.cast(x > 0, dtype), tf.float32)

    x = tf.placeholder(dtype)
    feeds, session = {x: rng.standard_normal(shape)}, gpu.session()
    actual, counts = gpu.counted(lambda: session.run(build(x), feeds))
    assert counts["kernels_launched"] == 2 * kernels  # The other one brings the feed.
    with tf.Session() as stock:
        assert_same(actual, stock.run(build(x), feeds), 1e-2)


def test_a_tensor_travels_once_and_a_constant_stays(gpu, rng):
    x = tf.placeholder(tf.float32)
    constant, fed = rng.standard_normal((2, 512, 512), np.float32)
    total = tf.reduce_sum(x * constant) + tf.reduce_max(x) + tf.reduce_min(x)
    session = gpu.session()
    for tensors in 2, 1:
        result, counts = gpu.counted(lambda: session.run(total, {x: fed}))
        assert counts["bytes_uploaded"] // MIB == tensors
        assert_same(result, np.sum(fed * constant) + fed.max() + fed.min(), 1e-3)


def test_ops_without_a_gpu_kernel_reach_what_is_on_a_card(gpu, rng):
    def build(x):
        variable = tf.Variable(x * 2, validate_shape=False)
        rows = tf.raw_ops.TensorListFromTensor(tensor=tf.exp(x), element_shape=-1)
        queue = tf.FIFOQueue(1, [tf.variant])
        with tf.control_dependencies([queue.enqueue(tf.raw_ops.OptionalFromValue(components=[rows]))]):
            held = tf.raw_ops.OptionalGetValue(optional=queue.dequeue(), output_types=[tf.variant], output_shapes=[[]])
        with tf.device("/cpu:0"):
            stacked = tf.raw_ops.TensorListStack(input_handle=held[0], element_shape=-1, element_dtype=tf.float32)
        with tf.control_dependencies([variable.assign_add(x)]):
            return stacked, tf.cumsum(variable.read_value()), tf.where(x > 0), tf.cast(tf.abs(x) * 9, tf.int32)

    Comparison(gpu)(build, rng.standard_normal((3, 4), np.float32), steps=2)


@pytest.mark.parametrize("version", [1, 2])
def test_a_loop_does_not_wait_for_the_card(gpu, version):
    with control_flow(version):
        kernel, inputs = models.weights("kernel", 5, 5), models.data(30, 6, 5)
        states = tf.scan(lambda state, x: tf.tanh(x + state @ kernel), inputs, tf.zeros([6, 5]))
        gradient = tf.gradients(tf.reduce_sum(states), kernel)[0]
    session = gpu.session()
    session.run(kernel.initializer)
    actual, counts = gpu.counted(lambda: session.run(gradient))
    assert counts["bytes_downloaded"] == actual.nbytes
    with tf.Session() as stock:
        stock.run(kernel.initializer)
        assert_same(actual, stock.run(gradient), 1e-4)


def test_a_condition_from_a_card(gpu, rng):
    def build(x):
        doubled = tf.while_loop(lambda y: tf.norm(y) < 100, lambda y: y * 2, [x], [tf.TensorShape(None)])
        return tf.cond(tf.reduce_sum(x) > 0, lambda: x, lambda: -x), tf.where(tf.reduce_max(x) > 0, x, -x), doubled

    Comparison(gpu)(build, rng.standard_normal((3, 4), np.float32))


def test_checkpoints_and_flowctl_read_variables_on_a_card(gpu, tmp_path):
    variable = tf.Variable(np.arange(6, dtype=np.float32), name="kept")
    saver, session = tf.train.Saver(), gpu.session()
    session.run(variable.initializer)
    doubled = session.run(variable.assign_add(variable))
    path = saver.save(session, str(tmp_path / "model"), write_meta_graph=False)
    assert_same(tf.train.load_variable(path, "kept"), doubled)
    session.run(variable.initializer)
    saver.restore(session, path)
    gpu.ctl("container", "dump", "kept", tmp_path / "kept.npy")
    assert_same(np.load(tmp_path / "kept.npy"), doubled)
    assert gpu.counted(lambda: session.run(tf.reduce_sum(variable)))[1]["bytes_uploaded"] == 0


def test_several_cards_and_visible_device_list(tmp_path):
    def bus_ids(flowd):
        return [device["description"].split("bus id: ")[1] for device in flowd.json("device", "list")["devices"][1:]]

    x = tf.placeholder(tf.float32)
    with tf.device("/gpu:0"):
        first = x * 2
    with tf.device("/gpu:1"):
        second = first @ first
    with GpuFlowd(tmp_path, cards=3) as flowd:
        everything = bus_ids(flowd)
        one = flowd.session(gpu_options={"visible_device_list": "2"})
        with pytest.raises(tf.errors.InvalidArgumentError, match="GPU:1"):
            one.run(first, {x: np.eye(2)})
        for listed in "3", "0,0", "first":
            with pytest.raises(tf.errors.InvalidArgumentError, match="visible_device_list"):
                flowd.session(gpu_options={"visible_device_list": listed}).run(first, {x: np.eye(2)})
        for listed, opened in ("2, 1", 2), ("", 3):
            session = flowd.session(gpu_options={"visible_device_list": listed})
            assert_same(session.run(second, {x: np.eye(2)}), 4 * np.eye(2, dtype=np.float32))
            assert flowd.cards.counts()["contexts"] == opened
    with GpuFlowd(tmp_path, "--gpus=2,0", cards=3) as flowd:
        assert bus_ids(flowd) == [everything[2], everything[0]]


def test_running_out_of_memory(tmp_path):
    size = tf.placeholder(tf.int32, [])
    kept, total = tf.Variable(tf.ones([3])), tf.reduce_sum(tf.fill([size, MIB // 4], 1.0)[:, 0])
    with GpuFlowd(tmp_path, "--gpu-memory-fraction=0.125", memory_mib=128) as flowd:
        default, whole = flowd.session(), flowd.session(gpu_options={"per_process_gpu_memory_fraction": 1})
        default.run(kept.initializer)
        assert whole.run(total, {size: 20}) == 20
        for session, mib, words in (default, 20, "per_process_gpu_memory_fraction"), (whole, 120, "No GPU memory"):
            with pytest.raises(tf.errors.ResourceExhaustedError, match=words):
                session.run(total, {size: mib})
            # Together these do not fit, so what the earlier ones left must be given back.
            assert [default.run(total, {size: fits}) for fits in (7, 9, 11)] == [7, 9, 11]
            assert flowd.json("device", "list")["gpu_bytes"] <= 16 * MIB
        assert_same(default.run(kept), np.ones(3, np.float32))
        wait_until(lambda: flowd.cards.counts()["bytes_held"] < 40 * MIB)
        assert flowd.json("device", "list")["gpu_bytes"] < MIB


def test_a_fatal_error_loses_only_that_card(tmp_path):
    variables = {}
    for device in "cpu:0", "gpu:0", "gpu:1":
        with tf.device(device):
            variables[device] = tf.Variable(tf.ones([3]))
    with GpuFlowd(tmp_path, cards=2) as flowd:
        session = flowd.session()
        session.run(tf.global_variables_initializer())
        flowd.cards.set("fatal", 1)
        for fetch in variables["gpu:0"].assign_add([1, 1, 1]), variables["gpu:0"]:
            with pytest.raises(tf.errors.InternalError, match="GPU 0 has failed"):
                session.run(fetch)
        assert flowd.log.read_text().count("is not offered again") == 1
        assert "GPU 0 has failed" in flowd.json("device", "list")["no_gpu"][0]
        later = flowd.session(allow_soft_placement=True)
        assert device_names(later) == ["CPU:0", "GPU:1"]
        assert_same(later.run(variables["cpu:0"] + variables["gpu:1"]), np.full(3, 2, np.float32))


def test_a_relu_that_the_library_would_get_wrong_runs_apart(gpu):
    gpu.cards.set("relu_drops_nan", 1)
    gpu.expected_refusals = 1
    x = np.float32([[1, -2], [np.nan, 3]])
    Comparison(gpu)(
        lambda x, bias: tf.nn.relu(tf.nn.bias_add(tf.raw_ops.MatMul(a=x, b=tf.eye(2)), bias)), x, x[0], steps=2
    )
    assert gpu.cards.counts()["library_calls"] > 0


def test_tf32(tmp_path):
    x = tf.placeholder(tf.float32)
    fine = np.full((8, 8), 1 + 2**-15, np.float32)
    for flag, expected in ("--tf32=yes", 1), ("--tf32=no", fine[0, 0]):
        with GpuFlowd(tmp_path, flag) as flowd:
            assert flowd.session().run(x @ tf.eye(8), {x: fine})[0, 0] == expected


def test_concurrent_steps_lose_no_update(gpu):
    total = tf.Variable(tf.zeros([50]))
    step = total.assign_add(tf.reduce_mean(tf.random.uniform([3, 50], 1, 1), 0), read_value=False)
    session = gpu.session()
    session.run(total.initializer)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: session.run(step), range(200)))
    assert_same(session.run(total), np.full(50, 200, np.float32))


class GpuWorker(Cluster):
    def start(self, kind, job, task):
        if kind != "gpu":
            return super().start(kind, job, task)
        port = int(self.addresses[job][task].split(":")[1])
        return self.enter_context(GpuFlowd(self.directory, cluster=self.spec, job=job, task=task, port=port))


@pytest.mark.parametrize("ps", ["stock", "gpu"])
@pytest.mark.parametrize("use_resource", [False, True])
def test_training_with_a_parameter_server(tmp_path, ps, use_resource):
    with GpuWorker(tmp_path, ps=[ps], worker=["gpu"]) as cluster:
        with tf.device(cluster.device_setter()), tf.variable_scope("", use_resource=use_resource):
            loss = models.mlp()
            actual = models.train(cluster.worker[0].target, loss)
        assert cluster.worker[0].cards.counts()["library_calls"] > 0
    with tf.Graph().as_default():
        assert_same(actual, models.train("", models.mlp()), 1e-4)


def test_a_stock_master_places_work_on_a_gpu(tmp_path):
    """tensorflow-cpu has only the kernels for any device, so it can place little more than variables there."""
    with GpuWorker(tmp_path, chief=["stock"], worker=["gpu"]) as cluster:
        x = tf.placeholder(tf.float32, [64, 1024])
        with tf.device("/job:worker/task:0/gpu:0"):
            handle = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=x.shape, shared_name="there")
            with tf.control_dependencies([tf.raw_ops.AssignVariableOp(resource=handle, value=x)]):
                read = tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32)
        with tf.Session(cluster.chief[0].target) as session:
            assert session.run(tf.reduce_sum(read), {x: np.ones(x.shape)}) == 64 * 1024
        assert cluster.worker[0].cards.counts()["bytes_uploaded"] == 4 * 64 * 1024


def test_a_tensorflow_2_program(tmp_path):
    with GpuWorker(tmp_path, worker=["gpu"]) as cluster, running("remote_gpu", cluster) as program:
        counts = cluster.worker[0].cards.counts
        with program.paused_at("the variable is there"):
            assert counts()["bytes_uploaded"] >= 4 * 300 * 300
            assert counts()["bytes_downloaded"] == 4
