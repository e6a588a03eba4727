import contextlib
import ctypes
import json
import os
import re
import shutil
import signal
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from buses import OPEN_POLICY, SHIPPED_POLICY, SOURCE, USUAL_POLICY, Bus
from clusters import Cluster
from harness import BUILD, Flowd, assert_same, free_port, wait_until
from tensorflow.core.framework import tensor_pb2
from test_flowctl import add_counter, add_echo, assert_fails, flowctl

NAME, PATH, INTERFACE = "org.flowd.Task1.local-0", "/org/flowd/Task1", "org.flowd.Task1"
OBJECT = NAME, PATH, INTERFACE
MEMBER, OUTSIDER, GROUP = 61001, 61002, 61000


@pytest.fixture
def bus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Bus() as own:
        yield own


@pytest.fixture
def task(bus, tmp_path):
    bus.start()
    with Flowd(tmp_path, "--bus") as own:
        yield own


def ctl(*arguments):
    done = flowctl("--json", *arguments)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def create():
    tf.io.write_graph(tf.get_default_graph(), ".", "graph.pb", as_text=False)
    return ctl("session", "create", "--graph=graph.pb")["session_handle"]


def call(bus, *arguments):
    done = bus.busctl("--json=short", "call", *OBJECT, *map(str, arguments))
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["data"] if done.stdout else None


@contextlib.contextmanager
def background(*command, **options):
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def test_both_transports_give_the_same_output_and_errors(task):
    initialise = add_counter()
    add_echo(tf.float32)
    hostile = "a\x1b[2J\ufffe\nb"
    queue = tf.FIFOQueue(1, tf.int32, shared_name=hostile).queue_ref.op.name
    handle = create()
    np.save("x.npy", np.int32([1]))
    commands = [
        (1, "session", "run", handle, "--fetch=next"),
        (0, "session", "run", handle, "--target", initialise, "--target", queue),
        (0, "session", "run", handle, "--fetch=counter"),
        (1, "session", "run", handle, "--feed=x=x.npy", "--fetch=x_out"),
        (4, "session", "run", handle, "--fetch=absent"),
        (4, "session", "run", hostile, "--fetch=next"),
        (4, "session", "close", b"\xff"),
        (4, "session", "show", hostile),
        (0, "ops", "--json"),
        (0, "device", "list"),
        (0, "container", "list"),
        (0, "container", "show"),
        (0, "container", "show", "--json"),
        (0, "container", "dump", "counter", "counter.npy"),
        (4, "container", "reset", "absent"),
        (4, "step", "show", "1"),
        (0, "collective", "list", "--json"),
        (4, "collective", "show", "1", "2"),
        (1, "step", "cancel", "first"),
        (1, "top", "--seconds=601"),
        (0, "session", "reset"),
        (0, "session", "list"),
    ]
    for exit_status, *command in commands:
        over_bus, over_grpc = flowctl(*command), flowctl("--host", task.address, *command)
        assert over_bus.returncode == over_grpc.returncode == exit_status, (command, over_bus.stderr)
        assert (over_bus.stdout, over_bus.stderr) == (over_grpc.stdout, over_grpc.stderr)


def test_a_pending_collective_over_the_bus(task):
    keys = {"group_size": 2, "group_key": 3, "instance_key": 4}
    tf.raw_ops.CollectiveGatherV2(input=[1], **keys, ordering_token=[], name="gather")
    with background(BUILD / "flowctl", "session", "run", create(), "--target=gather"):
        assert wait_until(lambda: ctl("collective", "list")["pending"])[0]["work"] == "gather of int32[2]"
        assert ctl("collective", "show", "3", "4")["members"][0]["node"] == "gather"
        assert flowctl("--complete", "collective", "show", "").stdout == "3\n"


def test_graphs_and_tensors_may_be_larger_than_a_bus_message(task, rng):
    array = rng.random(9_000_000, np.float32)
    tf.constant(array, name="constant")
    add_echo(tf.float32)
    np.save("x.npy", -array)
    handle = create()
    ctl("session", "run", handle, "--feed=x=x.npy", "--fetch=x_out=y", "--fetch=constant=c")
    assert np.array_equal(np.load("y"), -array) and np.array_equal(np.load("c"), array)

    typed = ["busctl", "call", *OBJECT, "RunStep", "sa(say)asas", handle, "0", "1", "constant", "0"]
    assert "too large" in subprocess.run(typed, capture_output=True, text=True).stderr
    assert ctl("session", "show", handle)["session"]["client"].endswith(f"(uid {os.geteuid()})")


