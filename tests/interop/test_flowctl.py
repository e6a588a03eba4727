import contextlib
import json
import os
import pathlib
import pty
import re
import resource
import socket
import subprocess

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from harness import BUILD, assert_same, free_port, random_array, wait_until

NUMPY_TYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128"


def flowctl(*arguments, **options):
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, **options}
    return subprocess.run([BUILD / "flowctl", *arguments], stderr=subprocess.PIPE, text=True, **options)


def assert_fails(done, exit_status, fragment):
    assert (done.returncode, fragment in done.stderr) == (exit_status, True), done.stderr


def create(server, directory):
    """A session for the default graph."""
    path = tf.io.write_graph(tf.get_default_graph(), str(directory), "graph.pb", as_text=False)
    return server.ctl("session", "create", "--graph", path).stdout.removesuffix("\n")


def add_echo(dtype, name="x"):
    tf.identity(tf.placeholder(dtype, name=name), name=f"{name}_out")


def add_counter():
    """Each fetch of "next" counts one."""
    counter = tf.Variable(0, name="counter", use_resource=False)
    tf.assign_add(counter, 1, name="next")
    return counter.initializer.name


def handles(server):
    return [session["handle"] for session in server.json("session", "list")["sessions"]]


def values(server, handle, *names):
    result = server.json("session", "run", handle, *(f"--fetch={name}" for name in names))
    return [fetch.get("value") for fetch in result["fetches"]]


@pytest.fixture(autouse=True)
def in_own_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "fragment"),
    [
        ("", "command is missing"),
        ("status --host a:1 --instance ps-0", "either"),
        ("top --seconds 0", "'0'"),
        ("frobnicate", "'frobnicate'"),
        ("session", "list, show, signatures, create"),
        ("session show", "Too few"),
        ("status now", "Too many"),
        ("status --colour", "'--colour'"),
        ("status -q", "'-q'"),
        ("status --host", "--host takes HOST:PORT"),
        ("status --host localhost", "'localhost'"),
        ("status --host localhost:65536", "65535"),
        ("status --host ::1:2222", "[IPV6]"),
        ("status --timeout -1", "'-1'"),
        ("status --fetch x", "does not take --fetch"),
        ("session create", "needs --graph"),
        ("session create --graph g --saved-model m", "does not go with --saved-model"),
        ("session create --graph g --tags serve", "does not go with --tags"),
        ("session run h", "--fetch or --target"),
        ("session run h --fetch y --feed x", "TENSOR=FILE"),
        ("session run h --fetch y=", "'y='"),
        ("session run h --fetch y --repeat 0", "'0'"),
    ],
)
def test_usage_errors(arguments, fragment):
    assert_fails(flowctl(*arguments.split()), 2, fragment)


def test_the_manual_has_every_command_and_option():
    manual = (pathlib.Path(__file__).parents[2] / "man/flowctl.1.scd").read_text()
    commands = re.findall(r"^  ([a-z]+(?: [a-z]+)?) ", flowctl("--help").stdout, re.MULTILINE)
    assert {"status", "session run"} < set(commands)
    for command in commands:
        assert f"\n*{command}*" in manual
        for option in re.findall(r"--[a-z-]+", flowctl(*command.split(), "--help").stdout):
            assert f"*{option}*" in manual


def test_nothing_listens():
    address = f"127.0.0.1:{free_port()}"
    # Were it to wait for the task, the status would be that of the timeout.
    done = flowctl("--host", address, "--timeout=20", "status")
    assert_fails(done, 3, f"Cannot reach {address}")
    assert done.stderr.count("\n") == 1


def test_a_silent_listener_times_out():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        done = flowctl("--host", f"127.0.0.1:{silent.getsockname()[1]}", "--timeout=0.2", "status")
    assert_fails(done, 6, "within 0.2 s")


def test_proxy_variables_are_ignored(shared_server):
    proxies = dict.fromkeys(["grpc_proxy", "https_proxy", "http_proxy"], f"http://127.0.0.1:{free_port()}")
    assert flowctl("--host", shared_server.target, "status", env=proxies).returncode == 0


