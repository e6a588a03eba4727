"""flowd.conf, reloading, the log, and limits: what a service needs, without systemd."""

import contextlib
import json
import os
import pathlib
import re
import resource
import signal
import socket
import subprocess
import time

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from harness import BUILD, Flowd, free_port, wait_until


class Instance(Flowd):
    """A flowd that has only its name and a flowd.conf."""

    def __init__(self, directory, name, *flags, launcher=(), **environment):
        self.log = directory / f"{name}.log"
        identity = [f"--instance={name}"] if name else []
        command = [*launcher, BUILD / "flowd", *identity, f"--config={directory}/flowd.conf", *flags]
        environment = {**os.environ, "XDG_STATE_HOME": str(directory), **environment}
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, stderr=log, env=environment)
        self.killed, self.sessions = False, []
        self.address = wait_until(self._listening)[1]
        self.target = f"grpc://{self.address}"

    def reload(self):
        """Returns what that logged."""
        start = len(self.log.read_text())
        self.process.send_signal(signal.SIGHUP)
        wait_until(lambda: re.search("(Reloaded|Cannot reload).*\n", self.log.read_text()[start:]))
        return self.log.read_text()[start:]


def configure(directory, conf="", **jobs):
    (directory / "cluster.json").write_text(json.dumps({"cluster": jobs or {"my-job": ["localhost:0"] * 3}}))
    (directory / "flowd.conf").write_bytes(f"cluster-file = cluster.json\n{conf}".encode())


def check(directory, *flags):
    command = [BUILD / "flowd", "--check-config", f"--config={directory}/flowd.conf", *flags]
    return subprocess.run(command, capture_output=True, text=True)


def test_sections_override_from_general_to_particular(tmp_path):
    configure(tmp_path, "threads = 3\nmemory-limit = 1G\n[my-job-2]\nthreads = 7\n[my-job]\nthreads = 5\n")
    cases = [("my-job-1", [], 5), ("my-job-2", [], 7), ("my-job-2", ["--threads=9"], 9)]
    for name, flags, threads in cases:
        with Instance(tmp_path, name, *flags) as server:
            status = server.json("status")
        assert status["task"] == f"/job:my-job/replica:0/task:{name[-1]}"
        assert (status["threads"], status["memory_limit_bytes"]) == (threads, 1 << 30)


def test_sections_apply_to_the_task_that_tf_config_names(tmp_path):
    (tmp_path / "flowd.conf").write_text("[w-0]\nthreads = 3\n[w-1]\nthreads = 5\n")
    config = {"cluster": {"w": ["localhost:0"] * 2}, "task": {"type": "w", "index": 1}}
    with Instance(tmp_path, None, TF_CONFIG=json.dumps(config)) as server:
        assert server.json("status")["threads"] == 5


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff# A comment\r\n\r\n[ my-job ] ; here too\r\n\tThreads=5 # and here\r\nmemory_limit =\u00a01.5 GiB",
        "--threads='5'\rmemory-limit = \"1536m\"  # Quoted.\rsoft-placement\risolate-sessions = Off\r",
        "listen = 127.0.0.2, 127.0.0.3\nlisten =\nthreads = 2\nthreads = 5\nmemory-limit = 1610612736\n",
    ],
)
def test_flowd_conf_as_people_write_it(tmp_path, text):
    configure(tmp_path)
    (tmp_path / "flowd.conf").write_bytes(text.encode())
    with Instance(tmp_path, "my-job-0", f"--cluster-file={tmp_path}/cluster.json") as server:
        status = server.json("status")
    assert (status["threads"], status["memory_limit_bytes"]) == (5, 3 << 29)
    assert status["listening"][0].startswith("127.0.0.1:")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("treads = 2", "Unknown setting 'treads'"),
        ("threads: 2", "Unknown setting 'threads: 2'"),
        ("threads", "threads needs a value"),
        ("threads = 0", "threads is '0', but must be a whole number from 1"),
        ("soft-placement = maybe", "soft-placement is 'maybe', but must be yes or no"),
        ("allow = a, 10.0.0.0/33", "allow: '10.0.0.0/33' is not"),
        ("log-level = loud", "log-level: 'loud' is not one of"),
        ("job_name = ps", "--job_name works only on the command line"),
        ("data-dir = 'open", "Quotes must enclose the whole value"),
        ("[my-job", "A section starts with"),
        ("\x1b[2J = 1", r"Unknown setting '\x1b[2j'"),
    ],
)
def test_a_bad_line_is_named_even_in_another_section(tmp_path, line, expected):
    configure(tmp_path, f"[my-job-2]\n{line}\n")
    for flags in [], ["--instance=my-job-0"]:
        done = check(tmp_path, *flags)
        assert done.returncode == os.EX_CONFIG and f"flowd.conf:3: {expected}" in done.stderr, done.stderr


