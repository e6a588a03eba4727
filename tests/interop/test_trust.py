"""Where flowd listens, and whom it admits."""

import contextlib
import json
import os
import pathlib
import shutil
import signal
import subprocess
import sys
import tempfile

import pytest
from harness import BUILD, wait_until

NOBODY = 65534
PORT = 2222
CLIENT = """
import sys, tensorflow.compat.v1 as tf
tf.disable_eager_execution()
with tf.device("/job:ps"):
    total = tf.Variable(1.0)
print("ready", flush=True)
for _ in sys.stdin:
    try:
        with tf.Session(sys.argv[1]) as session:
            session.run(total.initializer)
            print(session.run(total.assign_add(41.0) * 1), flush=True)
    except tf.errors.OpError as error:
        print(type(error).__name__, " ".join(error.message.split()), flush=True)
"""


def sh(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


class Host:
    """A network namespace with its own /etc/hosts and /etc/group."""

    def __init__(self, stack, directory, name):
        self.stack, self.directory = stack, directory / name
        self.directory.mkdir()
        self.hosts, self.groups = self.directory / "hosts", self.directory / "group"
        self.hosts.write_text("127.0.0.1 localhost\n")
        self.groups.write_text("root:x:0:\n")
        (self.directory / "nsswitch.conf").write_text("hosts: files\npasswd: files\ngroup: files\n")
        mounts = " && ".join(f"mount --bind {file} /etc/{file}" for file in ("hosts", "group", "nsswitch.conf"))
        script = f"{mounts} && ip link set lo up && echo && exec cat"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        holder = subprocess.Popen(["unshare", "--net", "--mount", "sh", "-c", script], cwd=self.directory, **pipes)
        self.pid = stack.enter_context(holder).pid
        assert holder.stdout.readline()
        self.prefix = ["nsenter", f"--target={self.pid}", "--net", "--mount", f"--wdns={self.directory}"]

    def start(self, *command, **options):
        process = self.stack.enter_context(subprocess.Popen([*self.prefix, *command], text=True, **options))
        self.stack.callback(process.terminate)
        return process

    def launch(self, *flags):
        log = self.directory / "log"
        with log.open("w") as output:
            return self.start(BUILD / "flowd", "--state-dir=state", *flags, stderr=output), log

    def flowd(self, *flags):
        process, log = self.launch(*flags)
        wait_until(lambda: "Serving" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        return process

    def sockets(self):
        return sorted(line.split()[3] for line in sh(*self.prefix, "ss", "-ltnH").splitlines())

    def status(self, address, *as_user, program=BUILD / "flowctl"):
        command = [*self.prefix, *as_user, program, "--json", "--host", f"{address}:{PORT}", "status"]
        return subprocess.run(command, capture_output=True, text=True)


@pytest.fixture
def hosts(tmp_path):
    """Three hosts, 10.9.0.1 to 10.9.0.3, on a bridge that leads nowhere else."""
    if os.geteuid() != 0 or subprocess.run(["unshare", "--net", "--mount", "true"]).returncode != 0:
        pytest.skip("making network namespaces needs root")
    with contextlib.ExitStack() as stack:
        switch, *members = (Host(stack, tmp_path, name) for name in ("switch", "one", "two", "three"))
        sh(*switch.prefix, "ip", "link", "add", "hub", "up", "type", "bridge")
        for number, host in enumerate(members, 1):
            cable = f"port{number} up master hub type veth peer name eth0 netns {host.pid}"
            sh(*switch.prefix, "ip", "link", "add", *cable.split())
            sh(*host.prefix, "sh", "-c", f"ip address add 10.9.0.{number}/24 dev eth0 && ip link set eth0 up")
        yield members


def test_a_cluster_across_hosts_refuses_an_unlisted_client_until_it_is_allowed(hosts):
    ps, worker, outsider = hosts
    spec = f"--cluster_spec=ps|10.9.0.1:{PORT},worker|10.9.0.2:{PORT}"
    client = outsider.start(
        sys.executable, "-c", CLIENT, f"grpc://10.9.0.2:{PORT}", stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )

    def run_step():
        print(file=client.stdin, flush=True)
        return client.stdout.readline()

    ps.flowd(spec, "--job_name=ps")
    strict = worker.flowd(spec, "--job_name=worker")
    assert client.stdout.readline() == "ready\n"
    refusal = run_step()
    assert refusal.startswith("PermissionDeniedError") and "--allow=10.9.0.3" in refusal

    strict.terminate()
    strict.wait()
    worker.flowd(spec, "--job_name=worker", "--allow=10.8.0.0/16,10.9.0.2/31")
    assert run_step() == "42.0\n"
    assert "--allow=10.9.0.3" in outsider.status("10.9.0.1").stderr


def test_a_reload_changes_who_is_allowed(hosts):
    ps, first, second = hosts
    conf = ps.directory / "flowd.conf"
    conf.write_text("allow = 10.9.0.2")
    process = ps.flowd(f"--cluster_spec=ps|10.9.0.1:{PORT}", "--job_name=ps", "--config=flowd.conf")
    assert [host.status("10.9.0.1").returncode for host in (first, second)] == [0, 5]
    conf.write_text("allow = 10.9.0.3")
    process.send_signal(signal.SIGHUP)
    wait_until(lambda: "Reloaded" in (ps.directory / "log").read_text())
    assert [host.status("10.9.0.1").returncode for host in (first, second)] == [5, 0]


def test_names_are_resolved_again_when_a_host_moves(hosts):
    ps, old, new = hosts
    ps.hosts.write_text("10.9.0.2 pod\n")
    ps.flowd(f"--cluster_spec=ps|10.9.0.1:{PORT},worker|pod:{PORT}", "--job_name=ps")
    assert old.status("10.9.0.1").returncode == 0
    ps.hosts.write_text("10.9.0.3 pod\n")
    assert new.status("10.9.0.1").returncode == 0
    assert "does not admit 10.9.0.2" in old.status("10.9.0.1").stderr


@pytest.mark.parametrize(
    ("entry", "flags", "expected"),
    [
        ("localhost", [], ["127.0.0.1", "[::1]"]),
        ("127.0.0.5", [], ["127.0.0.5"]),
        ("[::1]", [], ["[::1]"]),
        ("10.9.0.1", [], ["10.9.0.1"]),
        ("outward", [], ["10.9.0.1"]),
        ("debian-style", [], ["*"]),
        ("behind-nat", [], ["*"]),
        ("localhost", ["--listen=::"], ["*"]),
        ("10.7.7.7", ["--listen=10.9.0.1"], ["10.9.0.1"]),
    ],
)
def test_the_listening_address(hosts, entry, flags, expected):
    host = hosts[0]
    host.hosts.write_text("10.9.0.1 outward\n127.0.1.1 debian-style\n10.7.7.7 behind-nat\n")
    host.flowd(f"--cluster_spec=ps|{entry}:{PORT}", "--job_name=ps", *flags)
    assert host.sockets() == [f"{address}:{PORT}" for address in expected]


def test_a_name_that_does_not_resolve_is_retried_and_not_widened(hosts):
    host = hosts[0]
    _, log = host.launch(f"--cluster_spec=ps|late:{PORT}", "--job_name=ps")
    wait_until(lambda: "Cannot resolve 'late'" in log.read_text())
    assert host.sockets() == []
    host.hosts.write_text("10.9.0.1 late\n")
    assert wait_until(host.sockets) == [f"10.9.0.1:{PORT}"]


@pytest.mark.parametrize("address", ["127.0.0.1", "[::1]", "10.9.0.1"])
def test_a_local_caller_is_judged_by_its_user_alone(hosts, address):
    host = hosts[0]
    host.flowd(f"--cluster_spec=ps|10.9.0.1:{PORT}", "--job_name=ps", "--listen=::", "--allow=0.0.0.0/0,::/0")
    as_nobody = "setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"
    with tempfile.TemporaryDirectory() as readable:
        pathlib.Path(readable).chmod(0o755)
        flowctl = shutil.copy(BUILD / "flowctl", readable)
        assert json.loads(host.status(address).stdout)
        refusal = host.status(address, *as_nobody, program=flowctl).stderr
        assert f"uid {NOBODY}" in refusal and "group 'flowd'" in refusal
        host.groups.write_text("flowd:x:999:nobody\n")
        assert host.status(address, *as_nobody, program=flowctl).returncode == 0


def test_ipv6_literals_and_trailing_dots_reach_peers(hosts):
    host = hosts[0]
    host.hosts.write_text("10.9.0.1 pod.example.\n")
    spec = f"--cluster_spec=a|[::1]:{PORT},b|pod.example.:{PORT}"
    (host.directory / "graph.pb").write_bytes(b"\x0a\x09\x0a\x01n\x12\x04NoOp")
    host.flowd(spec, "--job_name=a")
    host.flowd(spec, "--job_name=b", "--state-dir=other")
    for address in "[::1]", "10.9.0.1":
        create = "session", "create", "--graph=graph.pb"
        assert sh(*host.prefix, BUILD / "flowctl", "--timeout=20", "--host", f"{address}:{PORT}", *create)
