"""TensorFlow 2 programs on flowd: ParameterServerStrategy and remote devices. The programs are in eager_programs.py."""

import contextlib
import json
import pathlib
import re
import subprocess
import sys

import pytest
from clusters import Cluster
from harness import wait_until

# Two stock workers in this process would share one thread pool, and can use it up waiting for their inputs.
MIXES = [("flowd", "flowd"), ("flowd", "stock-process"), ("stock-process", "flowd")]


class Program:
    def __init__(self, process, log):
        self.process, self.log = process, log

    def reaches(self, word):
        assert self.process.stdout.readline().strip() == word, self.log.read_text()[-6000:]

    @contextlib.contextmanager
    def paused_at(self, word):
        self.reaches(word)
        yield
        print(file=self.process.stdin, flush=True)


@contextlib.contextmanager
def running(name, cluster, *arguments):
    """The program must have finished by the end of the block."""
    script, log = pathlib.Path(__file__).with_name("eager_programs.py"), cluster.directory / "program.log"
    command = [sys.executable, script, name, json.dumps(cluster.addresses), cluster.directory, *arguments]
    with (
        log.open("w") as errors,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors, text=True) as process,
    ):
        try:
            program = Program(process, log)
            yield program
            program.reaches("done")
        finally:
            process.kill()


@pytest.mark.parametrize(("ps", "worker"), MIXES)
def test_parameter_server_strategy(tmp_path, ps, worker):
    with Cluster(tmp_path, ps=[ps] * 2, worker=[worker] * 2) as cluster, running("train", cluster, worker):
        pass


@pytest.mark.parametrize("second", ["flowd", "stock"])
def test_remote_devices(tmp_path, second):
    with Cluster(tmp_path, worker=["flowd", second]) as cluster, running("remote_devices", cluster):
        pass


@pytest.mark.parametrize(("ps", "worker"), MIXES)
def test_workers_rejoin_and_a_lost_ps_is_raised(tmp_path, ps, worker):
    with Cluster(tmp_path, ps=[ps] * 2, worker=[worker] * 2) as cluster, running("failures", cluster) as program:
        for index in range(2):
            with program.paused_at("kill a worker"):
                cluster.worker[index].kill()
            with program.paused_at("restart it"):
                cluster.start(worker, "worker", index)
        with program.paused_at("kill a ps"):
            cluster.ps[1].kill()


@pytest.mark.parametrize(("leader", "other"), [("flowd", "stock-process"), ("stock-process", "flowd")])
def test_with_the_coordination_service(tmp_path, leader, other):
    def states():
        rows = cluster.ps[0].json("task", "list", "--group=tensorflow")["tasks"]
        return [row["state"] for row in rows if "chief" not in row["task"]]

    cluster = Cluster(tmp_path, ps=[leader, other], worker=["flowd", "flowd"])
    with cluster, running("coordinated", cluster) as program:
        with program.paused_at("kill a worker"):
            assert leader != "flowd" or states() == ["connected"] * 4
            cluster.worker[1].kill()
        with program.paused_at("restart it"):
            restarted = cluster.start("flowd", "worker", 1)
            wait_until(lambda: restarted.json("context", "list")["contexts"], 60)
        with program.paused_at("kill a ps"):
            wait_until(lambda: leader != "flowd" or states() == ["connected"] * 4)
            cluster.ps[1].kill()


def test_the_readme_example(tmp_path):
    readme = (pathlib.Path(__file__).parents[2] / "README.md").read_text()
    program = re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1]
    with Cluster(tmp_path, ps=["flowd"] * 2, worker=["flowd"] * 2) as cluster:
        for port, address in enumerate(cluster.addresses["ps"] + cluster.addresses["worker"], 2220):
            program = program.replace(f"localhost:{port}", address)
        done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stdout.splitlines()[-1:]) == (0, ["[1. 1. 1.]"]), done.stderr[-6000:]