def test_status(shared_server):
    status = shared_server.json("status")
    assert status["pid"] == shared_server.process.pid
    assert [member["address"] for member in status["cluster"]] == [shared_server.address]
    table = shared_server.ctl("status").stdout
    assert re.search(rf"Pid: {status['pid']}\b", table)
    assert re.search(r"Memory limit: [\d.]+\s[MGT]iB", table)
    with open("/dev/full", "w") as full:
        assert_fails(flowctl("--host", shared_server.address, "status", stdout=full), 1, "Cannot write the output")


def test_ops(shared_server):
    ops = {op["name"]: op for op in shared_server.json("ops")["ops"]}
    attributes = {attribute["name"]: attribute for attribute in ops["VarHandleOp"]["signature"]["attr"]}
    assert attributes["container"]["default_value"] == {"s": ""}
    assert "default_value" not in attributes["dtype"]
    assert [line.split()[0] for line in shared_server.ctl("ops").stdout.splitlines()] == ["NAME", *ops]


def test_life_of_a_session(server, tmp_path):
    assert server.ctl("session", "list").stdout == "No sessions.\n"
    initialise = add_counter()
    handle = create(server, tmp_path)
    assert handles(server) == [handle]
    assert handle in server.ctl("session", "list").stdout

    assert_fails(server.ctl("session", "run", handle, "--fetch=next", check=False), 1, "uninitialized")
    assert server.ctl("session", "run", handle, "--target", initialise).stdout == ""
    result = server.json("session", "run", handle, "--fetch=next", "--repeat=7")
    assert result["fetches"] == [{"name": "next", "dtype": "int32", "shape": [], "value": 7}]
    timing = result["timing"]
    assert timing["steps"] == 7
    assert timing["fastest_seconds"] <= timing["median_seconds"] <= timing["slowest_seconds"]
    detail = server.json("session", "show", handle)["session"]
    assert (detail["steps"], detail["failed_steps"]) == (9, 1)
    assert "FETCHES" in server.ctl("session", "show", handle).stdout

    server.ctl("session", "close", handle, "--yes")
    assert handles(server) == []
    for verb in ["show"], ["close", "--yes"], ["run", "--fetch=next"]:
        assert_fails(server.ctl("session", *verb, handle, check=False), 4, handle)


def test_containers_and_reset(server):
    for name in "kept", "dropped", "":
        with tf.container(name):
            tf.Variable(np.ones([2, 3], np.float32), name=f"in_{name or 'default'}")
    with server.session() as session:
        session.run(tf.global_variables_initializer())

    def filled():
        return {entry["name"] for entry in server.json("container", "list")["containers"] if entry["resources"]}

    assert filled() == {"kept", "dropped", "local"}
    (variable,) = server.json("container", "show", "kept")["resources"]
    assert (variable["name"], variable["dtype"], variable["bytes"]) == ("in_kept", "float", 24)
    assert "in_default" in server.ctl("container", "show").stdout
    assert_fails(server.ctl("container", "show", "absent", check=False), 4, "absent")
    server.ctl("session", "reset", "--yes", "dropped")
    assert filled() == {"kept", "local"}
    server.ctl("session", "reset", "--yes")
    assert filled() == {"kept"}


def on_a_terminal(typed, *arguments):
    keyboard, terminal = pty.openpty()
    with open(keyboard, "wb", buffering=0) as keys, open(terminal, "rb") as stdin:
        keys.write(typed)
        return flowctl(*arguments, stdin=stdin)


@pytest.mark.parametrize("command", ["step cancel 1", "container reset"])
def test_a_refused_question_sends_nothing(command):
    words = ["--host", f"127.0.0.1:{free_port()}", *command.split()]
    assert_fails(on_a_terminal(b"n\n", *words), 1, "[y/N] flowctl: Nothing was changed")
    assert_fails(on_a_terminal(b"y\n", *words), 3, "Cannot reach")


@pytest.mark.parametrize("verb", ["close", "reset"])
def test_destructive_verbs_ask_on_a_terminal(server, tmp_path, verb):
    tf.no_op()
    for typed, flags, agreed in [(b"\n", [], False), (b"no\n", [], False), (b" Y\n", [], True), (b"n\n", ["-y"], True)]:
        handle = create(server, tmp_path)
        done = on_a_terminal(typed, "--host", server.address, "session", verb, handle, *flags)
        assert ("[y/N]" in done.stderr) == (not flags)
        assert (done.returncode, handle in handles(server)) == ((0, False) if agreed else (1, True))


