"""Every way into a task applies the rules of admission. test_trust.py and test_tls.py have the rules themselves."""

import contextlib
import os
import re
import resource
import signal
import socket
import subprocess
import sys
from xml.etree import ElementTree

import grpc
import pytest
import wire
from buses import OPEN_POLICY, SOURCE, Bus
from harness import BUILD, Flowd, wait_until
from test_bus import OBJECT
from test_tls import OFFSET, flags, pki, tls_address  # noqa: F401
from test_trust import NOBODY, PORT, hosts, sh  # noqa: F401

METRICS_PORT = 9100
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="calling as another user needs root")


@pytest.fixture(scope="module", autouse=True)
def more_certificates(pki):  # noqa: F811
    for name, issuer, extension in [
        ("everywhere", "ca", "subjectAltName=IP:10.9.0.1,IP:fd00:9::1"),
        ("server", "ca", "extendedKeyUsage=serverAuth"),
        ("forged", "task", "extendedKeyUsage=clientAuth"),
    ]:
        request = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN={name}"
        files = f"-keyout old-{name}.key -out old-{name}.pem -CA old-{issuer}.pem -CAkey old-{issuer}.key"
        sh("openssl", *f"{request} {files} -addext basicConstraints=CA:FALSE -addext {extension}".split(), cwd=pki)
    (pki / "old-forged-chain.pem").write_text((pki / "old-forged.pem").read_text() + (pki / "old-task.pem").read_text())


def every_method():
    return sorted(set(re.findall(rb"(/(?:tensorflow|flowd|xla|grpc)\.[\w.]+/\w+)\0", (BUILD / "flowd").read_bytes())))


@as_root
def test_every_method_of_the_plaintext_port_refuses_a_stranger(server):
    refused = server.codes_for_user(NOBODY, every_method())
    assert len(refused) > 100 and "/flowd.Worker/Link" in refused
    assert {path: code for path, code in refused.items() if code != "PERMISSION_DENIED"} == {
        "/grpc.health.v1.Health/Check": "OK"
    }
    assert server.codes_for_user(0, ["/flowd.Control/ListOps"]) == {"/flowd.Control/ListOps": "OK"}


def blank_arguments(method):
    types = [arg.get("type") for arg in method.iter("arg") if arg.get("direction") == "in"]
    return ["".join(types), *({"s": "", "b": "false"}.get(each, "0") for each in types)]


@as_root
def test_every_typed_bus_method_refuses_a_stranger_whatever_the_policy(tmp_path):
    interface = ElementTree.parse(SOURCE / "proto/org.flowd.Task1.xml").find("*[@name='org.flowd.Task1']")
    with Bus().start(OPEN_POLICY) as bus, Flowd(tmp_path, "--bus"):
        answered = set()
        for method in interface.iter("method"):
            name = method.get("name")
            done = bus.busctl("call", *OBJECT, name, *blank_arguments(method), user=NOBODY, group=NOBODY, cwd="/")
            if done.returncode == 0:
                answered.add(name)
            else:
                assert "does not admit" in done.stderr, name
        assert answered == {"GetStatus", "ListTasks"}


SCRAPE = """
import http.client, sys
connection = http.client.HTTPConnection(sys.argv[1], timeout=30)
connection.request("GET", "/metrics")
print(connection.getresponse().status)
"""
V4, MAPPED, V6 = "10.9.0.1", "[::ffff:10.9.0.1]", "[fd00:9::1]"


def test_each_listener_judges_both_families(hosts, pki):  # noqa: F811
    task, caller, _ = hosts
    for number, host in enumerate(hosts, 1):
        sh(*host.prefix, "ip", "address", "add", f"fd00:9::{number}/64", "dev", "eth0", "nodad")
    task.hosts.write_text("fd00:9::2 six\n")
    conf = task.directory / "flowd.conf"
    conf.touch()
    settings = "--listen=::", f"--metrics=[::]:{METRICS_PORT}", "--config=flowd.conf", *flags(pki, "old-everywhere")
    process = task.flowd(f"--cluster_spec=ps|{V4}:{PORT}", "--job_name=ps", *settings)

    def admits(address):
        plaintext = caller.status(address)
        metrics = sh(*caller.prefix, sys.executable, "-IS", "-c", SCRAPE, f"{address}:{METRICS_PORT}")
        assert (plaintext.returncode, metrics) in [(0, "200\n"), (5, "403\n")], plaintext.stderr
        return plaintext.returncode == 0

    def admits_over_tls(address, name):
        identity = flags(pki, name, trusts="both")
        command = [*caller.prefix, BUILD / "flowctl", "--host", f"{address}:{PORT + OFFSET}", *identity, "ops"]
        return subprocess.run(command, capture_output=True).returncode == 0

    def allow(allowed):
        reloads = (task.directory / "log").read_text().count("Reloaded")
        conf.write_text(f"allow = {allowed}")
        process.send_signal(signal.SIGHUP)
        wait_until(lambda: (task.directory / "log").read_text().count("Reloaded") > reloads)

    assert all(admits_over_tls(address, "old-operator") for address in (V4, V6))
    for allowed, expected in [
        ("10.9.0.3, fd00:9::3, fd00:8::/32, ::10.9.0.2", []),
        ("0.0.0.0/0", [V4, MAPPED]),
        ("::ffff:10.9.0.2", [V4, MAPPED]),
        ("::/0", [V6]),
        ("fd00:9::2/127", [V6]),
        ("six, 10.9.0.2", [V4, MAPPED, V6]),
    ]:
        allow(allowed)
        assert [address for address in (V4, MAPPED, V6) if admits(address)] == expected, allowed
    allow("0.0.0.0/0, ::/0")
    assert not any(admits_over_tls(address, "new-operator") for address in (V4, V6))


