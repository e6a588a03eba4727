"""Requests that no stock client sends. Each must get an answer, and leave the daemon serving."""

import contextlib

import grpc
import numpy as np
import pytest
import tensorflow.compat.v1 as tf
import wire
from google.protobuf import text_format
from wire import field

FLOAT = "attr { key: 'T' value { type: DT_FLOAT } }"


def graph_of(text):
    return text_format.Parse(text, tf.GraphDef())


def constant(name, tensor, dtype="DT_FLOAT"):
    return f"""node {{ name: '{name}' op: 'Const' attr {{ key: 'dtype' value {{ type: {dtype} }} }}
                       attr {{ key: 'value' value {{ tensor {{ {tensor} }} }} }} }}"""


ONE = constant("one", "dtype: DT_FLOAT float_val: 1")


@pytest.fixture
def master(shared_server):
    with wire.master(shared_server.address) as service:
        yield service
        assert service("ListDevices")


@contextlib.contextmanager
def session(master, graph):
    handle = field(1, master("CreateSession", field(1, graph))[1][0])
    yield handle
    master("CloseSession", handle)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (ONE + ONE, "is not unique"),
        ("node { name: 'a' op: 'NoOp' input: '^b' }", "Unknown input node"),
        ("node { name: '' op: 'NoOp' }", "not a valid node name"),
        ("node { name: 'a' op: 'NoOp' device: '/job:local/nonsense' }", "Malformed device"),
    ],
)
def test_a_broken_graph_is_refused(master, graph, message):
    code, details = master.error("CreateSession", field(1, graph_of(graph)))
    assert code == "INVALID_ARGUMENT" and message in details


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (f"node {{ name: 'x' op: 'Neg' input: 'x' {FLOAT} }}", "cycle"),
        (f"node {{ name: 'x' op: 'Neg' {FLOAT} }}", "takes 1 inputs"),
        (ONE + f"node {{ name: 'x' op: 'Neg' input: 'one:3' {FLOAT} }}", "has 1 outputs"),
        (ONE + "node { name: 'x' op: 'Neg' input: 'one' }", "missing attr 'T'"),
        (ONE + "node { name: 'x' op: 'Neg' input: 'one' attr { key: 'T' value { i: 1 } } }", "must be of kind type"),
        (ONE + "node { name: 'x' op: 'Neg' input: 'one' attr { key: 'T' value { type: DT_INT32 } } }", "incompatible"),
        (ONE + f"node {{ name: 'x' op: 'Exit' input: 'one' {FLOAT} }}", "not inside a loop"),
        (f"node {{ name: 'x' op: 'AddN' {FLOAT} attr {{ key: 'N' value {{ i: -1 }} }} }}", "-1 tensors"),
        (f"node {{ name: 'x' op: '_Arg' {FLOAT} attr {{ key: 'index' value {{ i: 9 }} }} }}", "must be fed"),
        (constant("x", "dtype: DT_INT32 int_val: 1"), "declared float"),
        (constant("x", "dtype: DT_FLOAT tensor_content: 'abc'"), "cannot have 3 bytes"),
        (constant("x", "dtype: DT_FLOAT tensor_shape { dim { size: -1 } }"), "must be >= 0"),
        (constant("x", "dtype: DT_FLOAT tensor_shape {" + "dim { size: 4294967296 }" * 3 + "}"), "overflow"),
        (constant("x", "dtype: DT_FLOAT tensor_shape {" + "dim { size: 1 }" * 17 + "}"), "at most 16"),
        (constant("x", r"dtype: DT_STRING tensor_content: '\005ab'", "DT_STRING"), "ends within element"),
    ],
)
def test_a_broken_node_fails_its_step(master, graph, message):
    with session(master, graph_of(graph)) as handle:
        code, details = master.error("RunStep", handle, field(3, "x:0"))
    assert code == "INVALID_ARGUMENT" and message in details


def test_a_stray_retval(master):
    retval = f"node {{ name: 'x' op: '_Retval' input: 'one' {FLOAT} attr {{ key: 'index' value {{ i: 999 }} }} }}"
    with session(master, graph_of(ONE + retval)) as handle:
        assert len(master("RunStep", handle, field(3, "one:0"), field(4, "x"))[1]) == 1


def test_a_field_sent_again_and_again_is_refused(master):
    code, details = master.error("CreateSession", field(1, field(1, b"")) * 20_000)
    assert code == "INVALID_ARGUMENT" and "not a valid" in details