def test_bad_graph_files(shared_server, tmp_path):
    tf.constant(1)
    binary = tf.get_default_graph().as_graph_def().SerializeToString()
    text = str(tf.get_default_graph().as_graph_def()).encode()
    saved_model = b"\x08\x01\x12\x00"
    for contents in b"", text, binary[:10], saved_model:
        (tmp_path / "bad").write_bytes(contents)
        assert_fails(shared_server.ctl("session", "create", "--graph=bad", check=False), 1, "not a binary GraphDef")
    os.truncate("bad", 3 << 30)
    assert_fails(shared_server.ctl("session", "create", "--graph=bad", check=False), 1, "the limit")
    assert_fails(shared_server.ctl("session", "create", "--graph=absent", check=False), 1, "Cannot read absent")


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("layout", ["<C", ">C", "<F", ">F"])
def test_every_type_and_layout_round_trips(shared_server, tmp_path, rng, version, layout):
    arrays = {name: random_array(rng, rng.integers(0, 5, rng.integers(5)), name) for name in NUMPY_TYPES.split()}
    arrays["bytes"] = np.array([[b"", b"a\0b", b"\xff"], [b"long" * 50, b"c", b"d"]])
    arrays["text"] = np.array([["", "é", "漢字"], ["🙂", "a\0b", "z"]])
    arguments = []
    for name, array in arrays.items():
        add_echo(tf.as_dtype(array.dtype), name)
        with open(f"{name}.npy", "wb") as file:
            np.lib.format.write_array(file, array.astype(array.dtype.newbyteorder(layout[0]), order=layout[1]), version)
        arguments += [f"--feed={name}={name}.npy", f"--fetch={name}_out:0={name}=out.npy"]
    shared_server.ctl("session", "run", create(shared_server, tmp_path), *arguments)
    arrays["text"] = np.char.encode(arrays["text"], "utf-8")
    for name, array in arrays.items():
        assert_same(np.load(f"{name}=out.npy"), array, tolerance=0, what=name)


def test_large_graph_feed_and_fetch(shared_server, tmp_path, rng):
    array = rng.random(3_000_000, np.float32)
    tf.constant(array, name="constant")
    add_echo(tf.float32)
    np.save("x.npy", -array)
    handle = create(shared_server, tmp_path)
    result = shared_server.json("session", "run", handle, "--feed=x=x.npy", "--fetch=x_out=y", "--fetch=constant=c")
    assert result["fetches"][0] == {"name": "x_out", "dtype": "float", "shape": [len(array)], "file": "y"}
    assert_same([np.load("y"), np.load("c")], [-array, array], tolerance=0)


def test_printed_values(shared_server, tmp_path):
    cases = {
        "matrix": (tf.int8, [[1, -2], [3, 4]], [[1, -2], [3, 4]]),
        "special": (tf.float16, [0.5, np.nan, -np.inf], [0.5, "NaN", "-Infinity"]),
        "brain": (tf.bfloat16, [-1.5], [-1.5]),
        "huge": (tf.uint64, [2**64 - 1, 7], [str(2**64 - 1), 7]),
        "complex": (tf.complex64, 1 + 2j, [1, 2]),
        "truth": (tf.bool, [True, False], [True, False]),
        "strings": (tf.string, ["é", b"\xff\0!"], ["é", "\\xff\0!"]),
        "empty": (tf.float32, np.zeros([1 << 40, 0]), []),
        "many": (tf.int32, range(257), None),
    }
    for name, (dtype, value, _) in cases.items():
        tf.constant(np.array(value, dtype.as_numpy_dtype), name=name)
    handle = create(shared_server, tmp_path)
    assert values(shared_server, handle, *cases) == [printed for _, _, printed in cases.values()]
    table = shared_server.ctl("session", "run", handle, "--fetch=matrix", "--fetch=brain=brain.npy").stdout
    assert re.search(r"matrix +int8 +\[2, 2\] +\[\[1, -2\], \[3, 4\]\]", table)
    assert_same(np.load("brain.npy"), np.float32([-1.5]), tolerance=0)


def test_tables_do_not_depend_on_the_locale(shared_server, tmp_path):
    text = "é漢\U0001fae8"
    tf.constant(text, name="text")
    command = ["--host", shared_server.address, "session", "run", create(shared_server, tmp_path), "--fetch=text"]
    assert text in flowctl(*command, env={"LC_ALL": "C"}, encoding="utf-8", timeout=30).stdout


