"""Times flowctl over D-Bus and gRPC, and what watching costs a step. Run it as `python -m bench.control`."""

import concurrent.futures
import contextlib
import json
import os
import pathlib
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import tensorflow.compat.v1 as tf

from bench.__main__ import stock_command, with_unit
from examples.local_cluster import BUILD, Addresses, child, exit_on_signals, flowd_command, local_cluster

CHAIN_OPS = 1000
LARGE_BYTES = 64 << 20


def flowd_on_bus(addresses: Addresses, job: str, index: int, directory: pathlib.Path) -> list[str]:
    return [*flowd_command(addresses, job, index, directory), "--bus"]


@contextlib.contextmanager
def private_bus() -> Iterator[None]:
    command = ["dbus-daemon", "--session", "--nofork", "--address=unix:dir=/tmp", "--print-address"]
    with child(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as bus:
        assert bus.stdout
        os.environ["DBUS_SYSTEM_BUS_ADDRESS"] = bus.stdout.readline().decode().strip()
        yield


def flowctl(*arguments: str) -> str:
    return subprocess.run([BUILD / "flowctl", *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def write_inputs() -> None:
    with tf.Graph().as_default() as graph:
        fed = tf.placeholder(tf.float32, name="x")
        tf.identity(fed, name="echo")
        for index in range(CHAIN_OPS):
            fed = tf.reverse(fed, [0], name=f"link_{index}")
        tf.identity(fed, name="chain")
    tf.io.write_graph(graph, ".", "graph.pb", as_text=False)
    np.save("small.npy", np.ones(4, np.float32))
    np.save("large.npy", np.ones(LARGE_BYTES // 4, np.float32))


def step_timer(where: Sequence[str]) -> Callable[[str, str, int], float]:
    handle = flowctl(*where, "session", "create", "--graph=graph.pb").strip()

    def median_seconds(feed: str, fetch: str, count: int) -> float:
        step = ["session", "run", handle, f"--feed=x={feed}.npy", f"--fetch={fetch}", f"--repeat={count}"]
        return float(json.loads(flowctl(*where, "--json", *step))["timing"]["median_seconds"])

    return median_seconds


def from_16(timer: Callable[[str, str, int], float]) -> float:
    with concurrent.futures.ThreadPoolExecutor(16) as pool:
        return statistics.median(pool.map(lambda _: timer("small", "echo", 1000), range(16)))


def command_seconds(*arguments: str) -> float:
    times = []
    for _ in range(20):
        start = time.perf_counter()
        flowctl(*arguments)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def show(what: str, seconds: Sequence[float]) -> None:
    cells = [with_unit(value, "s") for value in seconds]
    print("|", " | ".join([what, *cells, *["-"] * (3 - len(cells))]), "|", flush=True)


def main() -> None:
    exit_on_signals()
    with (
        tempfile.TemporaryDirectory() as directory,
        private_bus(),
        local_cluster({"ps": 1, "worker": 2}, flowd_on_bus) as ours,
        local_cluster({"worker": 1}, stock_command) as theirs,
        contextlib.chdir(directory),
    ):
        write_inputs()
        ways = [["--instance=worker-0"], ["--host", ours.chief.address], ["--host", theirs.chief.address]]
        timers = [step_timer(way) for way in ways]
        print("| Median | flowd, D-Bus | flowd, gRPC | Stock, gRPC |\n| --- | ---: | ---: | ---: |")
        show("Step that echoes 16 bytes", [timer("small", "echo", 2000) for timer in timers])
        show("The same from 16 processes at once", [from_16(timer) for timer in timers])
        show(f"Step that echoes {LARGE_BYTES >> 20} MiB", [timer("large", "echo", 9) for timer in timers])
        show(f"Step of {CHAIN_OPS:,} tiny ops", [timer("small", "chain", 1000) for timer in timers])
        with child([str(BUILD / "flowctl"), *ways[0], "top", "--seconds=600"]):
            show("The same while `top` runs", [timer("small", "chain", 1000) for timer in timers[:2]])
        for verb in "status", "step list":
            show(f"`flowctl {verb}`, three tasks", [command_seconds(*way, *verb.split()) for way in ways[:2]])


if __name__ == "__main__":
    main()