def test_check_config_starts_nothing(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        conf = "state-dir = state\n[wroker]\nthreads = 2\n"
        configure(tmp_path, conf, ps=[f"127.0.0.1:{taken.getsockname()[1]}"])
        done = check(tmp_path, "--instance=ps-0")
    assert done.returncode == 0 and "flowd.conf:4 has no effect: [wroker]" in done.stderr
    assert not (tmp_path / "state").exists()
    assert "no task with index 1" in check(tmp_path, "--instance=ps-1").stderr
    for name in "ps", "ps-", "-0", "ps-00", "ps-x", "ps-99999999999":
        assert f"'{name}' is not JOB-INDEX" in check(tmp_path, f"--instance={name}").stderr
    (tmp_path / "flowd.conf").write_text("threads = 2", "utf-16")
    assert "save it as UTF-8" in check(tmp_path).stderr


def test_new_sessions_get_the_reloaded_cluster(tmp_path):
    ps, first, second = (f"127.0.0.1:{free_port()}" for _ in range(3))
    with tf.device("/job:ps"):
        total = tf.Variable(0)
    with tf.device("/job:worker/task:0"):
        step = total.assign_add(tf.placeholder_with_default(1, []) * 1)
    configure(tmp_path, ps=[ps], worker=[first])
    with Instance(tmp_path, "ps-0") as master, Instance(tmp_path, "worker-0"):
        old = master.session()
        old.run(total.initializer)
        configure(tmp_path, ps=[ps], worker=[None, second])
        assert "Reloaded" in master.reload()
        with Instance(tmp_path, "worker-1"), master.session(tf.Graph()) as new:
            assert [re.sub(r"/replica.*task|/device.*", "", device.name) for device in new.list_devices()] == [
                "/job:ps:0",
                "/job:worker:1",
            ]
            assert old.run(step) == 1
        old.close()


def test_a_reload_applies_all_or_nothing(tmp_path):
    configure(tmp_path, "threads = 2", a=["localhost:0"])
    with Instance(tmp_path, "a-0") as server:
        configure(tmp_path, "log-level = debug\nallow = /", a=["localhost:0", "localhost:1"])
        assert re.search("old settings stay in force: .*flowd.conf:3: allow", server.reload())
        configure(tmp_path, "log-level = debug", b=["localhost:0", "localhost:1"])
        assert "The job 'a' is not in the cluster" in server.reload()
        assert len(server.json("status")["cluster"]) == 1 and "debug:" not in server.log.read_text()

        configure(tmp_path, "log-level = debug\nthreads = 3", a=["localhost:2", "localhost:1"])
        logged = server.reload()
        assert "only at a restart: threads\n" in logged and "moves from localhost:0 to localhost:2 only" in logged
        status = server.json("status")
        assert (len(status["cluster"]), status["threads"]) == (2, 2) and "debug: Admitted" in server.log.read_text()


def test_failed_steps_are_logged_within_bounds(server):
    queue = tf.FIFOQueue(1, tf.int32)
    exhausted, broken = queue.dequeue(), tf.check_numerics(tf.placeholder_with_default(0.0, []) / 0, "bad\nline")
    session = server.session()
    session.run(queue.close())
    with pytest.raises(tf.errors.OutOfRangeError):
        session.run(exhausted)
    for _ in range(50):
        with pytest.raises(tf.errors.InvalidArgumentError):
            session.run(broken)
    failures = server.log.read_text().splitlines()[1:]
    assert len(failures) == 10
    assert all(re.match(r"flowd: warning: .* failed: INVALID_ARGUMENT: .*bad\\nline", line) for line in failures)


def test_the_service_manager_is_told_of_each_state(tmp_path):
    configure(tmp_path)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(tmp_path / "notify"))
        manager.settimeout(20)

        def expect(pattern):
            deadline = time.monotonic() + 20
            while not re.search(pattern, manager.recv(4096).decode()):
                assert time.monotonic() < deadline, pattern

        with Instance(tmp_path, "my-job-0", NOTIFY_SOCKET=manager.getsockname(), WATCHDOG_USEC="1000000") as server:
            expect("READY=1")
            expect("WATCHDOG=1")
            configure(tmp_path, "nonsense")
            server.reload()
            expect("STATUS=Serving .*; the last reload failed")
        expect("STOPPING=1")


