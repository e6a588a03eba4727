"""Runs the tasks of a cluster as child processes, on free loopback ports."""

import contextlib
import dataclasses
import os
import pathlib
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

BUILD = pathlib.Path(os.environ.get("FLOWD_BUILD_DIR", pathlib.Path(__file__).parents[1] / "build")).resolve()
START_SECONDS = 120
STOP_SECONDS = 5

Addresses = Mapping[str, Sequence[str]]
# Gives the command line for a job's task, which may keep files in a directory.
TaskCommand = Callable[[Addresses, str, int, pathlib.Path], list[str]]


class ClusterError(Exception):
    pass


@dataclasses.dataclass(frozen=True)
class Task:
    address: str
    process: subprocess.Popen[bytes]
    log: pathlib.Path

    @property
    def target(self) -> str:
        return f"grpc://{self.address}"

    def flowctl(self, *arguments: str) -> str:
        command = [str(BUILD / "flowctl"), "--host", self.address, *arguments]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if done.returncode != 0:
            raise ClusterError(done.stderr.strip())
        return done.stdout

    def wait_until_listening(self) -> None:
        host, port = self.address.split(":")
        deadline = time.monotonic() + START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex((host, int(port))) == 0:
                    return
            time.sleep(0.001)
        raise ClusterError(f"The task at {self.address} did not start:\n{self.log.read_text()}")


@dataclasses.dataclass(frozen=True)
class Cluster:
    jobs: Mapping[str, Sequence[Task]]
    directory: pathlib.Path
    launched: float  # The time.perf_counter() just before the first process.

    @property
    def tasks(self) -> list[Task]:
        return [task for tasks in self.jobs.values() for task in tasks]

    @property
    def chief(self) -> Task:
        return self.jobs["worker"][0]


def flowd_command(addresses: Addresses, job: str, index: int, directory: pathlib.Path) -> list[str]:
    spec = ",".join(f"{name}|{';'.join(tasks)}" for name, tasks in addresses.items())
    (directory / "data").mkdir(exist_ok=True)
    return [
        str(BUILD / "flowd"),
        f"--cluster_spec={spec}",
        f"--job_name={job}",
        f"--task_id={index}",
        f"--data-dir={directory}/data",
        f"--state-dir={directory}/state-{job}-{index}",
    ]


def exit_on_signals() -> None:
    """Makes a signal unwind the stack, so that each `with` block stops its processes."""
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, lambda received, _: sys.exit(128 + received))


@contextlib.contextmanager
def child(command: Sequence[str], **options: Any) -> Iterator[subprocess.Popen[bytes]]:  # noqa: ANN401
    """A process that ends with the block."""
    # Without the variable, TensorFlow probes a cloud metadata address.
    environment = {"TF_CPP_MIN_LOG_LEVEL": "2", **os.environ, "NO_GCE_CHECK": "true"}
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, env=environment, **options) as process:
        try:
            yield process
        finally:
            try:
                process.terminate()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(STOP_SECONDS)
            finally:
                process.kill()


def free_addresses(sizes: Mapping[str, int]) -> Addresses:
    # All are held until the last is chosen, so no two are the same.
    with contextlib.ExitStack() as held:

        def reserve() -> str:
            listener = held.enter_context(socket.create_server(("127.0.0.1", 0)))
            return f"127.0.0.1:{listener.getsockname()[1]}"

        return {job: [reserve() for _ in range(size)] for job, size in sizes.items()}


@contextlib.contextmanager
def local_cluster(
    sizes: Mapping[str, int], command: TaskCommand = flowd_command, given: Addresses | None = None
) -> Iterator[Cluster]:
    """Starts so many tasks of each job, such as {"ps": 1, "worker": 2}, and waits until all of them listen."""
    with contextlib.ExitStack() as stack:
        directory = pathlib.Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="flowd-")))
        addresses = given or free_addresses(sizes)

        def start(job: str, index: int) -> Task:
            log = directory / f"{job}-{index}.log"
            with log.open("wb") as output:
                process = child(command(addresses, job, index, directory), stdout=output, stderr=output)
                return Task(addresses[job][index], stack.enter_context(process), log)

        launched = time.perf_counter()
        jobs = {job: [start(job, index) for index in range(size)] for job, size in sizes.items()}
        cluster = Cluster(jobs, directory, launched)
        for task in cluster.tasks:
            task.wait_until_listening()
        yield cluster
