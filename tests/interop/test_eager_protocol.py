"""The eager service, call by call: what a stock client sends only rarely, or at moments that a test cannot choose."""

import re
import struct

import grpc
import numpy as np
import pytest
import tensorflow.compat.v1 as tf
import wire
from clusters import Cluster
from google.protobuf import text_format
from harness import wait_until
from tensorflow.core.framework import function_pb2, tensor_pb2
from tensorflow.core.framework.device_attributes_pb2 import DeviceAttributes
from tensorflow.core.protobuf import tensorflow_server_pb2
from wire import field

ANONYMOUS = b"cd2c89b7-88b7-44c8-ad83-06c2a9158347"
FLOAT = tf.AttrValue(type=tf.float32.as_datatype_enum)
UNKNOWN_SHAPE = tf.AttrValue(shape=tf.TensorShape(None).as_proto())


def fixed64(number, value):
    return wire.varint(number << 3 | 1) + struct.pack("<Q", value)


def device_of(job):
    return f"/job:{job}/replica:0/task:0/device:CPU:0"


def function(text):
    return text_format.Parse(text, function_pb2.FunctionDef())


def doubling(name="double", op="AddV2"):
    return function(f"""
        signature {{ name: "{name}" input_arg {{ name: "x" type: DT_FLOAT }}
                     output_arg {{ name: "y" type: DT_FLOAT }} }}
        node_def {{ name: "sum" op: "{op}" input: ["x", "x"] attr {{ key: "T" value {{ type: DT_FLOAT }} }} }}
        ret {{ key: "y" value: "sum:z:0" }}""")


class Context(wire.Service):
    def __init__(self, address, context_id=7, job="local", addresses=None):
        super().__init__(address, "tensorflow.eager.EagerService")
        self.id, self.device = context_id, device_of(job)
        cluster = tf.train.ClusterSpec(addresses or {job: [address]}).as_cluster_def()
        self.server_def = tensorflow_server_pb2.ServerDef(cluster=cluster, job_name=job)

    def creation(self, view=0, keep_alive=0, devices=()):
        listed = [field(6, device) for device in devices]
        return [field(1, self.server_def), field(3, keep_alive), *listed, fixed64(7, self.id), fixed64(8, view)]

    def create(self, **options):
        self("CreateContext", *self.creation(**options))
        return self

    def view(self):
        return struct.unpack("<Q", self("KeepAlive", fixed64(1, self.id)).get(1, [bytes(8)])[0])[0]

    def request(self, *items):
        return fixed64(1, self.id) + b"".join(field(3, item) for item in items)

    def enqueue(self, *items):
        return [wire.parse(result) for result in self("Enqueue", self.request(*items)).get(1, [])]

    def refusal(self, *items):
        return self.error("Enqueue", self.request(*items))

    def handle(self, number, device=None):
        return field(1, field(1, number) + field(3, device or self.device))

    def operation(self, number, name, *inputs, is_function=False, **attrs):
        """An input is a value, or what handle() gives."""
        encoded = [value if isinstance(value, bytes) else field(2, tf.make_tensor_proto(value)) for value in inputs]
        fields = [field(1, number), field(2, name), field(6, self.device), field(9, int(is_function))]
        fields += [field(10, value) for value in encoded]
        fields += [field(5, field(1, key) + field(2, value)) for key, value in attrs.items()]
        return field(2, b"".join(fields))

    def evaluate(self, name, *inputs, **attrs):
        (result,) = self.enqueue(self.operation(-1, name, *inputs, **attrs))
        return tf.make_ndarray(tensor_pb2.TensorProto.FromString(result[2][0]))

    def variable(self, number, value, name=ANONYMOUS):
        attrs = {"dtype": FLOAT, "shape": UNKNOWN_SHAPE, "shared_name": tf.AttrValue(s=name)}
        self.enqueue(self.operation(number, "VarHandleOp", debug_name=tf.AttrValue(s=b"weights"), **attrs))
        if value is not None:
            self.enqueue(self.operation(number + 1, "AssignVariableOp", self.handle(number), value, dtype=FLOAT))
        return self.handle(number)

    def blocked_dequeue(self):
        types = tf.AttrValue(list={"type": [FLOAT.type]})
        self.enqueue(self.operation(90, "FIFOQueueV2", component_types=types))
        request = self.request(self.operation(91, "QueueDequeueV2", self.handle(90), component_types=types))
        return self.method("Enqueue").future(request)


def register(definition):
    return field(4, field(1, definition))


def remove(name):
    return field(8, field(1, name))


def release(number):
    return field(1, field(1, number))


