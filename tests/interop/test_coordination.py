"""The coordination services on the wire, and what they keep across a restart."""

import concurrent.futures
import contextlib
import resource
import sqlite3
import struct
import subprocess

import grpc
import pytest
import wire
from clusters import Cluster
from harness import BUILD, Flowd, free_port, wait_until
from tensorflow.core.protobuf import tensorflow_server_pb2
from wire import field


def fixed(number, value):
    return wire.varint(number << 3 | 1) + struct.pack("<Q", value)


def task(number, index):
    return field(number, field(1, "worker") + field(2, index))


def leader(directory, *flags, port=None, wrapper=()):
    port = port or free_port()
    cluster = f"ps|127.0.0.1:{port},worker|127.0.0.1:{free_port()};127.0.0.1:{free_port()}"
    return Flowd(directory, *flags, cluster=cluster, job="ps", port=port, wrapper=wrapper)


def state_file(directory, server):
    return directory / f"state-{server.port}" / "coordination.db"


def wait_for_result(call, seconds):
    with contextlib.suppress(grpc.FutureTimeoutError):
        return call.result(seconds) is not None
    return False


class Client(wire.Service):
    def __init__(self, server):
        super().__init__(server.address, "tensorflow.CoordinationService")

    def later(self, method, *fields):
        return self.method(method).future(b"".join(fields), timeout=30)

    def register(self, index, incarnation):
        return self("RegisterTask", fixed(3, incarnation), task(5, index))[1]

    def register_later(self, index, incarnation):
        return self.later("RegisterTask", fixed(3, incarnation), task(5, index))

    def beat(self, index, incarnation):
        return self.error("Heartbeat", fixed(3, incarnation), task(4, index))[0]

    def put(self, key, value):
        return self.error("InsertKeyValue", field(1, field(1, key) + field(2, value)))

    def get(self, key):
        return wire.parse(self("TryGetKeyValue", field(1, key))[1][0]).get(2, [b""])[0]

    def barrier(self, index, counter=0):
        return self.later("Barrier", field(1, "b"), field(2, 30000), task(4, index), field(5, counter))

    def states(self):
        return [wire.parse(state)[2][0] for state in self("GetTaskState", task(1, 0), task(1, 1))[1]]


def test_reading_makes_no_file(tmp_path):
    with leader(tmp_path) as server, Client(server) as client:
        assert client.error("TryGetKeyValue", field(1, "k"))[0] == "NOT_FOUND"
        with wire.Service(server.address, "xla.coordination.CoordinationService") as jax:
            assert "--jax-processes=N" in jax.error("RegisterTask", fixed(3, 1))[1]
    assert not list(state_file(tmp_path, server).parent.iterdir())


def test_bad_requests(tmp_path):
    with leader(tmp_path, "--jax-processes=2") as server, Client(server) as client:
        assert client.error("RegisterTask", fixed(3, 1), task(5, 2))[0] == "INVALID_ARGUMENT"
        assert "--coordinated-jobs" in client.error("RegisterTask", fixed(3, 1), field(5, field(1, "ps")))[1]
        for method in "RegisterTask", "Heartbeat", "InsertKeyValue", "Barrier", "ShutdownTask", "GetAliveTasks":
            assert client.error(method)[0] == "INVALID_ARGUMENT"
        assert "NUL" in client.put(b"a\0b", "")[1]
        assert client.put("k" * 5000, "")[0] == "RESOURCE_EXHAUSTED"
        with wire.Service(server.address, "xla.coordination.CoordinationService") as jax:
            assert "--jax-processes=2" in jax.error("RegisterTask", fixed(3, 1), field(5, 2))[1]
            assert "wrong service incarnation" in jax.error("TryGetKeyValue", field(1, fixed(3, 9)))[1]


def test_watch_poll_reset_and_a_second_run(tmp_path):
    with leader(tmp_path) as server, Client(server) as client:
        first_run = client.register(0, 10)
        version = client("WatchJobState", field(1, "worker"), field(2, -1))[2][0]
        watch = client.later("WatchJobState", field(1, "worker"), field(2, version))
        assert client.register(1, 11) == first_run
        assert [wire.parse(state)[2] for state in wire.parse(watch.result())[1]] == [[3], [3]]

        client.put("old", "value")
        poll = client.later("PollForError", task(1, 0))
        alive = client.later("GetAliveTasks", task(1, 0))
        client("ReportErrorToService", field(1, 13), field(2, "broken"), task(5, 1))
        assert "task:1 reported: broken" in poll.exception().details()
        assert wire.parse(alive.result())[2] == [struct.pack("<Q", 10)]
        assert client.states() == [3, 4]
        client("ResetTask", task(1, 1))
        assert (client.register(1, 12), client.get("old")) == (first_run, b"value")

        for index in range(2):
            client("ShutdownTask", task(1, index))
        assert client.register(0, 20) != first_run
        assert client.error("TryGetKeyValue", field(1, "old"))[0] == "NOT_FOUND"
        waiting = client.later("GetKeyValue", field(1, "never"))
        client.states()
        server.process.terminate()
        assert waiting.exception().code() == grpc.StatusCode.UNAVAILABLE
        assert server.process.wait() == 0


