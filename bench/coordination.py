"""Times flowd beside JAX's own coordination service: python -m bench.coordination [PROCESSES...]

It needs JAX and build/bench/coordination-load, which `make` builds. Each round starts each server afresh, and the two
take turns to go first. A figure is the median of the rounds. CPU time is the server's, during the load.
"""

import json
import os
import pathlib
import re
import resource
import socket
import statistics
import subprocess
import sys
import tempfile
import time

BUILD = pathlib.Path(os.environ.get("FLOWD_BUILD_DIR", pathlib.Path(__file__).parents[1] / "build"))
ROUNDS = 3
SMALL_VALUE = 200
# The processes, and the bytes in a value.
CASES = [(1, SMALL_VALUE), (16, SMALL_VALUE), (16, 1_000_000), *((10**power, SMALL_VALUE) for power in (2, 3, 4))]

STOCK_SERVICE = """
import signal, sys
from jax._src.lib import _jax
service = _jax.get_distributed_runtime_service(sys.argv[1], int(sys.argv[2]), heartbeat_timeout=1000)
signal.pause()
"""


def server_command(kind: str, address: str, count: int, directory: str) -> list[str]:
    if kind == "stock":
        return [sys.executable, "-c", STOCK_SERVICE, address, str(count)]
    flags = [f"--cluster_spec=leader|{address}", "--job_name=leader", f"--state-dir={directory}", "--log-level=error"]
    return [str(BUILD / "flowd"), *flags, f"--jax-processes={count}", "--heartbeat-timeout=1000"]


def await_port(server: subprocess.Popen[bytes], port: int) -> None:
    while server.poll() is None:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.05)
    sys.exit("The server did not start")


def cpu_seconds(pid: int) -> float:
    fields = pathlib.Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def measure(kind: str, count: int, size: int) -> list[float]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address = f"127.0.0.1:{port}"
    with (
        tempfile.TemporaryDirectory() as directory,
        subprocess.Popen(server_command(kind, address, count, directory)) as server,
    ):
        try:
            await_port(server, port)
            load = [str(BUILD / "bench/coordination-load"), str(port), str(count), str(size)]
            before = cpu_seconds(server.pid)
            result = json.loads(subprocess.check_output(load))
            cpu = cpu_seconds(server.pid) - before
            peak = int(re.findall(r"VmHWM:\s*(\d+)", pathlib.Path(f"/proc/{server.pid}/status").read_text())[0])
        finally:
            server.kill()
    return [result["startup_seconds"], result["calls_per_second"], cpu, peak / 1024]


def main() -> None:
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    print("| Processes | Value, bytes | Server | Start-up, s | Key calls a second | CPU, s | Peak MiB |")
    print("| ---: | ---: | --- | ---: | ---: | ---: | ---: |")
    for count, size in [(int(count), SMALL_VALUE) for count in sys.argv[1:]] or CASES:
        samples: dict[str, list[list[float]]] = {"stock": [], "flowd": []}
        for number in range(ROUNDS):
            for kind in sorted(samples, reverse=number % 2 == 0):
                samples[kind].append(measure(kind, count, size))
        for kind, rounds in samples.items():
            startup, rate, cpu, peak = map(statistics.median, zip(*rounds, strict=True))
            print(f"| {count} | {size} | {kind} | {startup:.3g} | {rate:.0f} | {cpu:.2f} | {peak:.0f} |", flush=True)


if __name__ == "__main__":
    main()
