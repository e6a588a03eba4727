"""The Debian package under real systemd: a ps and two workers, from installation to removal.

The tests share one container and run in order.
"""

import concurrent.futures
import contextlib
import ctypes
import json
import os
import pathlib
import re
import time

import pytest
from harness import read_threads, wait_until
from machine import Machine, build_package, require, run

PS, CHIEF, WORKER = UNITS = "flowd@ps-0", "flowd@gpu-worker-0", "flowd@gpu-worker-1"
CLUSTER = {"ps": ["localhost:2222"], "gpu-worker": ["localhost:2223", "localhost:2224"]}
CONF = "[ps]\nthreads = 1\n[gpu-worker-1]\nmemory-limit = 3G\n"

MODEL = """
import numpy as np, tensorflow.compat.v1 as tf
tf.disable_eager_execution()
rng = np.random.default_rng(0)
x = rng.standard_normal((256, 8, 8, 4), np.float32)
truth = rng.standard_normal((1, 1, 4, 16), np.float32)
with tf.device("/job:ps"):
    kernel = tf.get_variable("kernel", initializer=np.zeros_like(truth))
    step = tf.train.get_or_create_global_step()
losses = []
for task in 0, 1:
    with tf.device(f"/job:gpu-worker/task:{task}"):
        batch = tf.placeholder_with_default(x[task::2], x[task::2].shape)
        losses.append(tf.reduce_mean((tf.nn.conv2d(batch, kernel, 1, "SAME") - x[task::2] @ truth[0, 0]) ** 2))
train = tf.train.GradientDescentOptimizer(1.0).minimize(sum(losses), step, colocate_gradients_with_ops=True)
with tf.device("/job:gpu-worker/task:1"):
    number = tf.placeholder(tf.float32)
    checked = tf.check_numerics(number + 1, "no\\x1b[2J\\ngood")
    with tf.device("/job:ps/task:0"):
        batch = tf.FIFOQueue(1, tf.float32, name="batches").dequeue()
    starved = batch * 2
TARGET, DIRECTORY = "grpc://localhost:2223", "/var/lib/flowd/data/runs/first"
"""


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    return build_package(tmp_path_factory.mktemp("package"))


class Host(Machine):
    def systemctl(self, *words, **options):
        return self.run("systemctl", *words, **options)

    def show(self, unit, name):
        return self.systemctl("show", "--value", f"--property={name}", unit).stdout.strip()

    def pids(self):
        return [self.show(unit, "MainPID") for unit in UNITS]

    def journal(self, *matches):
        self.run("journalctl", "--sync")
        return [json.loads(line) for line in self.run("journalctl", "--output=json", *matches).stdout.splitlines()]

    def logged(self, unit, text):
        return [entry for entry in self.journal(f"--unit={unit}") if text in str(entry["MESSAGE"])]

    def status(self, port):
        return json.loads(self.run("flowctl", "--json", f"--host=localhost:{port}", "status").stdout)

    def configure(self, cluster=CLUSTER, conf=CONF):
        self.write("/etc/flowd/cluster.json", json.dumps({"cluster": cluster}))
        self.write("/etc/flowd/flowd.conf", conf)

    def process(self, unit):
        """Its directory in this side's /proc."""
        (pid,) = run("pgrep", "--parent", self.init, "--full", f"flowd --instance={unit.split('@')[1]}$").stdout.split()
        return pathlib.Path("/proc", pid)

    def threads(self, unit, name):
        return read_threads(self.process(unit).name, name)


@pytest.fixture(scope="module")
def host(tmp_path_factory, package):
    with Host(tmp_path_factory.mktemp("machine"), package.parent) as host:
        host.run("dpkg", "--install", f"/mnt/{package.name}")
        host.run("useradd", "--user-group", "--groups=flowd", "member")
        host.run("useradd", "--user-group", "outsider")
        host.configure()
        host.write(f"/etc/systemd/system/{WORKER}.service.d/short.conf", "[Service]\nWatchdogSec=3\nRestartSec=0\n")
        host.systemctl("enable", "--now", *UNITS)
        yield host


@pytest.fixture(scope="module")
def client(host):
    """A stock TensorFlow program, run by a member of the group."""
    execute = host.python("member")
    execute(MODEL)
    return execute


def test_the_package_is_lintian_clean(package):
    require("lintian")
    run("lintian", "--fail-on=error,warning", package)


