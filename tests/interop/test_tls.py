"""Mutual TLS, for flowctl and between tasks."""

import concurrent.futures
import shutil
import signal
import socket
import subprocess
import time

import grpc
import pytest
import tensorflow.compat.v1 as tf
from clusters import Cluster
from harness import BUILD, Flowd, free_port, wait_until

OFFSET = 1000  # The default.
UNREACHABLE = 3


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    """NAME.pem and NAME.key for two authorities, and for the certificates that they issue."""
    directory = tmp_path_factory.mktemp("pki")

    def make(name, issuer=None, *extensions):
        command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc"]
        command += ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem"]
        if issuer:
            command += ["-CA", f"{issuer}.pem", "-CAkey", f"{issuer}.key", "-addext", "basicConstraints=CA:FALSE"]
        command += [word for extension in extensions for word in ("-addext", extension)]
        subprocess.run(command, cwd=directory, check=True, capture_output=True)

    here = "subjectAltName=IP:127.0.0.1"
    for authority in "old", "new":
        make(f"{authority}-ca")
        make(f"{authority}-task", f"{authority}-ca", here)
        make(f"{authority}-operator", f"{authority}-ca", "extendedKeyUsage=clientAuth")
    make("old-elsewhere", "old-ca", "subjectAltName=IP:127.0.0.9")
    for command in (
        "req -new -key old-task.key -subj /CN=expired -out expired.csr",
        "x509 -req -in expired.csr -CA old-ca.pem -CAkey old-ca.key -days -1 -out expired.pem",
        "pkey -in old-task.key -aes128 -passout pass:secret -out locked.key",
    ):
        subprocess.run(["openssl", *command.split()], cwd=directory, check=True, capture_output=True)
    (directory / "both-ca.pem").write_text("".join((directory / f"{a}-ca.pem").read_text() for a in ("old", "new")))
    return directory


def flags(pki, name, trusts=None):
    authority = trusts or name.split("-")[0]
    return [f"--tls-ca={pki}/{authority}-ca.pem", f"--tls-cert={pki}/{name}.pem", f"--tls-key={pki}/{name}.key"]


def tls_address(server):
    return f"127.0.0.1:{server.port + OFFSET}"


def flowctl(server, *arguments):
    command = [BUILD / "flowctl", "--host", tls_address(server), *arguments, "session", "list"]
    return subprocess.run(command, capture_output=True, text=True)


def install(pki, directory, name, trusts=None):
    """Copies an identity to the files that the returned flags name."""
    targets = {"ca": "ca.pem", "cert": "cert.pem", "key": "key.pem"}
    for flag, target in zip(flags(pki, name, trusts), targets.values(), strict=True):
        shutil.copy(flag.split("=")[1], directory / target)
    return [f"--tls-{option}={directory}/{target}" for option, target in targets.items()]


def reload(server, outcome="Reloaded"):
    before = server.log.read_text().count(outcome)
    server.process.send_signal(signal.SIGHUP)
    wait_until(lambda: server.log.read_text().count(outcome) > before)


def start(cluster, job, *own_flags):
    port = int(cluster.addresses[job][0].split(":")[1])
    return cluster.enter_context(Flowd(cluster.directory, *own_flags, cluster=cluster.spec, job=job, port=port))


def connections_to(port):
    return subprocess.check_output(["ss", "-Htn", "state", "established", f"dport = :{port}"]).count(b"\n")


def counter():
    """A step that moves tensors both ways between a worker and a ps."""
    with tf.device("/job:ps"):
        total = tf.Variable(0.0)
    with tf.device("/job:worker"):
        return total.initializer, total.assign_add(tf.placeholder_with_default(1.0, []) * 1)


def test_only_a_certificate_from_the_authority_admits(pki, tmp_path):
    with Flowd(tmp_path, *flags(pki, "old-task")) as server:
        assert flowctl(server, *flags(pki, "old-operator")).returncode == 0
        assert flowctl(server).returncode == UNREACHABLE
        assert flowctl(server, *flags(pki, "new-operator", trusts="both")).returncode == UNREACHABLE
        assert flowctl(server, *flags(pki, "new-operator")).returncode == UNREACHABLE  # It does not trust the task.

        def call(*identity):
            credentials = grpc.ssl_channel_credentials(*((pki / file).read_bytes() for file in identity))
            with grpc.secure_channel(tls_address(server), credentials, [("grpc.enable_http_proxy", 0)]) as channel:
                channel.unary_unary("/tensorflow.MasterService/CreateSession")(b"\n\0", timeout=30)

        with pytest.raises(grpc.RpcError, match="UNAVAILABLE"):
            call("old-ca.pem")
        call("old-ca.pem", "old-operator.key", "old-operator.pem")
        (session,) = server.json("session", "list")["sessions"]
        assert session["client"].startswith("127.0.0.1:") and session["client"].endswith("(certificate old-operator)")

        with socket.socket() as rival, pytest.raises(OSError, match="in use"):
            rival.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
            rival.bind(("127.0.0.1", server.port + OFFSET))
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.2", server.port + OFFSET))