@pytest.mark.parametrize("abstract", [False, True])
def test_the_watchdog_is_fed_when_descriptors_have_run_out(tmp_path, abstract):
    configure(tmp_path)
    path = f"{'@' * abstract}{tmp_path}/notify"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(re.sub("^@", "\0", path))
        manager.settimeout(10)

        def await_pings(count):
            while count > 0:
                count -= manager.recv(4096) == b"WATCHDOG=1"

        with Instance(tmp_path, "my-job-0", NOTIFY_SOCKET=path, WATCHDOG_USEC="400000") as server:
            await_pings(1)
            usual = resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE)
            resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (3, usual[1]))
            await_pings(10)
            resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, usual)


def test_threads_follow_the_affinity_mask(tmp_path):
    configure(tmp_path)
    with Instance(tmp_path, "my-job-0", launcher=["taskset", "-c", str(min(os.sched_getaffinity(0)))]) as server:
        assert server.json("status")["threads"] == 1


def own_cgroups():
    lines = pathlib.Path("/proc/self/cgroup").read_text().splitlines()
    return {name: path for _, names, path in (line.split(":", 2) for line in lines) for name in names.split(",")}


def assert_limited(tmp_path, launcher):
    configure(tmp_path)
    with Instance(tmp_path, "my-job-0", launcher=launcher) as server:
        status = server.json("status")
    assert (status["threads"], status["memory_limit_bytes"]) == (1, (1 << 30) // 100 * 90)


def test_limits_follow_an_ancestor_in_cgroup_v1(tmp_path):
    limits = {"cpu": ("cpu.cfs_quota_us", 150000), "memory": ("memory.limit_in_bytes", 1 << 30)}
    with contextlib.ExitStack() as stack:
        script = ""
        for controller, (file, value) in limits.items():
            try:
                parent = pathlib.Path(f"/sys/fs/cgroup/{controller}{own_cgroups()[controller]}/flowd-{os.getpid()}")
                for group in parent, parent / "leaf":
                    group.mkdir()
                    stack.callback(group.rmdir)
            except (KeyError, OSError) as error:
                pytest.skip(f"cannot make a version 1 cgroup: {error!r}")
            (parent / file).write_text(str(value))
            script += f"echo $$ >{parent}/leaf/cgroup.procs; "
        assert_limited(tmp_path, ["sh", "-ec", script + 'exec "$@"', "sh"])


def test_limits_follow_the_files_of_cgroup_v2(tmp_path):
    """The files are stand-ins, since a host has each controller in only one version."""
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode != 0:
        pytest.skip("making a mount namespace needs root")
    files = {"a/cpu.max": "75000 50000", "a/b/cpu.max": "max 100000", "memory.max": 1 << 30, "a/b/memory.max": "max"}
    (tmp_path / "tree/a/b").mkdir(parents=True)
    for name, text in files.items():
        (tmp_path / "tree" / name).write_text(f"{text}\n")
    (tmp_path / "cgroup").write_text("0::/a/b\n")
    script = f'mount --bind {tmp_path}/tree /sys/fs/cgroup; mount --bind {tmp_path}/cgroup /proc/$$/cgroup; exec "$@"'
    assert_limited(tmp_path, ["unshare", "--mount", "sh", "-ec", script, "sh"])


@pytest.mark.parametrize(
    "variable", ["OMP_THREAD_LIMIT=2", "OMP_DYNAMIC=true", "OMP_MAX_ACTIVE_LEVELS=0", "OMP_PROC_BIND=true"]
)
def test_openmp_settings_meant_for_other_programs_do_no_harm(tmp_path, variable):
    sizes, gradient = [3, 3, 4, 16], tf.ones([64, 30, 30, 16])
    images = tf.placeholder(tf.float32, [64, 32, 32, 4])
    result = tf.nn.conv2d_backprop_filter(images, sizes, gradient, [1] * 4, "VALID")
    with Flowd(tmp_path, "--threads=4", wrapper=["env", variable]) as server:
        assert os.sched_getaffinity(server.process.pid) == os.sched_getaffinity(0)
        patience = tf.RunOptions(timeout_in_ms=20000)
        assert (server.session().run(result, {images: np.ones(images.shape)}, patience) == 64 * 30 * 30).all()
