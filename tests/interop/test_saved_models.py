"""flowctl session create --saved-model, and signatures."""

import json
import shutil

import numpy as np
import pytest
import tensorflow as tf2
import tensorflow.compat.v1 as tf
from buses import Bus
from harness import Flowd, assert_same
from tensorflow.python.eager import context
from test_flowctl import assert_fails, create, flowctl, handles

FAILED, NOT_FOUND, REFUSED = 1, 4, 5
X = np.float32([[1, 2], [3, -4], [0, 5]])


@pytest.fixture(autouse=True)
def in_own_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)
    (tmp_path / "note.txt").write_text("from an asset")


def export_tf2(directory, scale=1.0):
    with context.eager_mode():
        model = tf2.Module()
        model.weights, model.calls = tf2.Variable([scale, 2 * scale], name="weights"), tf2.Variable(0)
        model.note = tf2.saved_model.Asset("note.txt")
        usual_bias = tf2.constant(0.5)

        @tf2.function(input_signature=[tf2.TensorSpec([None, 2]), tf2.TensorSpec([])])
        def score(x, bias=usual_bias):
            return {"score": tf2.linalg.matvec(x, model.weights) + bias, "calls": model.calls.assign_add(1)}

        @tf2.function(input_signature=[])
        def read():
            return {"note": tf2.io.read_file(model.note)}

        tf2.saved_model.save(model, directory, {"serving_default": score, "read": read})


def export_tf1(directory, init_argument="main_op"):
    """Two graphs, a partitioned variable in two shards, and a local variable that is set from an asset."""
    builder = tf.saved_model.Builder(directory)
    with tf.Graph().as_default(), tf.Session(config=tf.ConfigProto(device_count={"CPU": 2})) as session:
        x, ids = tf.placeholder(tf.float32, [None, 2]), tf.sparse_placeholder(tf.float32)
        weights = tf.get_variable("weights", [2, 4], partitioner=tf.fixed_size_partitioner(2))
        with tf.device("/cpu:1"):
            bias = tf.Variable(tf.random_normal([4]), use_resource=False)
        path = tf.constant("note.txt", name="path")
        note = tf.Variable("", collections=[tf.GraphKeys.LOCAL_VARIABLES])
        y = x @ weights + bias
        rows = tf.RaggedTensor.from_row_splits(y[:, 0], [0, 1, 3], validate=False)
        predict = tf.saved_model.predict_signature_def
        signatures = {
            "predict": predict({"x": x}, {"y": y, "same": y, "note": tf.identity(note), "live": tf.read_file(path)}),
            "parts": predict({"x": x, "ids": ids}, {"total": tf.reduce_sum(ids.values), "rows": rows}),
        }
        session.run(tf.global_variables_initializer())
        options = {"assets_collection": [path], init_argument: note.assign(tf.read_file(path)).op}
        builder.add_meta_graph_and_variables(session, ["serve"], signatures, clear_devices=True, **options)
        builder.add_meta_graph(["serve", "gpu"], {"double": predict({"x": x}, {"y": 2 * y})}, clear_devices=True)
        builder.save()
        return session.run(y, {x: X})


def load(server, directory, *options):
    return server.json("session", "create", "--saved-model", directory, *options)["session_handle"]


def by_name(result):
    return {row["name"]: row["value"] for row in result["fetches"]}


def run(server, handle, signature, *options):
    return by_name(server.json("session", "run", handle, "--signature", signature, *options))


def test_two_tf2_models_keep_their_own_variables(server, tmp_path):
    export_tf2("one")
    export_tf2("ten", 10.0)
    (tmp_path / "note.txt").unlink()
    one, ten = load(server, "one/"), load(server, f"{tmp_path}/ten/saved_model.pb")
    assert handles(server) == [one, ten]
    assert run(server, one, "serving_default", "--feed=x=x.npy") == {"score": [5.5, -4.5, 10.5], "calls": 1}
    assert run(server, one, "serving_default", "--feed=x=x.npy", "--fetch=calls", "--repeat=2") == {"calls": 3}
    np.save("bias.npy", np.float32(1))
    options = "--feed=x=x.npy", "--feed=bias=bias.npy", "--fetch=score=score.npy", "--fetch=calls"
    assert run(server, ten, "serving_default", *options)["calls"] == 1
    with context.eager_mode():
        expected = tf2.saved_model.load("ten").signatures["serving_default"](x=X, bias=np.float32(1))
        assert_same(np.load("score.npy"), expected["score"].numpy())
    assert run(server, ten, "read") == {"note": "from an asset"}

    rows = server.json("session", "signatures", one)["signatures"]
    assert [[row[key] for key in ("signature", "role", "name", "dtype", "shape")] for row in rows] == [
        ["read", "output", "note", "string", []],
        ["serving_default", "optional", "bias", "float", []],
        ["serving_default", "input", "x", "float", [-1, 2]],
        ["serving_default", "output", "calls", "int32", []],
        ["serving_default", "output", "score", "float", [-1]],
    ]
    offered = flowctl("--complete", "-H", server.address, "session", "run", one, "--signature", "s").stdout
    assert set(offered.split()) == {"serving_default"}