def test_busctl_can_drive_a_session(bus, task):
    tf.multiply(tf.placeholder(tf.float32, name="x"), tf.Variable(3.0, name="w"), name="y")
    graph = tf.get_default_graph().as_graph_def().SerializeToString()
    feed = tf.make_tensor_proto([1.0, 2.0]).SerializeToString()
    (handle,) = call(bus, "CreateSession", "ay", len(graph), *graph)
    call(bus, "RunStep", "sa(say)asas", handle, 0, 0, 1, "w/Assign")
    (((name, value),),) = call(bus, "RunStep", "sa(say)asas", handle, 1, "x", len(feed), *feed, 1, "y", 0)
    assert name == "y"
    assert_same(tf.make_ndarray(tensor_pb2.TensorProto.FromString(bytes(value))), np.float32([3, 6]))
    assert call(bus, "GetContainer", "s", "") == [
        ["local", 1, 4],
        [["w", "variable", "float", "[]", 4, "initialized", "CPU:0"]],
    ]
    assert call(bus, "Trace", "id", 1, 0.01) == [0, []]
    assert len(call(bus, "ListOps")[0]) == len(ctl("ops")["ops"])
    assert bus.busctl("get-property", *OBJECT, "Pid", "Steps").stdout == f"i {task.process.pid}\nx 2\n"
    call(bus, "CloseSession", "s", handle)
    assert "is not found" in bus.busctl("call", *OBJECT, "CloseSession", "s", handle).stderr
    assert "malformed" in bus.busctl("call", *OBJECT, "CreateSession", "ay", "1", "255").stderr
    assert "sealed memfd" in bus.busctl("call", NAME, PATH, "org.flowd.Packed1", "GetStep", "v", "s", "1").stderr


def test_the_interface_description_is_what_the_task_serves(bus, task):
    def outline(text):
        ours = [part for part in ElementTree.fromstring(text) if part.get("name").startswith("org.flowd.")]
        return {part.get("name"): [(element.tag, element.attrib) for element in part.iter()] for part in ours}

    served = outline(bus.busctl("introspect", "--xml-interface", NAME, PATH).stdout)
    assert len(served) == 2
    assert served == outline((SOURCE / "proto/org.flowd.Task1.xml").read_text())


def test_signals(bus, tmp_path):
    tf.placeholder(tf.float32, name="unfed")
    bus.start()
    seen = tmp_path / "signals"
    command = ["dbus-monitor", "--address", bus.address, f"type=signal,path={PATH}"]
    with seen.open("w") as output, background(*command, stdout=output):
        wait_until(lambda: "NameLost" in seen.read_text())  # That is how a connection becomes a monitor.
        with Flowd(tmp_path, "--bus"):
            handle = create()
            wait_until(lambda: re.search(r'"Sessions"\s+variant\s+int32 1', seen.read_text()))
            assert flowctl("session", "run", handle, "--fetch=unfed").returncode == 1
            wait_until(lambda: re.search(r"member=StepsFailed\s+int64 1", seen.read_text()))
        wait_until(lambda: "member=Stopping" in seen.read_text())
    assert handle not in seen.read_text()


def test_a_step_ends_with_its_caller_its_timeout_or_the_task(bus, tmp_path):
    tf.FIFOQueue(1, tf.int32).dequeue(name="take")
    bus.start()
    with contextlib.ExitStack() as callers:
        with Flowd(tmp_path, "--bus"):
            command = ["session", "run", create(), "--fetch=take"]
            assert_fails(flowctl(*command, "--timeout=0.1"), 6, "local-0 did not answer within 0.1 s")
            wait_until(lambda: not ctl("step", "list")["running"])
            waiting = [
                callers.enter_context(background(BUILD / "flowctl", *words, stderr=subprocess.PIPE))
                for words in (["trace", "trace.json"], command)
            ]
            wait_until(lambda: ctl("step", "list")["running"])
        for process in waiting:
            assert process.wait(20) == 3
        assert "shutting down" in waiting[-1].stderr.read()


def test_choosing_an_instance(bus, tmp_path):
    assert_fails(flowctl("status"), 3, "Cannot reach the system bus")
    bus.start()
    with Flowd(tmp_path):
        assert_fails(flowctl("status"), 3, "No flowd is on the system bus")
    with Cluster(tmp_path, "--bus", **{"my-ps": ["flowd"], "3.é": ["flowd"]}):
        assert_fails(flowctl("status"), 2, "--instance: _33_2e_c3_a9-0, my-ps-0")
        assert ctl("-i", "my-ps-0", "status")["task"] == "/job:my-ps/replica:0/task:0"
        for spelling in "3.é-0", "_33_2e_c3_a9-0":
            assert ctl("--instance", spelling, "status")["task"] == "/job:3.é/replica:0/task:0"
        assert_fails(flowctl("-i", "my-ps-1", "status"), 3, "not on the system bus, which has")
        assert_fails(flowctl("-i", "", "status"), 2, "JOB-INDEX")

    command = [BUILD / "flowd", "--instance=ps-0", f"--cluster_spec=ps|127.0.0.1:{free_port()}", "--state-dir=state"]
    with background(*command, stderr=subprocess.PIPE) as instance:
        next(line for line in instance.stderr if "Serving" in line)
        wait_until(lambda: flowctl("-i", "ps-0", "status").returncode == 0)