def test_instances_are_ready_when_started(host):
    statuses = [host.status(port) for port in (2222, 2223, 2224)]
    assert [status["task"] for status in statuses] == [
        "/job:ps/replica:0/task:0",
        "/job:gpu-worker/replica:0/task:0",
        "/job:gpu-worker/replica:0/task:1",
    ]
    assert statuses[0]["threads"] == 1
    assert statuses[2]["memory_limit_bytes"] == 3 << 30 != statuses[1]["memory_limit_bytes"]
    assert host.show(PS, "StatusText").startswith("Serving on 127.0.0.1:2222: 0 sessions, 0 steps/s")
    assert host.run("stat", "--format=%U %a", "/var/lib/flowd/ps-0").stdout == "flowd 700\n"


def test_the_units_are_sound_and_sandboxed(host):
    assert not host.run("systemd-analyze", "verify", "--man=no", f"{PS}.service", "flowd.target").stderr
    host.run("systemd-analyze", "security", "--threshold=20", f"{PS}.service")
    assert re.search(r"NoNewPrivs:\t1\nSeccomp:\t2", (host.process(PS) / "status").read_text())


def test_an_idle_task_sleeps(host):
    def switches():
        texts = host.threads(PS, "status")
        own = [text for text in texts if text.startswith("Name:\tflowd")]  # gRPC's timer threads tick regardless.
        assert len(own) >= 3
        return sum(int(re.search(r"\nvoluntary_ctxt_switches:\s+(\d+)", text)[1]) for text in own)

    def sleeps_through_two_seconds():
        before = switches()
        time.sleep(2)
        return switches() == before

    wait_until(sleeps_through_two_seconds, 30)


def test_a_flowd_run_by_hand_ignores_etc(host):
    host.configure(conf="nonsense = 1\n")
    by_hand = host.run("flowd", "--check-config", "--cluster_spec=a|localhost:1", "--instance=a-0", check=False)
    of_the_system = host.run("flowd", "--check-config", check=False)
    host.configure()
    assert by_hand.returncode == 0
    assert of_the_system.returncode == 78 and "/etc/flowd/flowd.conf:1: Unknown setting" in of_the_system.stderr


def test_a_member_trains_and_reads_the_checkpoint_back(host, client):
    # The client makes the directory, with mode 0755, and the ps saves there.
    client("""
with tf.train.MonitoredTrainingSession(TARGET, checkpoint_dir=DIRECTORY) as monitored:
    for _ in range(60):
        monitored.run(train)
saved = tf.train.load_checkpoint(DIRECTORY)
assert saved.get_tensor("global_step") == 60
np.testing.assert_allclose(saved.get_tensor("kernel"), truth, atol=1e-3)
session = tf.Session(TARGET)
assert session.run(step) == 60
""")
    assert host.run("stat", "--format=%U %a", "/var/lib/flowd/data/runs/first").stdout == "member 2775\n"
    assert re.search(r" rwxp 0+ 00:00 0 *\n", (host.process(WORKER) / "maps").read_text()), "oneDNN made no code"
    assert host.run("ls", "/var/lib/flowd/data", user="outsider", check=False).returncode != 0


def test_a_private_directory_stays_private(host, client):
    host.run("mkdir", "--mode=700", "/var/lib/flowd/data/private", user="member")
    with pytest.raises(AssertionError, match="PermissionDeniedError"):
        client("""
with tf.Graph().as_default(), tf.Session(TARGET) as other:
    other.run(tf.write_file("/var/lib/flowd/data/private/file", ""))
""")
    assert host.run("stat", "--format=%a", "/var/lib/flowd/data/private").stdout == "2700\n"


def test_the_status_line_is_live(host, client):
    def is_busy():
        client("for _ in range(50): session.run(train)")
        return re.search(r": 1 session, [1-9]\d* steps/s", host.show(PS, "StatusText"))

    wait_until(is_busy)
    wait_until(lambda: ": 1 session, 0 steps/s" in host.show(PS, "StatusText"))


def test_a_failed_step_has_journal_fields(host, client):
    with pytest.raises(AssertionError, match="InvalidArgumentError"):
        client("session.run(checked, {number: np.nan})")
    entries = host.journal("FLOWD_CODE=INVALID_ARGUMENT")
    assert {entry["FLOWD_TASK"] for entry in entries} == {f"/job:gpu-worker/replica:0/task:{i}" for i in (0, 1)}
    assert len({(entry["FLOWD_SESSION"], entry["FLOWD_STEP"]) for entry in entries}) == 1
    recent = json.loads(host.run("flowctl", "--json", "--instance=ps-0", "step", "list").stdout)["recent"]
    assert entries[0]["FLOWD_STEP"] in [step["id"] for step in recent]
    assert all(r"no\x1b[2J\ngood" in entry["MESSAGE"] and entry["PRIORITY"] == "4" for entry in entries)


