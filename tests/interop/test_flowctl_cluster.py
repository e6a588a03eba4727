"""The verbs that explain a running cluster."""

import concurrent.futures
import contextlib
import json
import re
import threading

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from clusters import Cluster
from harness import Flowd, assert_same, frozen, random_array, wait_until
from test_flowctl import assert_fails

PS0, PS1, WORKER = (f"/job:{job}/replica:0/task:{task}" for job, task in [("ps", 0), ("ps", 1), ("worker", 0)])


def in_background(function, *arguments):
    pool = concurrent.futures.ThreadPoolExecutor()
    future = pool.submit(function, *arguments)
    pool.shutdown(wait=False)
    return future


@contextlib.contextmanager
def repeatedly(session, fetch):
    session.run(fetch)
    stop = threading.Event()

    def loop():
        while not stop.is_set():
            session.run(fetch)

    running = in_background(loop)
    try:
        yield
    finally:
        stop.set()
        running.result(30)


def step_with_cause(task, pattern):
    def find():
        return [step for step in task.json("step", "list")["running"] if re.search(pattern, step["cause"])]

    return wait_until(find)[0]


def test_status_and_devices_of_a_mixed_cluster(tmp_path):
    with Cluster(tmp_path, ps=["stock", None], worker=["flowd", "flowd"]) as cluster:
        asked, other = cluster.worker

        def members():
            return asked.json("status")["cluster"]

        stock, absent, *ours = members()
        assert (stock["state"], stock["server"], stock["memory_bytes"]) == ("up", "stock", None)
        assert (absent["state"], absent["address"]) == ("down", cluster.addresses["ps"][1])
        assert absent["cause"] == "Connection refused"
        assert all((task["state"], task["server"]) == ("up", "flowd") and task["uptime_seconds"] > 0 for task in ours)
        assert re.search(rf"{PS0} +\S+ +up +stock +- +- +- +- +-\n", asked.ctl("status").stdout)
        devices = asked.json("device", "list")
        assert {f"{PS0}/device:CPU:0", f"{WORKER}/device:CPU:0"} < {device["name"] for device in devices["devices"]}
        assert devices["unreachable"] == [PS1]

        cluster.start("flowd", "ps", 1)
        assert members()[1]["state"] == "up"
        with frozen(other):
            assert [(task["state"], task["cause"]) for task in members()[2:]] == [
                ("up", ""),
                ("down", "No answer within 1 s"),
            ]


def relay():
    """A tensor that passes from a queue on ps 1 through ps 0 to the worker."""
    with tf.device(PS1):
        queue = tf.FIFOQueue(1, tf.float32, shared_name="batches")
        taken, fill = queue.dequeue(name="take"), queue.enqueue(2.0)
    with tf.device(PS0):
        squared = tf.square(taken, name="squared")
    with tf.device(WORKER):
        return tf.negative(squared, name="result"), fill


def test_a_wait_is_followed_to_its_cause_from_any_task(tmp_path):
    result, fill = relay()
    with Cluster(tmp_path, ps=["flowd", "flowd"], worker=["flowd", "flowd"]) as cluster:
        master, bystander = cluster.worker
        session = master.session()
        outcome = in_background(session.run, result)
        cause = f"{PS1} waits for elements in queue 'batches'"
        for task in master, bystander, *cluster.ps:
            step = step_with_cause(task, cause)
            assert (step["master"], step["work"], step["state"]) == (WORKER, "result:0", "waiting")
        detail = bystander.json("step", "show", step["id"])
        assert [link["task"] for link in detail["chain"]] == [WORKER, PS0, PS1]
        assert "squared" in detail["chain"][0]["waits_for"] and detail["chain"][-1]["node"] == "take"
        assert [(part["task"], part["blocked_ops"]) for part in detail["parts"]] == [(WORKER, 1), (PS0, 1), (PS1, 1)]
        assert cause in master.ctl("step", "show", step["id"]).stdout

        with frozen(cluster.ps[1]):
            listed = master.json("step", "list")
        assert re.fullmatch(
            rf"{PS0} waits for tensor '\S*take' from {PS1}, which is down: .*", listed["running"][0]["cause"]
        )
        assert listed["unseen_tasks"] == [PS1]

        session.run(fill)
        assert outcome.result(30) == -4
        (slow,) = bystander.json("step", "list")["recent"]
        assert (slow["id"], slow["state"], slow["cause"]) == (step["id"], "slow", cause.replace("waits", "waited"))
        assert_fails(master.ctl("step", "cancel", step["id"], check=False), 4, "already ended")

        for task in master, bystander, cluster.ps[0]:
            outcome = in_background(session.run, result)
            step = step_with_cause(task, cause)
            task.ctl("step", "cancel", step["id"])
            with pytest.raises(tf.errors.CancelledError, match="An operator"):
                outcome.result(30)
            assert f"has cancelled step {step['id']}" in task.log.read_text()
            assert task.json("step", "show", step["id"])["step"]["state"] == "failed"
            wait_until(lambda task=task: not task.json("step", "list")["running"])
        session.run(fill)
        assert session.run(result) == -4


