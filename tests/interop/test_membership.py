"""The cluster's own group: every flowd's membership, and the barriers and keys that flowctl offers through it."""

import concurrent.futures
import contextlib
import json
import os
import signal
import subprocess

import pytest
import tensorflow.compat.v1 as tf
import wire
from buses import Bus
from clusters import Cluster
from harness import BUILD, Flowd, free_port, frozen, wait_until
from test_coordination import Client, fixed, state_file, task
from test_flowctl import assert_fails, flowctl
from wire import field

PS, FIRST, SECOND = "/job:ps/replica:0/task:0", "/job:worker/replica:0/task:0", "/job:worker/replica:0/task:1"


def states(server):
    listing = server.ctl("--json", "task", "list", "--group=cluster", check=False).stdout
    return [row["state"] for row in json.loads(listing)["tasks"]] if listing else None


def await_states(server, *expected):
    wait_until(lambda: states(server) == list(expected))


@pytest.fixture
def later():
    """Starts a flowctl, and does not wait for it."""
    with contextlib.ExitStack() as stack:

        def start(server, *arguments):
            command = [BUILD / "flowctl", "--host", server.address, *arguments]
            process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start


def outcome(process):
    output, errors = process.communicate(timeout=30)
    return process.returncode, output + errors


def await_arrivals(server, count):
    wait_until(lambda: [row["arrived"] for row in server.json("barrier", "list")["open"]] == [count])


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path, ps=["flowd"], worker=["flowd", "flowd"]) as started:
        yield started


def test_tasks_start_in_any_order_and_rejoin(tmp_path):
    with Cluster(tmp_path, "--heartbeat-timeout=10", ps=[None], worker=["flowd", None]) as cluster:
        first = cluster.worker[0]
        alone = wait_until(
            lambda: (listing := first.json("task", "list"))["trouble"] != "It is registering" and listing
        )
        assert (alone["leader"], alone["tasks"]) == (PS, []) and "Connection refused" in alone["trouble"]
        assert_fails(first.ctl("kv", "get", "k", "--timeout=0.2", check=False), 3, f"flowctl: Cannot reach {PS}")
        leader = cluster.start("flowd", "ps", 0)
        await_states(first, "connected", "connected", "disconnected")
        second = cluster.start("flowd", "worker", 1)
        await_states(second, "connected", "connected", "connected")

        second.kill()
        await_states(first, "connected", "connected", "failed")
        assert "lost its connection" in first.json("task", "list")["tasks"][2]["cause"]
        first.ctl("task", "reset", "worker-1")
        assert states(first)[2] == "disconnected"
        assert_fails(first.ctl("task", "reset", "worker-7", check=False), 4, "no task 'worker-7'")
        cluster.start("flowd", "worker", 1).kill()
        second = cluster.start("flowd", "worker", 1)
        # The killed one may have died just after it registered, and then keeps the place until it times out.
        wait_until(lambda: not second.json("task", "list")["trouble"])
        first.ctl("task", "reset", "worker-0")
        await_states(leader, "connected", "connected", "connected")

        second.process.terminate()
        await_states(leader, "connected", "connected", "disconnected")
        leader.kill()
        for path in state_file(tmp_path, leader).parent.iterdir():
            path.unlink()
        await_states(cluster.start("flowd", "ps", 0), "connected", "connected", "disconnected")


@pytest.mark.parametrize(
    "jobs, flags, expected",
    [("worker chief ps", [], "ps"), ("worker chief", [], "chief"), ("a worker", [], "worker"), ("b a", [], "a")]
    + [("worker ps", ["--leader=worker-0"], "worker")],
)
def test_who_leads(tmp_path, jobs, flags, expected):
    own, *others = jobs.split()
    port = free_port()
    spec = ",".join([f"{own}|127.0.0.1:{port}", *(f"{job}|127.0.0.1:{free_port()}" for job in others)])
    with Flowd(tmp_path, *flags, cluster=spec, job=own, port=port) as server:
        assert server.json("task", "list")["leader"] == f"/job:{expected}/replica:0/task:0"


def test_an_unknown_leader_is_refused():
    command = [BUILD / "flowd", "--check-config", "--cluster_spec=a|127.0.0.1:1", "--leader=b-0"]
    assert "--leader: the cluster has no task 'b-0'" in subprocess.run(command, capture_output=True, text=True).stderr