def test_the_port_admits_only_the_group(host):
    host.run("flowctl", "--host=localhost:2222", "session", "list", user="member")
    refused = host.run("flowctl", "--host=localhost:2222", "session", "list", user="outsider", check=False)
    assert refused.returncode == 5 and "group 'flowd'" in refused.stderr


@pytest.mark.parametrize("user", ["root", "member"])
def test_flowctl_on_the_bus_finds_and_cancels_a_stuck_step(host, client, user):
    def flowctl(*words):
        return json.loads(host.run("flowctl", "--json", "--instance=gpu-worker-1", *words, user=user).stdout)

    assert [task["state"] for task in flowctl("status")["cluster"]] == ["up"] * 3
    with concurrent.futures.ThreadPoolExecutor() as pool:
        stuck = pool.submit(client, "session.run(starved, options=tf.RunOptions(timeout_in_ms=30000))")
        (step,) = wait_until(
            lambda: [step for step in flowctl("step", "list")["running"] if "batches" in step["cause"]]
        )
        flowctl("step", "cancel", step["id"])
        with pytest.raises(AssertionError, match="CancelledError"):
            stuck.result()
    assert "kernel" in host.run("flowctl", "--instance=ps-0", "container", "show", user=user).stdout


def test_an_outsider_on_the_bus_sees_only_the_status(host, client):
    assert "/job:ps" in host.run("flowctl", "--instance=ps-0", "status", user="outsider").stdout
    for verb in "container show", "step list", "container reset":
        refused = host.run("flowctl", "--instance=ps-0", *verb.split(), user="outsider", check=False)
        assert refused.returncode == 5 and "group 'flowd'" in refused.stderr
    client("assert session.run(step) > 60")


def test_a_restart_of_the_bus_does_not_disturb_training(host, client):
    pids = host.pids()
    host.systemctl("stop", "dbus.socket", "dbus.service")
    client("session.run(train)")
    host.systemctl("start", "dbus.service")
    wait_until(lambda: host.run("flowctl", "--instance=ps-0", "status", check=False).returncode == 0)
    assert host.pids() == pids


def test_reload_keeps_sessions_and_survives_a_bad_file(host, client):
    pids = host.pids()
    host.configure({**CLUSTER, "spare": ["localhost:2225"]}, "log-level = debug\n" + CONF)
    host.systemctl("reload", *UNITS)
    wait_until(lambda: all(host.logged(unit, "Reloaded the settings") for unit in UNITS))
    assert len(host.status(2222)["cluster"]) == 4 and host.logged(PS, "Admitted")
    client("session.run(train)")

    host.configure(conf=CONF + "treads = 2\n")
    assert host.systemctl("reload", PS, check=False).returncode != 0
    wait_until(lambda: host.logged(PS, "/etc/flowd/flowd.conf:5: Unknown setting 'treads'"))
    assert len(host.status(2222)["cluster"]) == 4
    client("session.run(train)")

    host.configure()
    host.systemctl("reload", *UNITS)
    assert host.pids() == pids


def test_bad_configuration_is_not_restarted(host):
    assert host.systemctl("start", "flowd@ps-7", check=False).returncode != 0
    wait_until(lambda: host.logged("flowd@ps-7", "no task with index 7"))
    assert [host.show("flowd@ps-7", name) for name in ("SubState", "ExecMainStatus")] == ["failed", "78"]


def test_an_upgrade_leaves_running_instances_alone(host, client, package):
    pids, steps = host.pids(), client("result = int(session.run(step))")
    repack = f"""dpkg-deb --raw-extract /mnt/{package.name} /tmp/new
        sed -i 's/^Version: .*/&+1/' /tmp/new/DEBIAN/control
        dpkg-deb -Znone --build /tmp/new /tmp/new.deb"""
    host.run("sh", "-ec", repack)
    host.run("dpkg", "--install", "/tmp/new.deb")
    assert host.pids() == pids and os.readlink(host.process(PS) / "exe").endswith("(deleted)")
    assert client("session.run(train); result = int(session.run(step))") == steps + 1