def test_the_chain_takes_the_wait_that_holds_up_the_tensor(tmp_path):
    with tf.device(PS0):
        other = tf.FIFOQueue(1, tf.float32, shared_name="beside_the_point").dequeue().op
    result, _ = relay()
    with Cluster(tmp_path, ps=["flowd", "flowd"], worker=["flowd"]) as cluster:
        (master,) = cluster.worker
        in_background(master.session().run, [result, other])
        step = step_with_cause(master, "batches")
        wait_until(lambda: master.json("step", "show", step["id"])["parts"][1]["blocked_ops"] == 2)
        assert "batches" in master.json("step", "show", step["id"])["step"]["cause"]


@pytest.mark.parametrize("stock", ["ps", "worker"])
def test_steps_that_involve_a_stock_task(tmp_path, stock):
    result, _ = relay()
    kinds = (
        {"ps": ["flowd", "stock"], "worker": ["flowd"]} if stock == "ps" else {"ps": ["flowd"] * 2, "worker": ["stock"]}
    )
    with Cluster(tmp_path, **kinds) as cluster, tf.Session(f"grpc://{cluster.addresses['worker'][0]}") as session:
        outcome = in_background(session.run, result)
        step = step_with_cause(cluster.ps[0], f"from {PS1}, which is not flowd" if stock == "ps" else "'batches'")
        cluster.ps[0].ctl("step", "cancel", step["id"])
        with pytest.raises(tf.errors.CancelledError, match="An operator"):
            outcome.result(30)


def test_operators_are_answered_while_every_worker_is_busy(tmp_path):
    variable = tf.Variable(np.ones([200, 200], np.float32), name="w")
    endless = tf.while_loop(lambda x: x[0, 0] < 1, lambda x: tf.matmul(x, variable), [tf.zeros([200, 200])])
    with Flowd(tmp_path, "--threads=1") as task:
        session = task.session()
        session.run(variable.initializer)
        outcomes = [in_background(session.run, endless) for _ in range(7)]
        wait_until(lambda: len(task.json("step", "list")["running"]) == len(outcomes))
        assert task.json("container", "list")["containers"][0]["bytes"] == 160000
        steps = task.json("step", "list")["running"]
        assert all(step["state"] == "computing" and "is computing '" in step["cause"] for step in steps)
        for step in steps:
            task.ctl("step", "cancel", step["id"])
        assert all(isinstance(outcome.exception(30), tf.errors.CancelledError) for outcome in outcomes)


def test_a_task_that_computes_is_the_cause_of_the_waits_for_it(tmp_path):
    with tf.device(PS0):
        stop = tf.Variable(False)
        turns = tf.while_loop(lambda _: ~stop.read_value(), lambda count: count + 1, [0])
        finish = stop.assign(True)
    with Cluster(tmp_path, ps=["flowd"], worker=["flowd"]) as cluster:
        (master,) = cluster.worker
        session = master.session()
        session.run(stop.initializer)
        outcome = in_background(session.run, turns)
        wait_until(lambda: step_with_cause(master, f"^{PS0} is computing")["seconds"] > 1.1)
        session.run(finish)
        assert outcome.result(30) > 0
        (slow,) = master.json("step", "list")["recent"]
        assert slow["cause"].startswith(f"{PS0} had no long wait")


def test_the_record_of_failures_is_bounded(server):
    text = tf.placeholder(tf.string)
    check = tf.Assert(False, [text], name="check")
    session = server.session()
    for number in range(40):
        with pytest.raises(tf.errors.InvalidArgumentError):
            session.run(check, {text: f"number {number} \x1b[2J" + "é" * 5000})
    recent = server.json("step", "list")["recent"]
    assert [int(re.search(r"number (\d+)", step["cause"])[1]) for step in recent] == list(range(39, 23, -1))
    assert all(len(step["cause"]) < 700 for step in recent)
    assert "\x1b" not in server.ctl("step", "list").stdout
    assert server.json("status")["failed_steps"] == 40


def training_step():
    with tf.device(PS0):
        weights = tf.Variable(np.ones([300, 300], np.float32), name="weights")
        value = weights.read_value()
    with tf.device(WORKER):
        product = tf.matmul(value, value, name="product")
    with tf.device(PS0):
        return weights.assign_add(product * 0, name="update", read_value=False)