@pytest.fixture
def context(server):
    with Context(server.address) as made:
        yield made.create()


def test_views(context):
    def update(view):
        return context.error("UpdateContext", fixed64(3, context.id), fixed64(4, view))[0]

    variable = context.variable(1, 3.0)
    assert (update(2), update(1), update(1)) == ("INVALID_ARGUMENT", "OK", "INVALID_ARGUMENT")
    assert context.error("CreateContext", *context.creation(view=0))[0] == "INVALID_ARGUMENT"
    context("CloseContext", fixed64(1, context.id), fixed64(2, 0))
    assert context.view() == 1 and context.evaluate("ReadVariableOp", variable, dtype=FLOAT) == 3

    assert context.create(view=4).view() == 4
    assert "Unable to find the relevant tensor remote_handle" in context.refusal(release(1))[1]
    for _ in range(2):
        context("CloseContext", fixed64(1, context.id), fixed64(2, 4))
    code, message = context.refusal()
    assert code == "ABORTED" and "Unable to find a context_id matching the specified one (7)" in message


def test_a_new_context_can_clear_the_others(server, context):
    with Context(server.address, 8) as other:
        other("CreateContext", *other.creation(), field(10, 1))
        assert (context.refusal()[0], other.refusal()[0]) == ("ABORTED", "OK")


def test_each_anonymous_variable_is_new_and_goes_with_its_handle(server, context):
    first, second = context.variable(1, np.ones(1 << 20, "f")), context.variable(3, 2.0)
    assert list(context.evaluate("VariableShape", first)) == [1 << 20]
    assert context.evaluate("ReadVariableOp", second, dtype=FLOAT) == 2
    assert server.json("status")["memory_bytes"] > 4 << 20
    context.enqueue(release(1))
    wait_until(lambda: server.json("status")["memory_bytes"] < 1 << 20)
    assert context.refusal(release(1))[0] == "INVALID_ARGUMENT"


def test_named_resources_are_private_to_a_context(server, context):
    context.variable(1, 1.0, b"table_1")
    with Context(server.address, 8) as other:
        unset = other.create().variable(1, None, b"table_1")
        assert not other.evaluate("VarIsInitializedOp", unset)
    assert context.evaluate("VarIsInitializedOp", context.variable(5, None, b"table_1"))
    assert server.json("container", "list")["containers"] == []


def test_an_expired_context_frees_all_that_it_owned(server):
    with Context(server.address, 1) as kept, Context(server.address, 2) as silent:
        kept.create(keep_alive=1)
        silent.create(keep_alive=1).variable(1, np.ones(1 << 20, "f"))
        silent.variable(3, np.ones(1 << 20, "f"), b"named")
        silent.enqueue(register(doubling()))
        waiting = silent.blocked_dequeue()
        wait_until(lambda: kept.view() == 0 and waiting.done())
        assert waiting.exception().code() == grpc.StatusCode.ABORTED
        assert [row["handle"] for row in server.json("context", "list")["contexts"]] == ["eager_1"]
        wait_until(lambda: server.json("status")["memory_bytes"] < 1 << 20)
    wait_until(lambda: server.json("context", "list")["contexts"] == [])


def test_functions_are_counted_and_resolved_when_called(context):
    caller = doubling("caller")
    caller.node_def[0].CopyFrom(tf.NodeDef(name="sum", op="double", input=["x"]))
    caller.ret["y"] = "sum:y:0"
    context.enqueue(register(caller), register(doubling("unused", "NoSuchOp")))
    context.enqueue(register(doubling()), register(doubling()))
    assert context.refusal(register(doubling(op="Mul")))[0] == "INVALID_ARGUMENT"
    assert context.evaluate("caller", 4.0, is_function=True) == 8

    context.enqueue(remove("double"))
    assert context.evaluate("double", 4.0, is_function=True) == 8
    context.enqueue(remove("double"))
    assert context.refusal(remove("double"))[0] == "INVALID_ARGUMENT"
    code, message = context.refusal(context.operation(1, "double", 4.0, is_function=True))
    assert code == "NOT_FOUND" and "nor a name of a function registered" in message
    context.enqueue(register(doubling(op="Mul")))
    assert context.evaluate("double", 4.0, is_function=True) == 16

    for missing in context.operation(1, "unused", 4.0, is_function=True), context.operation(1, "NoSuchOp"):
        code, message = context.refusal(missing)
        assert code == "UNIMPLEMENTED" and "NoSuchOp" in message


