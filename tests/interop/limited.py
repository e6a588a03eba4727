"""What the tests of limits share: a task's real memory, and steps that are sent without a client's checks."""

import pathlib
import re

import tensorflow.compat.v1 as tf
from wire import field


def peak_bytes(server):
    """The most that the process has had resident, apart from its program and libraries."""
    status = pathlib.Path(f"/proc/{server.process.pid}/status").read_text()
    peak, files = (int(re.search(rf"{name}:\s+(\d+)", status)[1]) << 10 for name in ("VmHWM", "RssFile"))
    return peak - files


def is_sanitized(server):
    return bool(re.search(r"lib[at]san", pathlib.Path(f"/proc/{server.process.pid}/maps").read_text()))


def open_session(master):
    """With the default graph. Returns the field that names the session."""
    return field(1, master("CreateSession", field(1, tf.get_default_graph().as_graph_def()))[1][0])


def start_steps(master, session, target, count):
    method = master.method("RunStep")
    return [method.future(session + field(4, target.name), timeout=100) for _ in range(count)]


def calling_graph(callees):
    """Function i passes its argument through each of the functions in callees[i]. The node "call" calls the first."""
    graph, int32 = tf.GraphDef(), tf.int32.as_datatype_enum
    types = tf.AttrValue(list={"type": [int32]})

    def add_call(nodes, name, callee, argument):
        attrs = {"f": tf.AttrValue(func={"name": f"f{callee}"}), "Tin": types, "Tout": types}
        nodes.add(name=name, op="StatefulPartitionedCall", input=[argument], attr=attrs)
        return f"{name}:output:0"

    for index, calls in enumerate(callees):
        function, value = graph.library.function.add(), "x"
        function.signature.name = f"f{index}"
        function.signature.input_arg.add(name="x", type=int32)
        function.signature.output_arg.add(name="y", type=int32)
        for position, callee in enumerate(calls):
            value = add_call(function.node_def, f"call{position}", callee, value)
        function.ret["y"] = value
    one = {"dtype": tf.AttrValue(type=int32), "value": tf.AttrValue(tensor=tf.make_tensor_proto(1))}
    graph.node.add(name="x", op="Const", attr=one)
    add_call(graph.node, "call", 0, "x")
    return graph
