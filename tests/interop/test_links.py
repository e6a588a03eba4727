"""The stream that carries calls between flowds, and the shared memory that it may negotiate."""

import os
import pathlib
import queue
import re
import struct

import grpc
import numpy as np
import pytest
import tensorflow.compat.v1 as tf
import wire
from clusters import Cluster
from harness import wait_until

WELCOME, REQUEST, CANCEL, PART, ANSWER, WINDOW_OFFER, WINDOW_VERDICT, BYTES, BLOCK = range(9)
HEADER = struct.Struct("<BBHIII")


def packet(kind, call=0, label=b"", payload=b"", window_offset=0, size=None):
    size = len(payload) if size is None else size
    return HEADER.pack(kind, 0, len(label), call, size, window_offset) + label + payload


class Link(wire.Service):
    def __init__(self, address):
        super().__init__(address, "flowd.Worker")
        self.outgoing, self.unread = queue.Queue(), b""
        self.stream = self.channel.stream_stream("/flowd.Worker/Link")(iter(self.outgoing.get, None), timeout=30)
        assert self.receive()[0] == WELCOME

    def __exit__(self, *_):
        self.outgoing.put(None)
        super().__exit__()

    def read(self, count):
        while len(self.unread) < count:
            self.unread += next(self.stream)
        taken, self.unread = self.unread[:count], self.unread[count:]
        return taken

    def receive(self):
        kind, code, label_size, call, size, _ = HEADER.unpack(self.read(HEADER.size))
        return kind, code, call, self.read(label_size), self.read(size)


def window_bytes(server):
    """How much of each window the task has in memory."""
    mappings = pathlib.Path(f"/proc/{server.process.pid}/smaps").read_text()
    return [int(size) << 10 for size in re.findall(r"memfd:flowd-window.*?\nRss: +(\d+)", mappings, re.DOTALL)]


def exchange(cluster, steps=5):
    """Each step sends new values to the ps and back, in tensors of several sizes."""
    base = tf.placeholder(tf.float32, [])
    with tf.device("/job:worker"):
        sent = [base + tf.range(size, dtype=tf.float32) for size in (3, 5000, 300_001, 1 << 20)]
    with tf.device("/job:ps"):
        returned = [-tensor for tensor in sent]
    session = cluster.worker[0].session()
    for step in range(steps):
        for actual in session.run(returned, {base: step}):
            np.testing.assert_array_equal(actual, -(step + np.arange(actual.size, dtype="f")))


def test_large_tensors_pass_through_shared_memory_that_is_given_back(tmp_path):
    with Cluster(tmp_path, ps=["flowd"], worker=["flowd"]) as cluster:
        exchange(cluster, 30)
        for server in cluster.ps[0], cluster.worker[0]:
            assert 4 << 20 < sum(window_bytes(server)) < 40 << 20
        wait_until(lambda: sum(window_bytes(cluster.ps[0])) == 0)


@pytest.mark.parametrize("refusing", ["ps", "worker"])
def test_either_end_can_turn_shared_memory_off(tmp_path, refusing):
    willing = {"ps": "worker", "worker": "ps"}[refusing]
    with Cluster(tmp_path, **{willing: ["flowd"], refusing: [None]}) as cluster:
        cluster.flags = ["--shared-memory=no"]
        setattr(cluster, refusing, [cluster.start("flowd", refusing, 0)])
        exchange(cluster)
        wait_until(lambda: window_bytes(cluster.ps[0]) + window_bytes(cluster.worker[0]) == [])


def test_an_idle_link_does_not_hold_up_a_stop(tmp_path):
    with Cluster(tmp_path, ps=["flowd"], worker=["flowd"]) as cluster:
        exchange(cluster)
        with Link(cluster.ps[0].address) as link:
            cluster.ps[0].process.terminate()
            with pytest.raises(grpc.RpcError, match="shutting down"):
                link.receive()


def test_packets_may_be_cut_anywhere(server):
    with Link(server.address) as link:
        for byte in packet(REQUEST, 1, b"/tensorflow.WorkerService/GetStatus") + packet(REQUEST, 2, b"/no/Such"):
            link.outgoing.put(bytes([byte]))
        kind, code, call, _, payload = link.receive()
        assert (kind, code, call) == (ANSWER, 0, 1) and b"device:CPU:0" in payload
        assert link.receive()[:3] == (ANSWER, grpc.StatusCode.UNIMPLEMENTED.value[0], 2)


