"""WorkerService, called directly, for what stock masters do not exercise."""

import grpc
import numpy as np
import pytest
import tensorflow.compat.v1 as tf
import wire
from tensorflow.core.framework import device_attributes_pb2, tensor_pb2
from wire import field


@pytest.fixture
def worker(server):
    with wire.worker(server.address) as service:
        yield service


class Partition:
    """Adds what it is sent to a variable that starts at zero, and gives back the sum."""

    def __init__(self, worker, handle=None, task="/job:local/replica:0/task:0", container=""):
        self.worker, self.handle = worker, handle
        self.device = f"{task}/device:CPU:0"
        self.incarnation = device_attributes_pb2.DeviceAttributes.FromString(worker("GetStatus")[1][0]).incarnation
        signed = int(np.uint64(self.incarnation).astype(np.int64))
        route = {"send_device": self.device, "recv_device": self.device, "send_device_incarnation": signed}
        with tf.Graph().as_default() as graph, tf.device(self.device), tf.container(container):
            total = tf.Variable(0.0, name="total", use_resource=True)
            old = tf.cond(tf.is_variable_initialized(total), total.read_value, lambda: 0.0)
            new = total.assign(old + tf.raw_ops.Recv(tensor_type=tf.float32, tensor_name="in", **route))
            send = tf.raw_ops.Send(tensor=new, tensor_name="out", **route)
        definition = tf.graph_util.extract_sub_graph(graph.as_graph_def(), [send.name])
        for node in definition.node:
            node.op = {"Send": "_Send", "Recv": "_Recv"}.get(node.op, node.op)
        self.graph = worker("RegisterGraph", self.session(1, 6), field(2, definition))[1][0]

    def session(self, handle_field, created_field):
        return field(handle_field, self.handle) + field(created_field, 1) if self.handle else b""

    def key(self, name):
        return f"{self.device};{self.incarnation:016x};{self.device};{name};0:0"

    def request(self, step):
        return self.session(8, 10) + field(1, self.graph) + field(2, step)

    def feed(self, value):
        return field(3, field(1, self.key("in")) + field(2, tf.make_tensor_proto(value)))

    def add(self, value):
        response = self.worker("RunGraph", self.request(1), self.feed(value), field(4, self.key("out")))
        self.worker("CleanupGraph", field(1, 1))
        return tf.make_ndarray(tensor_pb2.TensorProto.FromString(wire.parse(response[1][0])[2][0]))


def test_sessions_share_resources_unless_isolated(worker):
    for handle, isolated in ("a", 0), ("b", 0), ("c", 1), ("d", 1):
        worker("CreateWorkerSession", field(1, handle), field(3, isolated))
    assert [Partition(worker, handle).add(1.0) for handle in ("a", "b", None, "c", "d", "c")] == [1, 2, 3, 1, 1, 2]


def test_graphs_in_the_legacy_session_may_reuse_node_names(worker):
    assert [Partition(worker, container=name).add(1.0) for name in ("a", "b", "a")] == [1, 1, 2]


def test_deleting_sessions(worker):
    worker("CreateWorkerSession", field(1, "a"))
    created, legacy = Partition(worker, "a"), Partition(worker)
    for handle in "a", "", "never-made":
        worker("DeleteWorkerSession", field(1, handle))
    code, details = worker.error("RunGraph", created.request(1))
    assert code == "ABORTED" and "Session handle is not found" in details
    assert legacy.add(1.0) == 1
    worker("DeregisterGraph", field(1, legacy.graph))
    assert worker.error("RunGraph", legacy.request(1)) == (
        "ABORTED",
        f"Graph handle is not found: {legacy.graph.decode()}",
    )


def test_a_server_def_names_the_task(worker):
    cluster = tf.train.ClusterSpec({"worker": {3: "127.0.0.1:1"}}).as_cluster_def()
    worker("CreateWorkerSession", field(1, "a"), field(2, field(1, cluster) + field(2, "worker") + field(3, 3)))
    assert Partition(worker, "a", "/job:worker/replica:0/task:3").add(4.0) == 4
    with pytest.raises(grpc.RpcError, match="Cannot assign a device"):
        Partition(worker, "a")


def test_a_restarted_master_loses_its_sessions(worker, server):
    for handle, master, incarnation in ("a", "one", 1), ("b", "one", 1), ("c", "two", 5):
        worker("CreateWorkerSession", field(1, handle), field(5, master), field(6, incarnation))
    assert server.json("status")["worker_sessions"] == 3
    worker("CreateWorkerSession", field(1, "d"), field(5, "one"), field(6, 2))
    assert server.json("status")["worker_sessions"] == 2


def test_cleanup_ends_what_still_waits(worker):
    partition = Partition(worker)
    worker("RunGraph", partition.request(7), field(6, 1))
    receive = worker.method("RecvTensor").future(field(1, 7) + field(2, partition.key("out")))
    worker("GetStatus")
    worker("CleanupGraph", field(1, 7))
    assert receive.exception(20).code().name == "ABORTED"


def test_recv_tensor_checks_the_incarnation(worker):
    key = "/job:local/replica:0/task:0/device:CPU:0;0000000000000001;/job:a/replica:0/task:0/device:CPU:0;x;0:0"
    code, details = worker.error("RecvTensor", field(1, 1), field(2, key))
    assert code == "ABORTED" and "/job:local/replica:0/task:0 has restarted" in details