def test_a_rerun_after_a_crash_during_start_up(tmp_path):
    with leader(tmp_path, "--heartbeat-timeout=1") as server, Client(server) as client:
        client.register(0, 1)
        client.put("stale", "value")
        client.register(1, 12)
        successor, waiting = client.register_later(0, 11), client.later("WaitForAllTasks", task(5, 1))
        wait_until(lambda: client.beat(1, 12) != "OK" or successor.done())
        client("WaitForAllTasks", task(5, 0))
        assert waiting.exception() is None
        assert client.error("TryGetKeyValue", field(1, "stale"))[0] == "NOT_FOUND"


def test_a_rerun_need_not_wait_for_a_task_that_hung_up_during_start_up(tmp_path):
    with leader(tmp_path) as server, Client(server) as client:
        client.register(0, 1)
        client.put("stale", "value")
        crashed = client.later("WaitForAllTasks", task(5, 0))
        wait_until(lambda: server.json("barrier", "list")["open"])
        crashed.cancel()
        client.register(1, 12)
        client.register(0, 11)
        for waiting in [client.later("WaitForAllTasks", task(5, index)) for index in range(2)]:
            waiting.result()
        assert client.error("TryGetKeyValue", field(1, "stale"))[0] == "NOT_FOUND"


def test_a_rerun_of_recoverable_tasks_is_not_taken_for_a_recovery(tmp_path):
    with leader(tmp_path, "--recoverable-tasks") as server, Client(server) as client:
        first_run = client.register(0, 1)
        client.register(1, 2)
        client.put("stale", "value")
        client("ReportErrorToService", field(1, 13), field(2, "broken"), task(5, 0))
        early = client.register_later(0, 11)
        assert not wait_for_result(early, 0.3)
        assert client.register(1, 12) == wire.parse(early.result())[1] != first_run
        assert client.error("TryGetKeyValue", field(1, "stale"))[0] == "NOT_FOUND"


def test_recoverable_tasks_after_a_restart(tmp_path):
    def after_restart(directory, first_run):
        directory.mkdir()
        with leader(directory, "--recoverable-tasks") as server, Client(server) as client:
            client.register(0, 1)
            client.register(1, 2)
            first_run(client)
            server.kill()
        return leader(directory, "--recoverable-tasks", "--heartbeat-timeout=10", port=server.port)

    with after_restart(tmp_path / "healthy", lambda _: None) as server, Client(server) as client:
        client.beat(0, 1)
        stray = client.register_later(1, 99)
        assert not wait_for_result(stray, 0.5) and client.beat(1, 2) == "OK"
        stray.cancel()

    def fail_one(client):
        client("ReportErrorToService", field(1, 13), field(2, "broken"), task(5, 1))

    with after_restart(tmp_path / "failed", fail_one) as server, Client(server) as client:
        replacement = client.register_later(1, 99)
        assert not wait_for_result(replacement, 0.3)
        client.beat(0, 1)
        assert wait_for_result(replacement, 10)


def test_contexts_lead_and_join_a_job(tmp_path):
    def create(server, job, index, context_id, **config):
        described = tensorflow_server_pb2.ServerDef(job_name=job, task_index=index)
        for name, addresses in cluster.addresses.items():
            described.cluster.job.add(name=name, tasks=dict(enumerate(addresses)))
        wanted = {"service_type": "standalone", "service_leader": "/job:ps/task:0", "enable_health_check": True}
        coordination = described.default_session_config.experimental.coordination_config
        coordination.CopyFrom(type(coordination)(**{**wanted, **config}))
        return call(server, "CreateContext", field(1, described), fixed(7, context_id))

    def call(server, method, *fields):
        with wire.Service(server.address, "tensorflow.eager.EagerService") as eager:
            return eager.error(method, *fields)

    def states():
        return [row["state"] for row in ps.json("task", "list", "--group=tensorflow")["tasks"]]

    with (
        Cluster(tmp_path, ps=["flowd"], worker=["flowd", "flowd"]) as cluster,
        Client(ps := cluster.ps[0]) as client,
    ):
        first, second = cluster.worker
        tasks = [(first, "worker", 0), (ps, "ps", 0), (second, "worker", 1)]  # One comes before the leader.
        assert "no task with index 4" in create(first, "worker", 0, 9, service_leader="/job:ps/task:4")[1]
        assert "coordinated_job_list" in create(first, "worker", 0, 9, coordinated_job_list=[{"name": "ps"}])[1]
        assert not first.json("context", "list")["contexts"]
        for run in 1, 2:
            assert [create(*member, run)[0] for member in tasks] == ["OK"] * 3
            assert states() == ["connected"] * 3 and client.put("once", "a run")[0] == "OK"
            if run == 1:
                for server, *_ in tasks:
                    call(server, "CloseContext", fixed(1, run))
                wait_until(lambda: states() == ["disconnected"] * 3)

        second.process.terminate()
        wait_until(lambda: "task:1 reported: /job:worker/replica:0/task:1 is shutting down" in first.log.read_text())
        assert states() == ["connected", "connected", "failed"]
        ps.ctl("task", "reset", "--group=tensorflow", "worker-1")
        assert call(first, "UpdateContext", fixed(3, 2), fixed(4, 1))[0] == "OK"
        assert states() == ["connected", "connected", "disconnected"]