def test_top(tmp_path):
    step = training_step()
    with Cluster(tmp_path, ps=["flowd"], worker=["flowd"]) as cluster:
        (ps,), (worker,) = cluster.ps, cluster.worker
        session = worker.session()
        session.run(tf.global_variables_initializer())
        with repeatedly(session, step):
            on_worker, on_ps = (
                wait_until(lambda task=task: (top := task.json("top", "--seconds=0.3"))["hottest_ops"] and top)
                for task in (worker, ps)
            )
        assert on_worker["hottest_ops"][0]["node"] == "product"
        assert sum(op["share_percent"] for op in on_worker["hottest_ops"]) == pytest.approx(100)
        assert "update" in [op["node"] for op in on_ps["hottest_ops"]]
        for top in on_worker, on_ps:
            steps = round(top["steps_per_second"] * top["watched_seconds"])
            for rate in top["received_bytes_per_second"], top["sent_bytes_per_second"]:
                assert rate * top["watched_seconds"] / 360000 == pytest.approx(steps, abs=2, rel=0.05)
            assert 0 < top["median_latency_seconds"] <= top["p99_latency_seconds"] <= top["worst_latency_seconds"]
        assert worker.ctl("top", "--seconds=0.01", "--repeat=2").stdout.count("Steps per second: 0.0\n") == 2


@pytest.mark.parametrize("kind", ["flowd", "stock"])
def test_trace(tmp_path, kind):
    step, path = training_step(), tmp_path / "trace.json"
    with Cluster(tmp_path, ps=[kind], worker=["flowd"]) as cluster:
        (worker,) = cluster.worker
        session = worker.session()
        session.run(tf.global_variables_initializer())
        assert_fails(worker.ctl("trace", path, "--seconds=0.05", check=False), 6, "No step")
        assert_fails(worker.ctl("trace", tmp_path / "no/trace.json", check=False), 1, "Cannot write")
        assert not path.exists()
        with repeatedly(session, step):
            assert worker.json("trace", path, "--steps=4")["steps"] == 4

    events = json.loads(path.read_text())["traceEvents"]
    places = {event["pid"]: event["args"]["name"] for event in events if event["ph"] == "M"}
    spans = [event for event in events if event["ph"] == "X"]
    steps = {span["args"]["step"]: span for span in spans if span["cat"] == "step"}
    update = "_FusedUpdate" if kind == "flowd" else "AssignAddVariableOp"
    for node, op, task in ("product", "MatMul", WORKER), ("update", update, PS0):
        found = [span for span in spans if span["args"].get("node") == node]
        assert [(span["name"], places[span["pid"]]) for span in found] == [(op, f"{task}/device:CPU:0")] * 4
        assert [span["args"]["step"] for span in found] == list(steps)
    free_at = {}
    for span in spans:
        assert span["ts"] >= free_at.get((span["pid"], span["tid"]), 0)
        free_at[span["pid"], span["tid"]] = span["ts"] + span["dur"]


def test_dumping_variables_and_resetting_a_container(tmp_path, rng):
    arrays = {name: random_array(rng, [3, 4], name) for name in ("float32", "int64", "bool")}
    with tf.container("model"):
        variables = [tf.Variable(array, name=name, use_resource=name != "int64") for name, array in arrays.items()]
        queue = tf.FIFOQueue(1, tf.int32, shared_name="queue")
    twins = []
    for index in 0, 1:
        with tf.device(f"/cpu:{index}"):
            handle = tf.raw_ops.VarHandleOp(dtype=tf.string, shape=[], shared_name="twin")
            twins.append(tf.raw_ops.AssignVariableOp(resource=handle, value=f"on {index}"))
    path = tmp_path / "dump.npy"
    with Flowd(tmp_path, "--cpu-devices=2") as task:
        session = task.session()
        session.run([tf.global_variables_initializer(), queue.size(), twins])
        for name, array in arrays.items():
            assert task.json("container", "dump", "model", name, path)["shape"] == [3, 4]
            assert_same(np.load(path), array, tolerance=0)
        task.ctl("container", "dump", "twin", path, "--device=cpu:1")
        for words, exit_status, cause in [
            (["twin"], 1, "--device"),
            (["model", "queue"], 1, "not a variable"),
            (["float32"], 4, "no 'float32' in the container 'local'"),
        ]:
            assert_fails(task.ctl("container", "dump", *words, path, check=False), exit_status, cause)
        assert np.load(path) == b"on 1"

        task.ctl("container", "reset", "model")
        assert [container["name"] for container in task.json("container", "list")["containers"]] == ["local"]
        assert "has reset the container 'model'" in task.log.read_text()
        with pytest.raises(tf.errors.FailedPreconditionError):
            session.run(variables[0])
        session.run(tf.global_variables_initializer())
        assert_same(session.run(variables), list(arrays.values()), tolerance=0)