@pytest.mark.parametrize(
    "bad",
    [
        packet(REQUEST, size=1 << 31),
        packet(REQUEST, window_offset=64, size=8),
        packet(BLOCK, window_offset=64, size=1 << 20),
        packet(BLOCK, size=0),
        packet(BYTES, payload=b"12") + packet(BLOCK, size=(1 << 31) - 1),
    ],
    ids=["too large", "not a block", "no window", "empty block", "too large together"],
)
def test_a_malformed_packet_ends_only_its_link(server, bad):
    with Link(server.address) as link, pytest.raises(grpc.RpcError, match="malformed"):
        link.outgoing.put(bad)
        link.receive()
    assert server.json("status")["task"]


def test_a_method_that_streams_is_refused(server):
    with Link(server.address) as link:
        for path in b"/grpc.health.v1.Health/Watch", b"/flowd.Worker/Link":
            link.outgoing.put(packet(REQUEST, 1, path))
            assert link.receive()[:2] == (ANSWER, grpc.StatusCode.UNIMPLEMENTED.value[0])


def test_only_a_sealed_window_is_opened(server, tmp_path):
    with open(tmp_path / "plain", "wb") as plain, open(os.memfd_create("flowd-window-1"), "wb") as unsealed:
        for file in plain, unsealed:
            file.truncate(512 << 20)
            with Link(server.address) as link:
                link.outgoing.put(packet(WINDOW_OFFER, label=f"{os.getpid()} {file.fileno()} flowd-window-1".encode()))
                kind, code, *_ = link.receive()
                assert kind == WINDOW_VERDICT and code != 0
    assert window_bytes(server) == []


def test_a_block_is_part_of_the_next_packets_payload(server):
    padding = b"\xf2\x07\x80\x80\x02" + bytes(1 << 15)  # A field that nobody knows.
    frames = packet(BYTES, payload=padding[:5]) + packet(BLOCK, payload=padding[5:-9])
    frames += packet(REQUEST, 1, b"/tensorflow.WorkerService/GetStatus", padding[-9:])
    with Link(server.address) as link:
        for start in range(0, len(frames), 4099):
            link.outgoing.put(frames[start : start + 4099])
        assert link.receive()[:3] == (ANSWER, 0, 1)


@pytest.mark.parametrize("shared_memory", ["yes", "no"])
def test_a_tensor_too_large_for_its_receiver_fails_only_its_step(tmp_path, shared_memory):
    with Cluster(tmp_path, ps=["flowd"], worker=[None]) as cluster:
        cluster.flags = ["--memory-limit=64M", f"--shared-memory={shared_memory}"]
        cluster.worker = [cluster.start("flowd", "worker", 0)]
        size = tf.placeholder(tf.int32, [])
        with tf.device("/job:ps"):
            values = tf.range(size)
        with tf.device("/job:worker"):
            greatest = tf.reduce_max(values)
        session = cluster.worker[0].session()
        for _ in range(2):
            for _ in range(5):
                assert session.run(greatest, {size: 100_000}) == 99_999
            with pytest.raises(tf.errors.ResourceExhaustedError, match="memory-limit"):
                session.run(greatest, {size: 20_000_000})


def test_a_window_takes_only_a_part_of_the_memory_limit(tmp_path):
    with Cluster(tmp_path, "--memory-limit=128M", ps=["flowd"], worker=["flowd"]) as cluster:
        size = tf.placeholder(tf.int32, [])
        with tf.device("/job:ps"):
            values = tf.range(size)
        with tf.device("/job:worker"):
            greatest = tf.reduce_max(values)
        session = cluster.worker[0].session()
        for count in [1 << 20] * 5 + [10 << 20] * 2:
            assert session.run(greatest, {size: count}) == count - 1
        assert 4 << 20 <= sum(window_bytes(cluster.ps[0])) <= 32 << 20


def test_a_tensor_in_a_window_outlives_its_sender(tmp_path):
    with Cluster(tmp_path, ps=["flowd"], worker=["flowd"]) as cluster:
        size = tf.placeholder(tf.int32, [])
        with tf.device("/job:ps"):
            values = tf.range(size)
        with tf.device("/job:worker"):
            kept = tf.Variable(values, shape=[None], use_resource=True)
            greatest = tf.reduce_max(values)
            doubled = kept.assign_add(kept.read_value())
        session = cluster.worker[0].session()
        for _ in range(5):
            session.run(greatest, {size: 1 << 20})
        session.run(kept.initializer, {size: 100_000})
        session.run(greatest, {size: 1 << 20})
        cluster.ps[0].kill()
        wait_until(lambda: 400_000 <= sum(window_bytes(cluster.worker[0])) < 1 << 20)
        np.testing.assert_array_equal(session.run(doubled), 2 * np.arange(100_000))