def test_the_log_of_a_deleted_state_file_is_not_replayed(tmp_path):
    with leader(tmp_path) as server, Client(server) as client:
        for number in range(60):
            client.put(f"key{number}", "v" * 100_000)
        server.kill()
    state_file(tmp_path, server).unlink()
    with leader(tmp_path, port=server.port) as server, Client(server) as client:
        assert client.put("new", "value")[0] == "OK"


def test_nothing_acknowledged_is_lost_to_a_kill(tmp_path):
    acknowledged = []

    def write(client, name):
        while client.put(key := f"{name}/{len(acknowledged)}", key)[0] == "OK":
            acknowledged.append(key)

    with leader(tmp_path) as server, Client(server) as client, concurrent.futures.ThreadPoolExecutor() as threads:
        incarnation = client.register(0, 10)
        client.register(1, 11)
        for arrival in client.barrier(0), client.barrier(1):
            arrival.result()
        # Whichever call comes second cancels the other, which proves that the arrival is stored.
        repeated = [client.barrier(0, counter=1), client.barrier(0, counter=1)]
        wait_until(lambda: any(call.done() for call in repeated))
        client("IncrementKeyValue", field(1, "count"), field(2, 3))
        client.put("empty", "")
        client.put("gone/x", "1")
        client("DeleteKeyValue", field(1, "gone"))
        for name in "abcd":
            threads.submit(write, client, name)
        wait_until(lambda: len(acknowledged) > 300)
        server.kill()

    with leader(tmp_path, port=server.port) as server, Client(server) as client:
        wait_until(lambda: client.error("GetTaskState")[0] == "OK")
        assert [client.get(key).decode() for key in acknowledged] == acknowledged
        assert (client.get("count"), client.get("empty")) == (b"3", b"")
        assert client.error("TryGetKeyValue", field(1, "gone/x"))[0] == "NOT_FOUND"
        assert client("Heartbeat", fixed(3, 10), task(4, 0))[1] == incarnation
        assert wire.parse(client.barrier(1, counter=1).result()) == {1: [1]}


def test_a_write_that_fails_is_not_acknowledged(tmp_path):
    with leader(tmp_path, wrapper=["prlimit", "--fsize=200000"]) as server, Client(server) as client:
        assert client.put("small", "kept")[0] == "OK"
        assert "Cannot write" in client.put("large", "x" * 300000)[1]
        assert "Cannot write" in client.error("TryGetKeyValue", field(1, "large"))[1]
    with leader(tmp_path, port=server.port) as server, Client(server) as client:
        wait_until(lambda: client.error("GetTaskState")[0] == "OK")
        assert client.get("small") == b"kept"
        assert client.error("TryGetKeyValue", field(1, "large"))[0] == "NOT_FOUND"


def test_coordination_resumes_once_it_can_write(tmp_path):
    with leader(tmp_path) as server, Client(server) as client:
        assert client.put("before", "kept")[0] == "OK"
        limits = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (200000, limits[1]))
        code, message = client.put("large", "x" * 300000)
        assert code == "UNAVAILABLE" and "File too large" in message
        assert client.put("refused", "x")[0] == "UNAVAILABLE"
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, limits)
        wait_until(lambda: client.put("after", "kept")[0] == "OK")
        large = client.get("large")
        server.kill()
    with leader(tmp_path, port=server.port) as server, Client(server) as client:
        wait_until(lambda: client.error("GetTaskState")[0] == "OK")
        assert [client.get(key) for key in ("before", "large", "after")] == [b"kept", large, b"kept"]
        assert client.error("TryGetKeyValue", field(1, "refused"))[0] == "NOT_FOUND"


def make_newer(path):
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 2")


@pytest.mark.parametrize(
    "spoil, message",
    [
        (make_newer, "its schema is version 2"),
        (lambda path: path.write_bytes(b""), "it is not flowd's"),
        (lambda path: path.write_bytes(b"text" * 999), "not a database"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "malformed"),
        (lambda path: path.write_bytes(path.read_bytes().replace(b"precious", b"previous")), "checksum"),
    ],
)
def test_a_bad_state_file_is_refused_and_left_alone(tmp_path, spoil, message):
    with leader(tmp_path) as server, Client(server) as client:
        client.put("key", "precious")
    path = state_file(tmp_path, server)
    spoil(path)
    before = path.read_bytes()
    done = subprocess.run([BUILD / "flowd", *server.process.args[1:]], capture_output=True, text=True, timeout=30)
    assert done.returncode == 1 and message in done.stderr and str(path) in done.stderr, done.stderr
    assert path.read_bytes() == before