def test_bad_feeds(shared_server, tmp_path):
    add_echo(tf.float32)
    handle = create(shared_server, tmp_path)
    np.save("objects.npy", np.array([b"a", None]))
    np.save("records.npy", np.zeros(2, "f4,i4"))
    np.save("dates.npy", np.zeros(2, "M8[s]"))
    np.savez("archive.npz", np.zeros(2))
    np.savetxt("text.npy", np.zeros(9))
    causes = {"objects.npy": "pickled", "records.npy": "holds records", "dates.npy": "M8[s]"}
    causes |= {"archive.npz": "savez", "text.npy": "not a .npy file", "absent.npy": "No such file"}
    for path, cause in causes.items():
        done = shared_server.ctl("session", "run", handle, f"--feed=x={path}", "--fetch=x_out", check=False)
        assert_fails(done, 1, cause)
        assert path in done.stderr


def test_a_step_does_not_run_if_its_result_cannot_be_saved(server, tmp_path):
    initialise = add_counter()
    handle = create(server, tmp_path)
    server.ctl("session", "run", handle, "--target", initialise)
    os.mkfifo("pipe")
    for paths, cause in [(["no/a"], "No such"), (["."], "regular"), (["pipe"], "regular"), (["a", "./a"], "both")]:
        done = server.ctl("session", "run", handle, *(f"--fetch=next={path}" for path in paths), check=False)
        assert_fails(done, 1, cause)
    assert values(server, handle, "next") == [1]


def test_saving_is_atomic_and_independent(shared_server, tmp_path):
    tf.constant(np.arange(10_000), name="large")
    tf.constant(1, name="small")
    command = ["--host", shared_server.address, "session", "run", create(shared_server, tmp_path)]
    command += ["--fetch=large=link", "--fetch=small=small.npy"]
    old = tmp_path / "old.npy"
    old.write_text("old")
    old.chmod(0o600)
    os.symlink(old, "link")
    before = set(os.listdir())

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    # Python ignores SIGXFSZ, so the write fails as it would on a full disk.
    assert_fails(flowctl(*command, preexec_fn=limit_files, restore_signals=False), 1, "Cannot fetch large")
    assert (old.read_text(), np.load("small.npy"), set(os.listdir())) == ("old", 1, before | {"small.npy"})
    assert flowctl(*command).returncode == 0
    assert (np.load(old)[-1], old.stat().st_mode & 0o777, os.path.islink("link")) == (9999, 0o600, True)


def test_a_blocked_step_is_shown_and_ends_with_flowctl(server, tmp_path):
    tf.FIFOQueue(1, tf.int32).dequeue(name="take")
    handle = create(server, tmp_path)
    command = ["--host", server.address, "session", "run", handle, "--fetch=take"]
    assert_fails(flowctl(*command, "--timeout=0.2"), 6, "within 0.2 s")

    def blocked():
        return [op["node"] for op in server.json("session", "show", handle)["blocked"]]

    wait_until(lambda: not blocked())
    with contextlib.ExitStack() as stack:
        stack.callback(stack.enter_context(subprocess.Popen([BUILD / "flowctl", *command])).terminate)
        assert wait_until(blocked) == ["take"]
    wait_until(lambda: not blocked())


def test_text_from_the_server_stays_text(server, tmp_path):
    hostile = "a\x1b[2J\x9b\u202e\nb"
    tf.constant(hostile, name="text")
    queue = tf.FIFOQueue(1, tf.int32, shared_name=hostile)
    handle = create(server, tmp_path)
    server.ctl("session", "run", handle, "--target", queue.queue_ref.op.name)
    outputs = [
        server.ctl("container", "show").stdout,
        server.ctl("session", "run", handle, "--fetch=text").stdout,
        server.ctl("session", "show", hostile, check=False).stderr,
    ]
    for output in outputs:
        assert r"a\x1b[2J\xc2\x9b\xe2\x80\xae\nb" in output
    encoded = server.ctl("--json", "container", "show").stdout
    assert encoded.isascii() and "\x1b" not in encoded
    assert [entry["name"] for entry in json.loads(encoded)["resources"]] == [hostile]