def test_a_function_is_the_same_in_whatever_order_its_maps_come(context):
    def encoded(order):
        attrs = b"".join(field(5, field(1, key) + field(2, FLOAT)) for key in order)
        node = field(1, "n") + field(2, "Cast") + attrs
        return field(4, field(1, field(1, field(1, "f")) + field(3, node)))

    context.enqueue(encoded(["SrcT", "DstT"]), encoded(["DstT", "SrcT"]))
    assert context.refusal(encoded(["SrcT"]))[0] == "INVALID_ARGUMENT"


def test_an_op_is_planned_once(server, context):
    for number in range(5):
        assert context.evaluate("AddV2", float(number), 1.0, T=FLOAT) == number + 1
    assert [(plan["name"], plan["runs"]) for plan in server.json("context", "show", "eager_7")["plans"]] == [
        ("AddV2", 5)
    ]


@pytest.mark.parametrize(
    ("inputs", "attrs", "words"),
    [([1.0], {"T": FLOAT}, "takes 2 inputs"), ([1.0, 1.0], {}, "missing attr"), ([1, 1.0], {"T": FLOAT}, "got int32")],
)
def test_a_malformed_op_is_refused(context, inputs, attrs, words):
    code, message = context.refusal(context.operation(1, "AddV2", *inputs, **attrs))
    assert code == "INVALID_ARGUMENT" and words in message


def test_an_input_on_a_filtered_device_is_refused(context):
    far = context.handle(1, device_of("ps"))
    assert context.refusal(context.operation(2, "Neg", far, T=FLOAT)) == (
        "INVALID_ARGUMENT",
        f"{device_of('ps')} unknown device.",
    )


def test_the_first_failure_ends_a_request(context):
    send = field(3, field(1, 1) + field(2, tf.make_tensor_proto(1.0)))
    assert context.refusal(send, release(5), release(1))[0] == "INVALID_ARGUMENT"
    assert len(context.enqueue(*[context.operation(2, "Neg", context.handle(1), T=FLOAT)] * 20_000)) == 20_000


def test_a_stream_answers_in_order_until_one_item_fails(context):
    steps = [context.operation(1, "Neg", 1.0, T=FLOAT)]
    steps += [context.operation(number + 1, "Neg", context.handle(number), T=FLOAT) for number in range(1, 50)]
    stream = context.channel.stream_stream(f"/{context.name}/StreamingEnqueue")
    assert len(list(stream(map(context.request, steps), timeout=30))) == 50
    answers = stream(map(context.request, [release(1), release(1), release(2)]), timeout=30)
    next(answers)
    with pytest.raises(grpc.RpcError, match="INVALID_ARGUMENT"):
        next(answers)
    assert context.evaluate("AddV2", context.handle(2), context.handle(50), T=FLOAT) == 2


def test_cancelling_a_call_cancels_its_op(server, context):
    waiting = context.blocked_dequeue()
    wait_until(lambda: server.json("step", "list")["running"])
    waiting.cancel()
    wait_until(lambda: not server.json("step", "list")["running"])


def test_flowctl_shows_and_ends_what_a_context_does(server, context):
    context.variable(1, np.ones([3, 5], "f"))
    waiting = context.blocked_dequeue()
    (step,) = wait_until(lambda: server.json("step", "list")["running"])
    assert (step["work"], step["state"]) == ("QueueDequeueV2", "waiting")
    shown = server.json("context", "show", "eager_7")
    assert [(row["step"], row["name"]) for row in shown["running"]] == [(step["id"], "QueueDequeueV2")]
    assert [shown["handles"][0][key] for key in ("handle", "name", "bytes")] == ["1:0", "weights", 60]
    assert re.search(r"eager_7 .* 60 bytes", server.ctl("context", "list").stdout)

    server.ctl("--yes", "step", "cancel", step["id"])
    assert "operator" in waiting.exception(30).details()
    server.ctl("--yes", "context", "close", "eager_7")
    assert context.refusal()[0] == "ABORTED"
    assert "no context" in server.ctl("context", "show", "eager_7", check=False).stderr


@pytest.fixture
def split(tmp_path):
    """A worker's context, a ps's, and the cluster. The worker has a function that reads a variable on the ps."""
    with (
        Cluster(tmp_path, ps=["flowd"], worker=["flowd"]) as cluster,
        Context(cluster.worker[0].address, job="worker", addresses=cluster.addresses) as worker,
        Context(cluster.ps[0].address, job="ps", addresses=cluster.addresses) as ps,
    ):
        worker.create(devices=ps("CreateContext", *ps.creation())[2])
        reading = function("""
            signature { name: "read" input_arg { name: "v" type: DT_RESOURCE }
                        output_arg { name: "there" type: DT_FLOAT } output_arg { name: "here" type: DT_FLOAT } }
            node_def { name: "r" op: "ReadVariableOp" input: "v" attr { key: "dtype" value { type: DT_FLOAT } } }
            node_def { name: "n" op: "Neg" input: "r:value:0" attr { key: "T" value { type: DT_FLOAT } } }
            ret { key: "there" value: "r:value:0" } ret { key: "here" value: "n:y:0" }""")
        worker.enqueue(register(reading))
        yield worker, ps, cluster