def test_a_failed_extension_leaves_no_function_behind(master):
    def library(value):
        body = constant("c", f"dtype: DT_FLOAT float_val: {value}").replace("node {", "node_def {")
        return f"""library {{ function {{ signature {{ name: 'f' output_arg {{ name: 'y' type: DT_FLOAT }} }}
                                          {body} ret {{ key: 'y' value: 'c:output:0' }} }} }}"""

    with session(master, graph_of(ONE)) as handle:
        assert master.error("ExtendSession", handle, field(2, graph_of(library(1) + ONE)))[0] == "INVALID_ARGUMENT"
        master("ExtendSession", handle, field(2, graph_of(library(2) + "node { name: 'x' op: 'f' }")))
        assert np.float32(2).tobytes() in master("RunStep", handle, field(3, "x:0"))[1][0]


def test_extension_rules(master):
    two = field(2, graph_of(constant("two", "dtype: DT_FLOAT float_val: 2")))
    with session(master, graph_of(ONE)) as handle:
        code, details = master.error("ExtendSession", handle, field(2, graph_of(constant("two", "") + ONE)))
        assert code == "INVALID_ARGUMENT" and "'one', which was created by a previous call" in details
        assert master.error("ExtendSession", handle, two, field(3, 1))[0] == "ABORTED"
        assert master("ExtendSession", handle, two) == {4: [1]}


def test_a_repeated_request_is_not_run_again(master):
    with session(master, graph_of(ONE)) as handle:
        request = handle, field(3, "one"), field(8, 0x1234567890)
        assert master.error("RunStep", *request)[0] == "OK"
        assert master.error("RunStep", *request) == ("ABORTED", "The same RunStep request was received twice.")


def test_unknown_names(master):
    assert master.error("RunStep", field(1, "gone"))[0] == "ABORTED"
    assert master("RunStep", field(1, "gone"), field(7, 1))[3] == [tf.errors.ABORTED]
    assert master.error("ListDevices", field(1, "gone"))[0] == "INVALID_ARGUMENT"
    assert master.error("Nonsense")[0] == "UNIMPLEMENTED"
    with session(master, graph_of(ONE)) as handle:
        assert master.error("RunStep", handle, field(3, "other:0"))[0] == "NOT_FOUND"
        assert master.error("RunStep", handle, field(2, field(1, "one:0")), field(3, "one:0"))[0] == "INVALID_ARGUMENT"
        assert master.error("RunStep", handle, field(6, "7"))[0] == "INVALID_ARGUMENT"
        assert master.error("RunCallable", handle, field(2, 7))[0] == "INVALID_ARGUMENT"


def test_deep_nesting_is_refused(master):
    value = b""
    for _ in range(20_000):
        value = field(10, field(2, field(2, value)))
    code, details = master.error("CreateSession", field(1, field(1, field(5, field(2, value)))))
    assert code == "INVALID_ARGUMENT" and "--max-message-depth" in details


def test_damaged_requests(master, rng):
    x = tf.placeholder(tf.float32, [2, 3], name="x")
    scale = tf.function(lambda value: value * variable)
    variable = tf.Variable(np.ones(3, np.float32))
    loop = tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, tf.cond(i > 0, lambda: scale(y), lambda: y)), (0, x))
    with tf.control_dependencies([variable.initializer]):
        tf.identity(tf.nn.softmax(tf.matmul(loop[1], x, transpose_b=True)), name="y")
    graph = tf.get_default_graph().as_graph_def().SerializeToString()
    feed = field(2, field(1, "x:0") + field(2, tf.make_tensor_proto(np.ones((2, 3), np.float32))))
    isolated = field(2, tf.ConfigProto(isolate_session_state=True, operation_timeout_in_ms=200))

    def damage(message):
        damaged = bytearray(message)
        damaged[rng.integers(len(damaged))] ^= 1 << rng.integers(8)
        return bytes(damaged)

    outcomes = set()
    for _ in range(1500):
        try:
            handle = field(1, master("CreateSession", field(1, damage(graph)), isolated)[1][0])
        except grpc.RpcError as error:
            outcomes.add(error.code().name)
            continue
        outcomes.add(master.error("RunStep", handle, damage(feed) if rng.random() < 0.2 else feed, field(3, "y:0"))[0])
        master("CloseSession", handle)
    assert {"INVALID_ARGUMENT", "NOT_FOUND"} <= outcomes and not outcomes & {"UNAVAILABLE", "UNKNOWN"}
