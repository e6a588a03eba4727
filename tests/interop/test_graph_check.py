"""flowctl graph check."""

import json
import subprocess

import pytest
import tensorflow as tf2
import tensorflow.compat.v1 as tf
import wire
from harness import BUILD

FAILED, UNSUPPORTED = 1, 7


def check(path, *options, **keywords):
    return subprocess.run([BUILD / "flowctl", *options, "graph", "check", path], capture_output=True, **keywords)


def report(path, expected_status):
    done = check(path, "--json")
    assert done.returncode == expected_status, done.stderr
    return json.loads(done.stdout)


def write(graph, directory):
    return tf.io.write_graph(graph, str(directory), "graph.pb", as_text=False)


def test_a_training_graph_passes_in_every_format(graph, tmp_path):
    weights = tf.Variable(tf.ones([3, 2]))
    loss = tf.reduce_sum(tf.nn.relu(tf.placeholder(tf.float32, [None, 3]) @ weights))
    tf.train.AdamOptimizer().minimize(tf.cond(loss > 0, lambda: loss, lambda: -loss))
    tf.train.Saver().export_meta_graph(f"{tmp_path}/model.meta")
    for path, name in (write(graph, tmp_path), "GraphDef"), (tmp_path / "model.meta", "MetaGraphDef"):
        found = report(path, 0)
        assert (found["format"], found["unsupported"]) == (name, [])
        assert found["nodes"] >= len(graph.get_operations())
    assert check("/dev/stdin", input=graph.as_graph_def().SerializeToString()).returncode == 0


def test_the_verdict_is_the_daemons(graph, tmp_path, shared_server):
    number = tf.placeholder(tf.float32)
    quantized = tf.raw_ops.Relu(features=tf.bitcast(number, tf.qint8), name="quantized")
    runnable = [tf.sqrt(number), tf.cast(number, tf.int32)]
    calls = [tf.raw_ops.PyFunc(input=[number], token="t", Tout=[tf.float32], name=f"py{i}")[0] for i in range(5)]
    text = tf.raw_ops.Cast(x=number, DstT=tf.string, name="text")
    path = write(graph, tmp_path)

    found = report(path, UNSUPPORTED)
    assert found["unsupported_nodes"] == 7
    assert [(row["op"], row["types"], row["nodes"], row["examples"]) for row in found["unsupported"]] == [
        ("Cast", "SrcT=float, DstT=string", 1, ["text"]),
        ("PyFunc", "", 5, ["py0", "py1", "py2"]),
        ("Relu", "T=qint8", 1, ["quantized"]),
    ]
    table = check(path, text=True)
    assert "py0, py1, py2" in table.stdout and "cannot run 7 " in table.stderr

    with shared_server.session() as session:
        session.run(runnable, {number: 1})
        for fetch in calls[0], text, quantized:
            with pytest.raises((tf.errors.NotFoundError, tf.errors.UnimplementedError)):
                session.run(fetch, {number: 1})


def test_function_bodies_of_a_saved_model(tmp_path):
    @tf2.function(autograph=False)
    def inner(x):
        return tf.raw_ops.PyFunc(input=[x], token="t", Tout=[tf.float32], name="deep")[0]

    number = tf.placeholder(tf.float32, [])
    result = tf2.function(lambda x: inner(x) + 1, autograph=False)(number)
    with tf.Session() as session:
        tf.saved_model.simple_save(session, f"{tmp_path}/model", {"x": number}, {"y": result})
    for path in tmp_path / "model", tmp_path / "model/saved_model.pb":
        found = report(path, UNSUPPORTED)
        assert (found["format"], found["functions"]) == ("SavedModel", 2)
        ((example,),) = [row["examples"] for row in found["unsupported"]]
        assert example.startswith("deep@__inference_inner")


def test_names_stay_text(tmp_path):
    node = wire.field(1, b"\x1b[2J\n\xff") + wire.field(2, b"Odd\x1b[1m")
    (tmp_path / "graph.pb").write_bytes(wire.field(1, node))
    done = check(tmp_path / "graph.pb")
    assert done.returncode == UNSUPPORTED and b"\x1b" not in done.stdout and rb"\x1b[2J\n" in done.stdout


def test_what_is_not_a_binary_graph(graph, tmp_path, rng):
    tf.constant([1.0] * 10) + 1
    definition = graph.as_graph_def()
    nested = b""
    for _ in range(5000):
        nested = wire.field(10, wire.field(2, wire.field(2, nested)))
    (tmp_path / "text").mkdir()
    (tmp_path / "text/saved_model.pbtxt").write_text("saved_model_schema_version: 1\nmeta_graphs {\n}\n")
    with (tmp_path / "huge").open("wb") as huge:
        huge.truncate(1 << 31)
    for name, contents, cause in [
        ("graph.pbtxt", str(definition).encode(), "text format"),
        ("edited.pbtxt", str(definition).replace("\n", "\r\n").encode("utf-8-sig"), "text format"),
        ("text", None, "saved_model.pbtxt is in protobuf's text format"),
        ("cut.pb", definition.SerializeToString()[:-9], "not a binary GraphDef"),
        ("noise", rng.bytes(1000), "not a binary GraphDef"),
        ("config.pb", tf.ConfigProto(device_count={"CPU": 2}).SerializeToString(), "not a binary GraphDef"),
        ("nested.pb", wire.field(1, wire.field(5, wire.field(2, nested))), "not a binary GraphDef"),
        ("empty", b"", "is empty"),
        ("absent", None, "No such file"),
        ("huge", None, "2 GiB"),
        ("", None, "without a saved_model.pb"),
    ]:
        if contents is not None:
            (tmp_path / name).write_bytes(contents)
        done = check(tmp_path / name, text=True)
        assert (done.returncode, done.stdout) == (FAILED, "") and cause in done.stderr, name
        assert str(tmp_path / name) in done.stderr