def test_hosts_stay_admitted_while_the_name_server_is_away(hosts):  # noqa: F811
    task, member, stranger = hosts
    task.hosts.write_text("10.9.0.2 pod\n")
    (task.directory / "nsswitch.conf").write_text("hosts: files dns\npasswd: files\ngroup: files\n")
    (task.directory / "resolv.conf").write_text("nameserver 127.0.0.1\n")  # Nothing listens in this namespace.
    sh(*task.prefix, "mount", "--bind", "resolv.conf", "/etc/resolv.conf")
    task.flowd(f"--cluster_spec=ps|{V4}:{PORT}", "--job_name=ps", "--allow=pod")
    assert member.status(V4).returncode == 0
    task.hosts.write_text("")
    assert [host.status(V4).returncode for host in (stranger, member)] == [5, 0]


def test_a_crowd_of_strangers_shares_one_look_up(hosts):  # noqa: F811
    task, member, stranger = hosts
    task.flowd(f"--cluster_spec=ps|{V4}:{PORT}", "--job_name=ps", "--allow=10.9.0.2,unknown")
    # At one look-up a second for each of the judges, these would keep the member waiting for a minute.
    knock = f"import socket\nfor _ in range(500): socket.create_connection(('{V4}', {PORT})).close()"
    sh(*stranger.prefix, sys.executable, "-IS", "-c", knock)
    assert member.status(V4).returncode == 0


def call_over_tls(server, *files):
    credentials = grpc.ssl_channel_credentials(*(file.read_bytes() for file in files))
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    with grpc.secure_channel(tls_address(server), credentials, options) as channel:
        return channel.unary_unary("/grpc.health.v1.Health/Check").future(b"", timeout=30).code().name


def test_the_tls_port_refuses_each_kind_of_wrong_certificate(pki, tmp_path):  # noqa: F811
    wrong = {
        "expired": ("old-task.key", "expired.pem"),
        "another authority's": ("new-task.key", "new-task.pem"),
        "self-signed": ("new-ca.key", "new-ca.pem"),
        "only for servers": ("old-server.key", "old-server.pem"),
        "issued by a task": ("old-forged.key", "old-forged-chain.pem"),
    }
    with Flowd(tmp_path, *flags(pki, "old-task")) as server:
        for kind, identity in wrong.items():
            assert call_over_tls(server, *(pki / file for file in ("old-ca.pem", *identity))) == "UNAVAILABLE", kind
        assert call_over_tls(server, pki / "old-ca.pem", pki / "old-task.key", pki / "old-task.pem") == "OK"


def test_running_out_of_descriptors_closes_no_port_and_denies_nobody(pki, tmp_path):  # noqa: F811
    identity = pki / "old-ca.pem", pki / "old-task.key", pki / "old-task.pem"
    with Flowd(tmp_path, *flags(pki, "old-task")) as server:
        pid = server.process.pid
        usual = resource.prlimit(pid, resource.RLIMIT_NOFILE)

        def leave_free(count):
            taken = set(map(int, os.listdir(f"/proc/{pid}/fd")))
            free = [fd for fd in range(max(taken) + 3) if fd not in taken]
            resource.prlimit(pid, resource.RLIMIT_NOFILE, (free[count], usual[1]))

        leave_free(1)  # Enough to accept a caller, but not to ask who it is.
        with wire.master(server.address) as master:
            assert master.error("ListDevices")[0] in ("UNAVAILABLE", "OK")
        with wire.master(server.address) as master:
            resource.prlimit(pid, resource.RLIMIT_NOFILE, usual)
            master.method("ListDevices")(b"", timeout=30, wait_for_ready=True)
            resource.prlimit(pid, resource.RLIMIT_NOFILE, (0, usual[1]))
            with contextlib.closing(socket.create_connection(("127.0.0.1", server.port + OFFSET))):
                master("ListDevices")  # By now gRPC has tried to accept.
            resource.prlimit(pid, resource.RLIMIT_NOFILE, usual)
        assert call_over_tls(server, *identity) == "OK"


HEADERS, SETTINGS, CONTINUATION, WHOLE_CALL = 1, 4, 9, 5


def frame(kind, bits, stream, payload):
    return len(payload).to_bytes(3) + bytes([kind, bits]) + stream.to_bytes(4) + payload


GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(SETTINGS, 0, 0, b"")


@as_root
def test_a_stranger_cannot_send_a_header_without_end(server):
    with socket.socket() as connection:
        os.fchown(connection.fileno(), NOBODY, NOBODY)  # The kernel reports a socket's owner.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 16)
        connection.connect(("127.0.0.1", server.port))
        connection.sendall(GREETING + frame(HEADERS, 0, 1, b"\0\1a\x7f\xff\xff\xff\x7f"))
        with pytest.raises(ConnectionError):
            connection.sendall(frame(CONTINUATION, 0, 1, bytes(16_000)) * 500)
    assert server.json("status")


def test_a_bad_header_reaches_the_log_as_text_and_seldom(server):
    name, value = b"grpc-timeout", b"\x1b[2J\nflowd: forged"
    header = b"\0" + bytes([len(name)]) + name + bytes([len(value)]) + value
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(GREETING)
        connection.sendall(b"".join(frame(HEADERS, WHOLE_CALL, 2 * index + 1, header) for index in range(100)))
        wait_until(lambda: "forged" in server.log.read_text())
    log = server.log.read_text()
    assert "\x1b" not in log and "\nflowd: forged" not in log and log.count("forged") < 30