def test_a_component_comes_and_goes_with_its_function(split):
    worker, ps, cluster = split
    (result,) = worker.enqueue(worker.operation(5, "read", ps.variable(1, 3.0), is_function=True))
    assert result[3] == [ps.device.encode(), worker.device.encode()]
    assert ps.evaluate("Identity", ps.handle(5), T=FLOAT) == 3
    assert worker.evaluate("read", ps.handle(1), is_function=True) == 3
    assert cluster.ps[0].json("context", "list")["contexts"][0]["functions"] == 1
    worker.enqueue(remove("read"))
    wait_until(lambda: cluster.ps[0].json("context", "list")["contexts"][0]["functions"] == 0)


def test_a_ps_that_is_down_or_has_restarted_is_named_as_the_remote_target(split):
    worker, ps, cluster = split
    call = worker.operation(5, "read", ps.variable(1, 3.0), is_function=True)
    worker.enqueue(call)
    marker = "GRPC error information from remote target /job:ps/replica:0/task:0"
    cluster.ps[0].kill()
    code, message = worker.refusal(call)
    assert code == "UNAVAILABLE" and marker in message
    cluster.start("flowd", "ps", 0)
    wait_until(lambda: worker.refusal(call)[0] == "ABORTED")
    assert marker in worker.refusal(call)[1]


def test_two_components_of_one_step_on_one_task(tmp_path):
    """As a stock caller sends them, one for each device. Each receives from the other, and from a third task."""

    def transfer(op, name, source, target, **node):
        ends = {"tensor_name": name, "send_device": source.name, "recv_device": target.name}
        attr = {key: tf.AttrValue(s=value.encode()) for key, value in ends.items()}
        attr["send_device_incarnation"] = tf.AttrValue(i=np.uint64(source.incarnation).astype(np.int64))
        attr["T" if op == "_Send" else "tensor_type"] = FLOAT
        return tf.NodeDef(name=name, op=op, attr=attr, **node)

    def component(name, device, sends, receives):
        """Sends its argument on, and adds the two tensors that it receives, if any, to each other."""
        made = doubling(name)
        if receives:
            made.node_def[0].input[:] = [f"{tensor}:tensor:0" for tensor in receives]
        made.node_def.extend(transfer("_Send", tensor, device, to, input=["x"]) for tensor, to in sends.items())
        made.node_def.extend(transfer("_Recv", tensor, source, device) for tensor, source in receives.items())
        return made

    def start(context, number, name, device, value):
        context.device = device.name
        operation = wire.parse(context.operation(number, name, value, is_function=True))[2][0]
        request = fixed64(1, context.id) + field(2, operation + field(7, 1) + field(8, 99)) + field(3, 0)
        return context.method("RunComponentFunction").future(request, 30)

    with (
        Cluster(tmp_path, "--cpu-devices=2", ps=["flowd"], worker=["flowd"]) as cluster,
        Context(cluster.worker[0].address, job="worker", addresses=cluster.addresses) as worker,
        Context(cluster.ps[0].address, job="ps", addresses=cluster.addresses) as ps,
    ):
        listed = ps("CreateContext", *ps.creation())[2]
        far = DeviceAttributes.FromString(listed[0])
        first, second = map(DeviceAttributes.FromString, worker("CreateContext", *worker.creation(devices=listed))[2])
        ps.enqueue(register(component("far", far, {"far_0": first, "far_1": second}, {})))
        worker.enqueue(register(component("first", first, {"forth": second}, {"back": second, "far_0": far})))
        worker.enqueue(register(component("second", second, {"back": first}, {"forth": first, "far_1": far})))

        calls = [start(worker, 1, "first", first, 1.0), start(worker, 2, "second", second, 10.0)]
        wait_until(lambda: len(cluster.worker[0].json("context", "show", "eager_7")["running"]) == 2)
        for call in [start(ps, 3, "far", far, 100.0), *calls]:
            call.result()
        assert [worker.evaluate("Identity", worker.handle(number), T=FLOAT) for number in (1, 2)] == [110, 101]
        worker.enqueue(field(5, field(1, 99)))
        assert cluster.worker[0].json("step", "list")["running"] == []