def test_a_lone_task_writes_nothing_until_it_has_a_key(tmp_path, server):
    await_states(server, "connected")
    assert not state_file(tmp_path, server).exists()
    server.ctl("barrier", "wait", "alone")
    assert state_file(tmp_path, server).exists()


def test_a_stock_leader(tmp_path):
    with tf.device("/job:ps"):
        total = tf.constant(2) + tf.placeholder_with_default(3, [])
    with Cluster(tmp_path, ps=["stock"], worker=["flowd"]) as cluster:
        assert cluster.worker[0].session().run(total) == 5
        assert_fails(cluster.worker[0].ctl("barrier", "wait", "b", check=False), 1, "is not flowd; --leader")


def test_a_member_needs_no_state_directory(tmp_path):
    with Cluster(tmp_path, ps=["flowd"], worker=[None]) as cluster:
        (tmp_path / "file").touch()
        cluster.flags = [f"--state-dir={tmp_path}/file/state"]
        worker = cluster.start("flowd", "worker", 0)
        await_states(worker, "connected", "connected")
        worker.ctl("kv", "put", "k", "v")


def test_a_dead_member_fails_only_the_steps_that_wait_on_it(tmp_path):
    takes, puts = {}, {}
    for device in "/job:ps", "/job:worker/task:1":
        with tf.device(device):
            queue = tf.FIFOQueue(1, tf.int32, shared_name="q")
            takes[device], puts[device] = queue.dequeue(), queue.enqueue(7)
    cluster = Cluster(tmp_path, "--heartbeat-timeout=2", ps=["flowd"], worker=["flowd", "flowd"])
    with concurrent.futures.ThreadPoolExecutor() as pool, cluster:
        first, second = cluster.worker
        await_states(first, "connected", "connected", "connected")
        session = first.session()
        spared, doomed = (pool.submit(session.run, take) for take in takes.values())
        wait_until(lambda: len(first.json("step", "list")["running"]) == 2)
        with frozen(second):
            error = doomed.exception(30)  # --peer-timeout is 60 s.
            assert isinstance(error, tf.errors.UnavailableError)
            assert SECOND in error.message and "the leader has declared it dead" in error.message
            session.run(puts["/job:ps"])
            assert spared.result() == 7
        await_states(first, "connected", "connected", "connected")


def test_barriers(cluster, later):
    leader, (first, second) = cluster.ps[0], cluster.worker
    await_states(leader, "connected", "connected", "connected")
    waits = [later(first, "barrier", "wait", "ready", "--timeout=60")]
    await_arrivals(second, 1)
    waits.append(later(leader, "barrier", "wait", "ready"))
    await_arrivals(second, 2)
    shown = second.json("barrier", "show", "ready")
    assert [row["task"] for row in shown["arrived"]] == [FIRST, PS] and 0 < shown["left_seconds"] < 60
    assert shown["arrived"][0]["after_seconds"] == 0 < shown["arrived"][1]["after_seconds"]
    (missing,) = shown["missing"]
    assert (missing["task"], missing["state"]) == (SECOND, "connected") and missing["heard_seconds"] > 0
    assert SECOND in first.ctl("barrier", "list").stdout
    second.ctl("barrier", "wait", "ready")
    assert [outcome(wait) for wait in waits] == [(0, "")] * 2

    patient = later(first, "barrier", "wait", "ready")
    await_arrivals(second, 1)
    assert second.json("barrier", "list")["open"][0]["left_seconds"] is None
    assert_fails(second.ctl("barrier", "wait", "ready", "--timeout=0.2", check=False), 6, f"Missing: {PS}")
    assert outcome(patient)[0] == 6

    cancelled = later(first, "barrier", "wait", "ready", "--tasks=worker")
    await_arrivals(second, 1)
    second.ctl("barrier", "cancel", "ready")
    assert f"cancelled by an operator, through {SECOND}" in outcome(cancelled)[1]
    recent = [(row["round"], row["state"], row["slowest"]) for row in first.json("barrier", "list")["recent"]]
    assert recent == [(2, "cancelled", SECOND), (1, "timed out", PS), (0, "passed", SECOND)]

    interrupted = later(first, "barrier", "wait", "ready")
    await_arrivals(second, 1)
    interrupted.kill()
    wait_until(lambda: not second.json("barrier", "list")["open"])

    assert_fails(first.ctl("barrier", "cancel", "ready", check=False), 4, "Nobody is waiting")
    assert_fails(first.ctl("barrier", "show", "never", check=False), 4, "No barrier 'never'")
    assert_fails(first.ctl("barrier", "wait", "b", "--tasks=ps", check=False), 1, f"arrival of {FIRST}")
    assert_fails(first.ctl("barrier", "wait", "b", "--tasks=worker,cook", check=False), 4, "'cook'")
    assert_fails(first.ctl("barrier", "list", "--group=torch", check=False), 1, "not 'torch'")