def test_training_goes_on_whatever_the_bus_does(bus, tmp_path):
    initialise = add_counter()
    with Flowd(tmp_path, "--bus") as task:
        session = task.session()
        session.run(initialise)
        assert session.run("next:0") == 1
        bus.start(policy="")
        wait_until(lambda: "its policy does not let" in task.log.read_text())
        for count in 2, 3:
            bus.stop()
            assert session.run("next:0") == count
            bus.start()
            wait_until(lambda: flowctl("status").returncode == 0)
        bus.process.send_signal(signal.SIGSTOP)
        task.session().close()  # Which flowd would signal.
        assert session.run("next:0") == 4
    assert task.log.read_text().count("On the system bus") == 2


def test_answers_that_nobody_reads_do_not_pile_up(bus, tmp_path):
    # Unread answers count against their sender. With the usual limits, that takes more callers and more calls.
    limits = {"max_incoming_bytes": 1 << 20, "max_replies_per_connection": 100000}
    bus.start(USUAL_POLICY + "".join(f'<limit name="{name}">{value}</limit>' for name, value in limits.items()))
    systemd, caller = ctypes.CDLL("libsystemd.so.0"), ctypes.c_void_p()
    call = [text.encode() for text in (NAME, PATH, "org.freedesktop.DBus.Introspectable", "Introspect")]
    never_called = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: 0)
    with Flowd(tmp_path, "--bus") as task, contextlib.ExitStack() as stack:
        assert systemd.sd_bus_open_system(ctypes.byref(caller)) >= 0
        stack.callback(systemd.sd_bus_close_unref, caller)
        for _ in range(6000):
            assert systemd.sd_bus_call_method_async(caller, None, *call, never_called, None, None) >= 0
            assert systemd.sd_bus_flush(caller) >= 0
        wait_until(lambda: "it has stopped taking messages" in task.log.read_text())
        wait_until(lambda: flowctl("--timeout=1", "status").returncode == 0)


@pytest.mark.parametrize("policy", [SHIPPED_POLICY, OPEN_POLICY], ids=["policy", "daemon alone"])
def test_outsiders_see_only_the_status(bus, tmp_path, policy):
    if os.geteuid() != 0 or subprocess.run(["unshare", "--mount", "true"]).returncode != 0:
        pytest.skip("making up users takes root and a mount namespace")
    users = f"root:x:0:0:::\nmember:x:{MEMBER}:{MEMBER}:::\noutsider:x:{OUTSIDER}:{OUTSIDER}:::\n"
    (tmp_path / "passwd").write_text(users)
    (tmp_path / "group").write_text(f"root:x:0:\nflowd:x:{GROUP}:member\n")
    script = 'mount --bind passwd /etc/passwd && mount --bind group /etc/group && exec "$@"'
    wrapper = ["unshare", "--mount", "sh", "-c", script, "-"]
    bus.start(policy, wrapper)
    program = shutil.copy(BUILD / "flowctl", bus.directory)
    member = {"user": MEMBER, "group": MEMBER, "extra_groups": [GROUP], "cwd": "/"}
    outsider = {"user": OUTSIDER, "group": OUTSIDER, "extra_groups": [], "cwd": "/"}

    def run(user, *arguments):
        return subprocess.run([program, "--yes", *arguments], capture_output=True, text=True, **user)

    with Flowd(tmp_path, "--bus", wrapper=wrapper) as task:
        assert task.address in run(outsider, "status").stdout
        assert bus.busctl("get-property", *OBJECT, "Sessions", **outsider).stdout == "i 0\n"
        assert_fails(run(outsider, "session", "reset"), 5, "members of the group 'flowd'")
        assert run(member, "session", "reset").returncode == 0

        interface = ElementTree.parse(SOURCE / "proto/org.flowd.Task1.xml").find("*[@name='org.flowd.Packed1']")
        for name in (method.get("name") for method in interface):
            done = bus.busctl("call", NAME, PATH, "org.flowd.Packed1", name, "v", "ay", "0", **outsider)
            refusal = "Access denied" if policy == SHIPPED_POLICY else "does not admit"
            assert (refusal in done.stderr) == (name not in ("GetStatus", "ListTasks")), (name, done.stderr)
        assert bus.busctl("call", *OBJECT, "ListSessions", **outsider).returncode == 1
        assert bus.busctl("call", *OBJECT, "ListSessions", **member).returncode == 0
