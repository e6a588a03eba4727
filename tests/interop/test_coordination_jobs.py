"""Real JAX and TensorFlow jobs, with flowd as their coordinator."""

import ast
import contextlib
import json
import os
import pathlib
import subprocess
import sys

import pytest
from clusters import Cluster
from harness import Flowd, wait_until

PROGRAM = pathlib.Path(__file__).with_name("coordinated.py")


class Process:
    def __init__(self, log, python, *arguments):
        self.log = log
        environment = {**os.environ, "JAX_COORDINATOR_BIND_ADDRESS": "127.0.0.1:0", "JAX_PLATFORMS": "cpu"}
        with log.open("w") as errors:
            self.process = subprocess.Popen(
                [python, PROGRAM, *map(str, arguments)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                env=environment,
                text=True,
            )

    def send(self, expression):
        print(expression, file=self.process.stdin, flush=True)

    def result(self):
        line = next((line for line in self.process.stdout if line.startswith("= ")), None)
        assert line, self.log.read_text()
        return ast.literal_eval(line[2:])

    def __call__(self, expression):
        self.send(expression)
        return self.result()

    def failure(self):
        assert self.process.wait(60) != 0
        return self.log.read_text()


def on_each(job, expression):
    for index, process in enumerate(job):
        process.send(expression.replace("INDEX", str(index)))
    return [process.result() for process in job]


def finish(job):
    for process in job:
        process.process.stdin.close()
    for process in job:
        assert process.process.wait(60) == 0, process.log.read_text()


@pytest.fixture
def start(tmp_path):
    started = []

    def start_process(*arguments, python=sys.executable):
        started.append(Process(tmp_path / f"process-{len(started)}.log", python, *arguments))
        return started[-1]

    yield start_process
    for process in started:
        with contextlib.suppress(BrokenPipeError), process.process:
            process.process.kill()


@pytest.fixture
def start_jax(start):
    """FLOWD_JAX_PYTHON names an interpreter that has another release of JAX."""
    python = os.environ.get("FLOWD_JAX_PYTHON", sys.executable)
    return lambda server, index, timeout=60: start("jax", server.address, 2, index, timeout, python=python)


def do_a_run(job):
    """It would fail on the keys or the barrier counters of an earlier run."""
    assert on_each(job, "client.key_value_set('run/INDEX', 'from INDEX')") == [None, None]
    assert on_each(job, "client.blocking_key_value_get(f'run/{1 - INDEX}', 30000)") == ["from 1", "from 0"]
    for _ in range(2):
        assert on_each(job, "client.wait_at_barrier('step', 30000)") == [None, None]
    assert on_each(job, "total(INDEX + 20)") == [41, 41]


def test_a_jax_job_runs_again_after_an_exit_and_after_a_crash(tmp_path, start_jax):
    with Flowd(tmp_path, "--jax-processes=2") as server:
        for ending in "exit", "crash", "exit":
            job = [start_jax(server, index) for index in range(2)]
            do_a_run(job)
            if ending == "exit":
                finish(job)
            else:
                for process in job:
                    process.process.kill()


def test_a_jax_job_with_a_stray_process_and_a_killed_one(tmp_path, start_jax):
    with Flowd(tmp_path, "--jax-processes=2", "--heartbeat-timeout=4") as server:
        first, second = job = [start_jax(server, index) for index in range(2)]
        do_a_run(job)
        stray = start_jax(server, 1, timeout=2)

        assert first("client.key_value_set_bytes('large', bytes(range(256)) * 20000)") is None  # It is compressed.
        assert second("client.blocking_key_value_get_bytes('large', 30000) == bytes(range(256)) * 20000")
        assert "ALREADY_EXISTS" in first("client.key_value_set('run/1', 'again')")
        assert first("client.key_value_increment('count', 5), client.key_value_increment('count', -7)") == (5, -2)
        assert first("client.key_value_delete('count')") is None
        assert "NOT_FOUND" in second("client.key_value_try_get('count')")
        assert on_each(job, "sorted(client.get_live_nodes([0, 1]))") == [[0, 1], [0, 1]]
        assert second("client.wait_at_barrier('alone', 30000, [1])") is None
        late = first("client.wait_at_barrier('step', 100)")
        assert "DEADLINE_EXCEEDED" in late and "Missing: process 1" in late
        assert "DEADLINE_EXCEEDED" in second("client.wait_at_barrier('step', 100)")
        assert on_each(job, "client.wait_at_barrier('step', 30000)") == [None, None]

        first.send("client.wait_at_barrier('held up', 30000)")
        (held,) = wait_until(lambda: server.json("barrier", "list")["open"])
        assert (held["group"], held["id"], held["missing"]) == ("jax", "held up", "process 1")
        assert server.ctl("kv", "get", "--group=jax", "run/1").stdout == "from 1\n"
        server.ctl("barrier", "cancel", "--group=jax", "held up")
        assert "cancelled by an operator" in first.result()

        assert "an earlier run of the job is still connected" in stray.failure()
        assert second("client.key_value_dir_get('run')") == [("run/0", "from 0"), ("run/1", "from 1")]

        second.process.kill()
        assert "stopped sending heartbeats for 4 s: process 1" in first.failure()


def test_a_recoverable_jax_process_rejoins(tmp_path, start_jax):
    with Flowd(tmp_path, "--jax-processes=2", "--recoverable-tasks", "--heartbeat-timeout=10") as server:
        job = [start_jax(server, index) for index in range(2)]
        assert job[1]("client.key_value_set('progress', '7')") is None
        for _ in range(2):
            assert on_each(job, "client.wait_at_barrier('step', 30000)") == [None, None]
        job[1].process.kill()
        job[1] = start_jax(server, 1)
        for _ in range(2):
            assert on_each(job, "client.wait_at_barrier('step', 30000)") == [None, None]
        assert job[1]("client.key_value_try_get('progress')") == "7"
        finish(job)


def test_multi_client_tensorflow(tmp_path, start):
    with Cluster(tmp_path, ps=["flowd"], worker=[None, None]) as cluster:
        first, second = job = [start("tensorflow", json.dumps(cluster.addresses), index) for index in range(2)]
        assert on_each(job, "total(INDEX + 20)") == [41, 41]
        assert first("context.set_config_key_value('a/b', 'c')") is None
        assert second("context.get_config_key_value('a/b')") == "c"
        assert on_each(job, "context.wait_at_barrier('step', 30000)") == [None, None]
        assert "Missing: /job:worker/replica:0/task:1" in first("context.wait_at_barrier('late', 100)")

        assert second("context.report_error_to_cluster(13, 'out of biscuits')") is None
        wait_until(lambda: "out of biscuits" in first.log.read_text())
        assert "task:1 reported: out of biscuits" in cluster.ps[0].log.read_text()
