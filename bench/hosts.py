"""Stands in for several hosts with network namespaces on one bridge. It needs root."""

import contextlib
import os
import pathlib
import subprocess
import sys
from collections.abc import Mapping

from examples.local_cluster import Addresses, TaskCommand, child

SUBNET = "10.77.0"
CLIENT = f"{SUBNET}.254"
INSIDE = "FLOWD_BENCH_HAS_NETWORK"


def ip(*lines: str, host: int | None = None) -> None:
    enter = ["nsenter", f"--target={host}", "--net"] if host else []
    subprocess.run([*enter, "ip", "-batch", "-"], input="\n".join(lines), text=True, check=True)


def enter_own_network() -> None:
    """Starts this program again in a namespace of its own, so that the machine's network is left alone."""
    if INSIDE not in os.environ:
        os.execvpe("unshare", ["unshare", "--net", *sys.orig_argv], {**os.environ, INSIDE: "1"})
    # A bridge without an Ethernet address borrows a port's, so unplugging that host would cut off the client too.
    hub = "link add hub address 02:00:00:00:00:01 up type bridge"
    ip("link set lo up", hub, f"address add {CLIENT}/24 dev hub")


class Hosts(contextlib.ExitStack):
    """Gives each task of a cluster a host of its own."""

    count = 0

    def __init__(self, sizes: Mapping[str, int]) -> None:
        super().__init__()
        self.processes: dict[str, int] = {}
        self.addresses: Addresses = {job: [self.add() for _ in range(size)] for job, size in sizes.items()}

    def add(self) -> str:
        Hosts.count = number = Hosts.count % 250 + 1
        holder = self.enter_context(
            child(["unshare", "--net", "sh", "-c", "echo; exec sleep infinity"], stdout=subprocess.PIPE)
        )
        assert holder.stdout
        holder.stdout.readline()
        ip(f"link add port{number} up master hub type veth peer name eth0 netns {holder.pid}")
        ip("link set lo up", "link set eth0 up", f"address add {SUBNET}.{number}/24 dev eth0", host=holder.pid)
        address = f"{SUBNET}.{number}:2222"
        self.processes[address] = holder.pid
        return address

    def on_host(self, address: str, command: list[str]) -> list[str]:
        return ["nsenter", f"--target={self.processes[address]}", "--net", *command]

    def launcher(self, command: TaskCommand, *flags: str) -> TaskCommand:
        def launch(addresses: Addresses, job: str, index: int, directory: pathlib.Path) -> list[str]:
            return self.on_host(addresses[job][index], [*command(addresses, job, index, directory), *flags])

        return launch
