"""The best that this machine does at products, copies, its network and its disk."""

import concurrent.futures
import functools
import mmap
import os
import socket
import sys
import tempfile
import time
import timeit
from collections.abc import Callable

import numpy as np

from bench import hosts
from examples.local_cluster import child

GEMM_SIZE = 2048
DESCRIBED_BYTES = 64_000_000
DISK_PIECE = 8 << 20
NETWORK_PIECE = 4 << 20

# Answers each so many bytes with one.
SINK = """
import mmap, socket, sys
with socket.create_connection((sys.argv[1], int(sys.argv[2]))) as peer:
    target = mmap.mmap(-1, int(sys.argv[3]), mmap.MAP_PRIVATE)
    target.madvise(mmap.MADV_HUGEPAGE)
    while peer.recv_into(target, flags=socket.MSG_WAITALL):
        peer.sendall(b".")
"""


def best_seconds(run: Callable[[], object]) -> float:
    return min(timeit.repeat(run, number=1, repeat=12))


@functools.cache
def flops_per_second() -> float:
    matrix = np.ones((GEMM_SIZE, GEMM_SIZE), "f")
    return 2 * GEMM_SIZE**3 / best_seconds(lambda: matrix @ matrix)


def copy_seconds(size: int) -> float:
    """On one core or on all, whichever is faster."""
    source, target, cores = np.ones(size, "B"), np.ones(size, "B"), len(os.sched_getaffinity(0))
    parts = np.array_split(target, cores), np.array_split(source, cores)
    with concurrent.futures.ThreadPoolExecutor(cores) as pool:
        shared = best_seconds(lambda: list(pool.map(np.copyto, *parts)))
    return min(shared, best_seconds(lambda: np.copyto(target, source)))


def network_seconds(size: int) -> float:
    """Over a bare TCP connection to another namespace, at the rate of a piece that stays in the cache."""
    if size > NETWORK_PIECE:
        return network_seconds(NETWORK_PIECE) * size / NETWORK_PIECE
    with hosts.Hosts({"sink": 1}) as network, socket.create_server((hosts.CLIENT, 0)) as listener:
        sink = [sys.executable, "-c", SINK, hosts.CLIENT, str(listener.getsockname()[1]), str(size)]
        with child(network.on_host(network.addresses["sink"][0], sink)), listener.accept()[0] as peer:
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            source = np.ones(size, "B").data

            def send() -> None:
                peer.sendall(source)
                peer.recv(1)

            return best_seconds(send)


@functools.cache
def disk_seconds(size: int) -> float:
    """To write a new file past the page cache and sync it, where the servers keep theirs."""

    def write(piece: memoryview) -> float:
        with tempfile.TemporaryDirectory() as directory:
            start = time.perf_counter()
            with open(os.open(f"{directory}/file", os.O_WRONLY | os.O_CREAT | os.O_DIRECT), "wb", 0) as file:
                for done in range(0, size, DISK_PIECE):
                    file.write(piece[: (size - done) & -mmap.PAGESIZE])
                os.fsync(file.fileno())
            return time.perf_counter() - start

    aligned = mmap.mmap(-1, DISK_PIECE, mmap.MAP_PRIVATE)
    aligned.madvise(mmap.MADV_HUGEPAGE)
    aligned.write(np.random.default_rng(0).bytes(DISK_PIECE))
    return min(write(memoryview(aligned)) for _ in range(5))


def describe(across_hosts: bool) -> str:
    way, seconds = ("TCP", network_seconds) if across_hosts else ("Copies", copy_seconds)
    rate = DESCRIBED_BYTES / seconds(DESCRIBED_BYTES)
    return f"Products: {flops_per_second() / 1e9:.0f} GFLOP/s. {way}: {rate / 1e9:.1f} GB/s."