@pytest.mark.parametrize("init_argument", ["main_op", "legacy_init_op"])
def test_a_tf1_model(server, tmp_path, init_argument):
    expected = export_tf1("model", init_argument)
    assert len(list(tmp_path.glob("model/variables/*.data-*"))) == 2
    (tmp_path / "note.txt").unlink()
    handle = load(server, "model")
    result = run(server, handle, "predict", "--feed=x=x.npy")
    assert result["note"] == result["live"] == "from an asset"
    assert_same([np.float32(result["y"]), np.float32(result["same"])], [expected, expected])

    np.save("values.npy", np.float32([1, 2]))
    result = run(server, handle, "parts", "--feed=ids.values=values.npy", "--feed=x=x.npy")
    assert (result["total"], result["rows.1"]) == (3, [0, 1, 3])
    assert_same(np.float32(result["rows.0"]), expected[:, 0])

    doubled = run(server, load(server, "model", "--tags=gpu, serve"), "double", "--feed=x=x.npy")
    assert_same(np.float32(doubled["y"]), 2 * expected)
    done = server.ctl("session", "create", "--saved-model=model", "--tags=train", check=False)
    assert_fails(done, NOT_FOUND, "'serve' or 'gpu,serve'")


def test_vocabularies_come_from_each_models_assets(server, tmp_path):
    def table():
        columns = tf.string, tf.lookup.TextFileIndex.WHOLE_LINE, tf.int64, tf.lookup.TextFileIndex.LINE_NUMBER
        return tf2.lookup.StaticHashTable(tf.lookup.TextFileInitializer("words.txt", *columns), -1)

    for directory, words in ("ab", "a\nb\n"), ("bc", "b\nc\n"):
        (tmp_path / "words.txt").write_text(words)
        with tf.Graph().as_default(), tf.Session() as session:
            x = tf.placeholder(tf.string)
            tf.saved_model.simple_save(
                session, f"{directory}1", {"x": x}, {"y": table().lookup(x)}, tf.tables_initializer()
            )
        with context.eager_mode():
            model = tf2.Module()
            own = model.table = table()
            look_up = tf2.function(lambda x, own=own: {"y": own.lookup(x)})
            tf2.saved_model.save(model, f"{directory}2", look_up.get_concrete_function(tf2.TensorSpec(None, tf.string)))
    (tmp_path / "words.txt").unlink()
    np.save("x.npy", ["a", "b", "c"])
    sessions = [load(server, directory) for directory in ("ab1", "ab2", "bc1", "bc2")]
    ids = [run(server, handle, "serving_default", "--feed=x=x.npy")["y"] for handle in sessions]
    assert ids == [[0, 1, -1]] * 2 + [[-1, 0, 1]] * 2


def test_a_model_without_variables_over_the_bus(tmp_path):
    with tf.Session() as session:
        x = tf.placeholder(tf.float32)
        with tf.device("/gpu:0"):
            y = tf.reduce_sum(x)
        tf.saved_model.simple_save(session, "plain", {"x": x}, {"y": y})
    export_tf2("model")
    with Bus().start(), Flowd(tmp_path, "--bus"):
        for directory, expected in ("plain", {"y": 7}), *[("model", {"score": [5.5, -4.5, 10.5], "calls": 1})] * 2:
            handle = flowctl("session", "create", "--saved-model", directory).stdout.strip()
            done = flowctl("--json", "session", "run", handle, "--signature=serving_default", "--feed=x=x.npy")
            assert by_name(json.loads(done.stdout)) == expected


def test_errors(server, tmp_path, tmp_path_factory):
    export_tf2("model")
    outside = shutil.copytree("model", tmp_path_factory.mktemp("outside") / "model")
    shutil.rmtree(shutil.copytree("model", "linked") + "/variables")
    (tmp_path / "linked/variables").symlink_to(outside / "variables")
    shutil.rmtree(shutil.copytree("model", "partial") + "/variables")
    (tmp_path / shutil.copytree("model", "cut") / "saved_model.pb").write_bytes(b"\x08\x01\x12\x7f")
    for directory, exit_status, fragment in [
        (outside, REFUSED, "outside the data directories"),
        ("linked", REFUSED, "outside the data directories"),
        ("absent", NOT_FOUND, "absent/saved_model.pb"),
        ("partial", NOT_FOUND, "Restoring its variables"),
        ("cut", FAILED, "damaged"),
    ]:
        assert_fails(server.ctl("session", "create", "--saved-model", directory, check=False), exit_status, fragment)
    assert handles(server) == []

    handle = load(server, "model")
    np.save("doubles.npy", np.float64(X))
    np.save("wide.npy", X.T)
    for options, exit_status, fragment in [
        ("--signature=other", NOT_FOUND, "it has 'read', 'serving_default'"),
        ("--signature=serving_default", FAILED, "no --feed for 'x'"),
        ("--signature=serving_default --feed=y=x.npy", NOT_FOUND, "no input 'y'; it has 'bias', 'x'"),
        ("--signature=read --fetch=score", NOT_FOUND, "no output 'score'; it has 'note'"),
        ("--signature=serving_default --feed=x=doubles.npy", FAILED, "wants float, not double"),
        ("--signature=serving_default --feed=x=wide.npy", FAILED, "[-1, 2], not [2, 3]"),
    ]:
        assert_fails(server.ctl("session", "run", handle, *options.split(), check=False), exit_status, fragment)
    tf.no_op()
    done = server.ctl("session", "signatures", create(server, tmp_path), check=False)
    assert_fails(done, NOT_FOUND, "not made with --saved-model")
