"""Checks collectives between GPUs, on the graphs of scenarios.collectives()."""

import concurrent.futures
import dataclasses
import time

import numpy as np

from bench.gpu.task import Session
from examples.local_cluster import ClusterError, flowd_command, local_cluster
from tests.gpu.case import Case, difference

# NCCL picks its protocol by the size.
SIZES = [2, 1000, 200_000, 2]


@dataclasses.dataclass
class Group:
    case: str
    gpus_of_tasks: list
    size: int
    cards: int
    uses_nccl: bool = True


GROUPS = {
    "NCCL with one member": Group("group-of-one", ["0"], 1, 1),
    "NCCL within a task": Group("group-in-a-task", ["0,1"], 2, 2),
    "NCCL between tasks": Group("group-of-tasks", ["0", "1"], 2, 2),
    "collectives on a shared card": Group("group-of-tasks", ["0", "0"], 2, 1, uses_nccl=False),
}


def check_step(session, members, size):
    parts = np.outer(np.arange(1, members + 1), np.arange(size) % 100).astype(np.float32)
    expected = {
        f"rank{rank}/{name}": value
        for rank in range(members)
        for name, value in {
            "sum": (parts + 1).sum(0),
            "mean": parts.mean(0),
            "gathered": parts.ravel(),
            "scattered": np.split(parts.sum(0), members)[rank],
            "broadcast": parts[-1],
        }.items()
    }
    for name, actual in zip(expected, session.run(list(expected), {"size": np.int32([size])}), strict=True):
        assert not (how := difference(actual, expected[name], 0)), f"{name} of {size} elements: {how}"


def check_death(session, victim):
    """The member dies at whatever point the steps have reached. None may hang, or end with wrong values."""

    def run_steps():
        while True:
            check_step(session, 2, SIZES[1])

    pool = concurrent.futures.ThreadPoolExecutor()
    steps = pool.submit(run_steps)
    time.sleep(0.2)
    victim.process.kill()
    pool.shutdown(wait=False)
    assert concurrent.futures.wait([steps], 120).done, "a step still waits for a member that has died"
    assert isinstance(steps.exception(), ClusterError) and "task:1" in str(steps.exception()), steps.exception()


def check_group(directory, module, group):
    def command(addresses, job, index, folder):
        flags = f"--gpus={group.gpus_of_tasks[index]}", f"--gpu-module={module}", "--operation-timeout-ms=300000"
        return [*flowd_command(addresses, job, index, folder), *flags]

    with local_cluster({"worker": len(group.gpus_of_tasks)}, command) as cluster:
        session = Session(cluster.chief, Case.load(directory / f"{group.case}.npz").graph)
        for size in SIZES:
            check_step(session, group.size, size)
        log = cluster.chief.log.read_text()
        assert ("uses NCCL" in log) == group.uses_nccl, log
        if len(cluster.tasks) > 1:
            check_death(session, cluster.tasks[1])
        cluster.chief.process.terminate()
        assert cluster.chief.process.wait(60) == 0, cluster.chief.log.read_text()