def test_tasks_talk_over_tls_and_renew_without_losing_a_step(pki, tmp_path):
    initialize, increment = counter()
    with tf.device("/job:ps"):
        queue = tf.FIFOQueue(1, tf.int32)
        dequeue, enqueue = queue.dequeue(), queue.enqueue(7)
    own_flags = install(pki, tmp_path, "old-task")
    with (
        concurrent.futures.ThreadPoolExecutor() as pool,
        Cluster(tmp_path, *own_flags, ps=["flowd"], worker=["flowd"]) as cluster,
    ):
        (ps,), (worker,) = cluster.ps, cluster.worker
        session = worker.session()
        session.run(initialize)
        assert session.run(increment) == 1
        assert connections_to(ps.port + OFFSET) > 0 and connections_to(ps.port) == 0
        blocked = pool.submit(session.run, dequeue)

        steps = 1
        for name, trusts in ("old-task", "both"), ("new-task", "both"), ("new-task", "new"):
            install(pki, tmp_path, name, trusts)
            for task in ps, worker:
                reload(task)
                assert session.run(increment) == (steps := steps + 1)
        until = time.monotonic() + 1.3  # The old channels are closed after a second.
        while time.monotonic() < until:
            assert session.run(increment) == (steps := steps + 1)
        session.run(enqueue)
        assert blocked.result() == 7
        assert flowctl(ps, *flags(pki, "new-operator")).returncode == 0
        assert flowctl(ps, *flags(pki, "old-operator", trusts="both")).returncode == UNREACHABLE

        shutil.copy(pki / "old-task.key", tmp_path / "key.pem")
        reload(ps, f"old settings stay in force: --tls-key: {tmp_path}/key.pem is not the key")
        assert flowctl(ps, *flags(pki, "new-operator")).returncode == 0
        assert session.run(increment) == steps + 1


@pytest.mark.parametrize(
    ("identity", "cause"),
    [(None, "Connection refused"), ("new-task", "handshake failed"), ("old-elsewhere", "not in peer certificate")],
)
def test_a_peer_that_cannot_prove_itself_gets_no_call(pki, tmp_path, identity, cause):
    with Cluster(tmp_path, ps=[None], worker=[None]) as cluster:
        ps = start(cluster, "ps", *(flags(pki, identity, trusts="both") if identity else []))
        worker = start(cluster, "worker", *flags(pki, "old-task"), "--peer-timeout=1")
        with grpc.insecure_channel(worker.address, [("grpc.enable_http_proxy", 0)]) as channel:
            creating = channel.unary_unary("/tensorflow.MasterService/CreateSession").future(b"\n\0")
            wait_until(lambda: f"no TLS connection to {tls_address(ps)}" in worker.log.read_text())
            assert cause in worker.log.read_text() and not creating.done()
            assert connections_to(ps.port) == 0


@pytest.mark.parametrize("exception", ["ps", "ps-0", "ADDRESS", "*"])
def test_a_stock_peer_is_named_as_an_exception(pki, tmp_path, exception):
    initialize, increment = counter()
    with Cluster(tmp_path, ps=["stock"], worker=[None]) as cluster:
        exception = exception.replace("ADDRESS", cluster.addresses["ps"][0])
        session = start(cluster, "worker", *flags(pki, "old-task"), f"--plaintext-peers={exception}").session()
        session.run(initialize)
        assert session.run(increment) == 1


def test_a_reload_cannot_turn_tls_on(pki, tmp_path):
    (tmp_path / "flowd.conf").write_text("")
    with Flowd(tmp_path, f"--config={tmp_path}/flowd.conf") as server:
        (tmp_path / "flowd.conf").write_text("\n".join(flag[2:] for flag in flags(pki, "old-task")))
        reload(server, "old settings stay in force: Turning TLS on or off")


def test_bad_settings_stop_the_start_and_name_the_file(pki, tmp_path):
    port = free_port()

    def refusal(*more):
        command = [BUILD / "flowd", f"--cluster_spec=a|127.0.0.1:{port};127.0.0.1:{port + 1}", "--job_name=a", *more]
        done = subprocess.run([*command, f"--state-dir={tmp_path}/state"], capture_output=True, text=True, timeout=30)
        assert done.returncode != 0
        return done.stderr

    good = flags(pki, "old-task")
    (tmp_path / "cut.pem").write_text((pki / "both-ca.pem").read_text()[:-100])
    for option, file, cause in [
        ("ca", pki / "absent.pem", "No such file"),
        ("ca", pki, "not a regular file"),
        ("ca", pki / "old-ca.key", "no certificate"),
        ("ca", tmp_path / "cut.pem", "damaged"),
        ("ca", pki / "new-ca.pem", "issuer"),
        ("cert", pki / "expired.pem", "expired"),
        ("key", pki / "old-task.pem", "no private key"),
        ("key", pki / "locked.key", "passphrase"),
        ("key", pki / "new-task.key", "is not the key"),
    ]:
        message = refusal(*good, f"--tls-{option}={file}")
        assert str(file) in message and cause in message
    assert "not valid for a TLS server" in refusal(*flags(pki, "old-operator"))
    assert "--tls-ca is missing" in refusal(*good[1:])
    assert "'b'" in refusal(*good, "--plaintext-peers=b")
    assert "another task's address" in refusal(*good, "--tls-port-offset=1")
    assert "65535" in refusal(*good, "--tls-port-offset=65000")
    with socket.create_server(("127.0.0.1", port + OFFSET), reuse_port=True):
        assert f"{port + OFFSET}: Address already in use" in refusal(*good)