def test_a_long_op_on_every_core_does_not_trip_the_watchdog(host, client):
    pid = host.show(WORKER, "MainPID")
    # Only the restart in the next test ends this product.
    with pytest.raises(AssertionError, match="DeadlineExceededError"):
        client("""
with tf.Graph().as_default(), tf.device("/job:gpu-worker/task:1"), tf.Session(TARGET) as other:
    side = tf.placeholder_with_default(1500, [])
    image, window = tf.ones([1, side, side, 8]), tf.ones([side // 2, side // 2, 8, 8])
    other.run(tf.nn.conv2d(image, window, 1, "VALID").op, options=tf.RunOptions(timeout_in_ms=6000))
""")
    assert any(" R " in stat for stat in host.threads(WORKER, "stat")), "the op is not running"
    assert host.show(WORKER, "MainPID") == pid


@contextlib.contextmanager
def frozen(thread):
    """Stops one thread of a process, as a debugger does, and waits for it to be killed."""
    seize, interrupt, any_thread = 0x4206, 0x4207, 0x40000000
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.ptrace(seize, thread, None, None) < 0 or libc.ptrace(interrupt, thread, None, None) < 0:
        pytest.skip(f"ptrace is not available: {os.strerror(ctypes.get_errno())}")
    os.waitpid(thread, any_thread)
    yield
    wait_until(lambda: os.waitpid(thread, any_thread | os.WNOHANG)[0])


def test_a_wedged_rpc_loop_trips_the_watchdog(host):
    def rpc_threads():
        return [stat.split() for stat in host.threads(WORKER, "stat") if " (flowd-rpc) " in stat]

    pid = host.show(WORKER, "MainPID")
    # A thread that is stuck in a handler gets replaced. One that no longer takes events does not.
    wait_until(lambda: [fields[2] for fields in rpc_threads()] == ["S"])
    with frozen(int(rpc_threads()[0][0])):
        wait_until(lambda: host.logged(WORKER, "Watchdog timeout"))
    assert host.status(2224)["pid"] != int(pid)
    assert host.show(WORKER, "NRestarts") == "1"


def test_callers_wait_during_a_restart(host, client):
    client("session.close()")
    pid = host.status(2222)["pid"]
    host.write(f"/etc/systemd/system/{PS}.service.d/slow.conf", "[Service]\nExecStartPre=sleep 1.5\n")
    host.systemctl("daemon-reload")
    with concurrent.futures.ThreadPoolExecutor() as pool:
        restart = pool.submit(host.systemctl, "restart", PS)
        wait_until(lambda: host.show(PS, "SubState") == "start-pre")
        assert host.status(2222)["pid"] != pid
        restart.result()
    host.systemctl("revert", PS)
    assert host.show(PS, "NFileDescriptorStore") == str(len(host.status(2222)["listening"]))
    client("""
with tf.train.MonitoredTrainingSession(TARGET, checkpoint_dir=DIRECTORY) as monitored:
    assert monitored.run(step) == 60
""")


def test_a_restart_can_change_the_address(host):
    host.configure(conf="[ps]\nlisten = ::\n")
    host.systemctl("restart", PS)
    assert host.status(2222)["listening"] == ["[::]:2222"]
    assert host.show(PS, "NFileDescriptorStore") == "1"


def test_the_target_stops_and_starts_all(host):
    host.systemctl("stop", "flowd.target")
    wait_until(lambda: [host.show(unit, "SubState") for unit in UNITS] == ["dead"] * 3)
    assert [host.show(unit, "ExecMainStatus") for unit in UNITS] == ["0"] * 3
    assert "refused" in host.run("flowctl", "--host=localhost:2222", "status", check=False).stderr
    # A script may use an instance as soon as systemctl returns.
    host.run("sh", "-ec", f"systemctl start {PS}; flowctl status")
    host.systemctl("start", "flowd.target")
    assert [host.show(unit, "SubState") for unit in UNITS] == ["running"] * 3


def test_removal_stops_the_instances_and_keeps_the_data(host):
    enabled = ["find", "/etc/systemd/system", "-type", "l", "-name", "flowd*"]
    assert PS in host.run(*enabled).stdout
    host.run("dpkg", "--purge", "flowd")
    assert host.pids() == ["0"] * 3
    assert host.run(*enabled).stdout == ""
    host.run("test", "-f", "/var/lib/flowd/data/runs/first/checkpoint")
