"""Times flowd beside JAX's own coordination service: python -m bench.coordination [PROCESSES...]

It needs JAX and build/bench/coordination-load, which `make` builds.
"""

import json
import os
import pathlib
import re
import resource
import socket
import subprocess
import sys
import tempfile
import time

BUILD = pathlib.Path(os.environ.get("FLOWD_BUILD_DIR", pathlib.Path(__file__).parents[1] / "build"))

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


def measure(kind: str, count: int) -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address = f"127.0.0.1:{port}"
    with (
        tempfile.TemporaryDirectory() as directory,
        subprocess.Popen(server_command(kind, address, count, directory)) as server,
    ):
        try:
            await_port(server, port)
            load = [str(BUILD / "bench/coordination-load"), f"ipv4:{address}", str(count)]
            result = json.loads(subprocess.check_output(load))
            peak = int(re.findall(r"VmHWM:\s*(\d+)", pathlib.Path(f"/proc/{server.pid}/status").read_text())[0])
        finally:
            server.kill()
    return f"| {count} | {kind} | {result['startup_seconds']} | {result['calls_per_second']} | {peak // 1024} |"


def main() -> None:
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    print("| Processes | Server | Start-up, s | Key calls a second | Peak MiB |\n|---|---|---|---|---|")
    for count in map(int, sys.argv[1:] or ["100", "1000", "10000"]):
        for kind in "flowd", "stock":
            print(measure(kind, count), flush=True)


if __name__ == "__main__":
    main()