def test_keys(cluster, later, tmp_path):
    first, second = cluster.worker
    waiting = later(second, "kv", "get", "--wait", "run/name")
    assert_fails(first.ctl("kv", "get", "run/name", check=False), 4, "not found")
    assert_fails(first.ctl("kv", "get", "--wait", "--timeout=0.1", "run/name", check=False), 6, "not set within 0.1 s")
    first.ctl("kv", "put", "/run//name", "naïve\tone")
    assert outcome(waiting) == (0, "naïve\tone\n")
    assert_fails(second.ctl("kv", "put", "run/name", "other", check=False), 1, "already exists")
    second.ctl("kv", "put", "--overwrite", "run/name", "\x1b[2J")
    assert "\x1b" not in first.ctl("kv", "list").stdout

    (tmp_path / "in").write_bytes(content := os.urandom(5 << 20))
    first.ctl("kv", "put", "run/blob", "--file", tmp_path / "in")
    cluster.ps[0].ctl("kv", "get", "run/blob", "--file", tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == content
    assert [first.ctl("kv", "increment", "--", "n", *amount).stdout for amount in ([], ["-5"])] == ["1\n", "-4\n"]
    assert second.json("kv", "list", "run")["keys"] == [
        {"key": "run/blob", "bytes": len(content), "value": None},
        {"key": "run/name", "bytes": 4, "value": "\x1b[2J"},
    ]
    assert flowctl("--complete", "--host", first.address, "kv", "get", "run/n").stdout == "run/name\n"
    assert flowctl("--complete", "--host", first.address, "task", "reset", "w").stdout == "worker-0\nworker-1\n"
    second.ctl("kv", "delete", "run")
    assert [row["key"] for row in first.json("kv", "list")["keys"]] == ["n"]
    assert_fails(first.ctl("kv", "put", "k" * 5000, "v", check=False), 1, "limit of 4096 bytes")
    assert_fails(first.ctl("kv", "put", "k", check=False), 1, "VALUE or --file")


def test_waits_and_counts_carry_on_when_the_leader_is_killed(cluster, later):
    leader, (first, second) = cluster.ps[0], cluster.worker
    barrier, get = later(first, "barrier", "wait", "b", "--tasks=worker"), later(first, "kv", "get", "--wait", "k")
    await_arrivals(first, 1)
    sums, stop = [], False

    def count(server):
        with wire.Service(server.address, "flowd.Control") as control:
            while not stop:
                sums.append(int(control("IncrementKey", field(1, "n"), field(2, 1))[1][0]))

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        counters = [pool.submit(count, server) for server in cluster.worker * 4]
        try:
            for _ in range(4):
                target = len(sums) + 100
                wait_until(lambda target=target: len(sums) > target)
                leader.kill()
                leader = cluster.start("flowd", "ps", 0)
        finally:
            stop = True
    assert not any(counter.exception() for counter in counters)
    assert sorted(sums) == list(range(1, len(sums) + 1))
    assert second.json("barrier", "show", "b")["round"] == 0
    second.ctl("kv", "put", "k", "v")
    second.ctl("barrier", "wait", "b", "--tasks=worker")
    assert (outcome(barrier), outcome(get)) == ((0, ""), (0, "v\n"))


def test_changes_wait_while_a_tasks_last_process_holds_its_place(cluster, later, tmp_path):
    """As after a power cut, when nobody has closed that one's connection."""
    leader, old = cluster.ps[0], cluster.worker[1]
    await_states(leader, "connected", "connected", "connected")
    old.ctl("kv", "increment", "n")
    port = free_port()
    spec = cluster.spec.replace(old.address, f"127.0.0.1:{port}")
    with Flowd(tmp_path, cluster=spec, job="worker", task=1, port=port) as new:
        patient = later(new, "kv", "increment", "n", "--timeout=60")
        for hasty in ["kv", "put", "k", "v"], ["kv", "delete", "n"], ["barrier", "wait", "b"]:
            refused = new.ctl(*hasty, "--timeout=0.3", check=False)
            assert_fails(refused, 6, f"Another process has registered as {SECOND}")
        assert patient.poll() is None
        old.kill()
        assert outcome(patient) == (0, "2\n")
        assert [row["key"] for row in new.json("kv", "list")["keys"]] == ["n"]


def test_keys_outlive_a_change_of_the_cluster(tmp_path):
    ports = [free_port() for _ in range(3)]
    path = tmp_path / "cluster.json"

    def start(index):
        command = [BUILD / "flowd", f"--cluster-file={path}", "--job_name=worker", f"--task_id={index}"]
        return subprocess.Popen([*command, f"--state-dir={tmp_path}/{index}"], stderr=subprocess.DEVNULL)

    def resize(count):
        path.write_text(json.dumps({"cluster": {"worker": [f"127.0.0.1:{port}" for port in ports[:count]]}}))

    def await_value_and_states(*expected):
        def ask(*arguments):
            return json.loads(flowctl("-j", f"--host=127.0.0.1:{ports[1]}", *arguments).stdout or '{"tasks": []}')

        wait_until(lambda: [row["state"] for row in ask("task", "list")["tasks"]] == list(expected))
        assert ask("kv", "get", "k") == {"value": "v"}

    resize(2)
    tasks = [start(0), start(1)]
    try:
        wait_until(lambda: flowctl(f"--host=127.0.0.1:{ports[1]}", "kv", "put", "k", "v").returncode == 0)
        resize(3)
        tasks[0].send_signal(signal.SIGHUP)
        await_value_and_states("connected", "connected", "disconnected")
        resize(2)
        tasks[0].terminate()
        assert tasks[0].wait() == 0
        tasks[0] = start(0)
        await_value_and_states("connected", "connected")
    finally:
        for process in tasks:
            process.kill()
            process.wait()


def test_a_jobs_barrier_shows_from_any_task(cluster):
    with Client(cluster.ps[0]) as job:
        for index in range(2):
            job.register(index, 10 + index)
        waiting = job.barrier(0)
        await_arrivals(cluster.worker[1], 1)
        shown = cluster.worker[1].json("barrier", "show", "b")
        assert (shown["group"], shown["missing"][0]["task"]) == ("tensorflow", SECOND)
        cluster.worker[0].ctl("task", "reset", "--group=tensorflow", "worker-1")
        assert f"needs {SECOND}" in waiting.exception().details()
        assert job.error("Heartbeat", fixed(3, 10), task(4, 0))[0] == "OK"
        assert_fails(cluster.worker[0].ctl("kv", "list", "--group=jax", check=False), 4, "no 'jax' job")


def test_over_the_bus(tmp_path):
    with Bus() as bus, bus.start(), Cluster(tmp_path, "--bus", ps=["flowd"], worker=["flowd"]) as cluster:
        assert_fails(flowctl("-i", "worker-0", "barrier", "wait", "b", "--timeout=0.3"), 6, f"Missing: {PS}")
        typed = "call", "org.flowd.Task1.worker-0", "/org/flowd/Task1", "org.flowd.Task1"
        assert bus.busctl(*typed, "PutKey", "saybd", "k", "2", "104", "105", "false", "5").returncode == 0
        assert bus.busctl(*typed, "WaitAtBarrier", "sasd", "c", "1", "worker-0", "5").returncode == 0
        assert bus.busctl(*typed, "GetKey", "ssbd", "k", "", "false", "5").stdout == "ay 2 104 105\n"
        assert flowctl("-i", "ps-0", "kv", "get", "k").stdout == "hi\n"
        with subprocess.Popen([BUILD / "flowctl", "-i", "worker-0", "barrier", "wait", "b"]) as waiting:
            await_arrivals(cluster.ps[0], 1)
            assert flowctl("-i", "ps-0", "barrier", "wait", "b").returncode == waiting.wait() == 0
