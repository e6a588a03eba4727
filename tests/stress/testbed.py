"""A cluster whose tasks each have a host of their own, and share a small disk."""

import contextlib
import itertools
import os
import subprocess

import wire
from harness import Flowd, wait_until

from bench.hosts import SUBNET, Hosts, ip

from .invariants import PATIENCE, expect

PEER_TIMEOUT = 1
# Otherwise a client never learns that the host which it waits for has lost its connections.
PINGS = {"grpc.keepalive_time_ms": 1000, "grpc.http2.max_pings_without_data": 0, "grpc.http2.ping_timeout_ms": 10_000}


class Host:
    def __init__(self, hosts):
        address = hosts.add()
        self.ip = address.split(":")[0]
        self.cable = f"port{self.ip.split('.')[-1]}"
        self.enter = ["nsenter", f"--target={hosts.processes[address]}", "--net"]
        # So that the sockets of a dead process are soon forgotten, as they are in a power cut.
        self.run("sysctl", "-w", "net.ipv4.tcp_orphan_retries=1")

    def run(self, *command):
        return subprocess.run([*self.enter, *command], check=True, capture_output=True).stdout

    @contextlib.contextmanager
    def unplugged(self):
        """Packets are lost, and neither side is told."""
        ip(f"link set {self.cable} nomaster")
        yield
        ip(f"link set {self.cable} master hub")

    def forget_connections(self):
        wait_until(lambda: not self.run("ss", "-tnH", "exclude", "time-wait", "exclude", "fin-wait-2"), PATIENCE)


class Task:
    def __init__(self, testbed, job, index, port):
        self.testbed, self.job, self.index, self.port = testbed, job, index, port
        self.name, self.device = f"{job}-{index}", f"/job:{job}/replica:0/task:{index}"
        self.host = Host(testbed.hosts)
        self.address = f"{self.host.ip}:{port}"
        self.target = f"grpc://{self.address}"
        self.lives = itertools.count()
        self.server = None

    def start(self):
        logs = self.testbed.directory / f"{self.name}.{next(self.lives)}"
        logs.mkdir()
        disk = self.testbed.disk
        flags = [f"--data-dir={disk}/data", f"--state-dir={disk}/{self.name}", f"--peer-timeout={PEER_TIMEOUT}"]
        flags += [f"--allow={SUBNET}.0/24", "--shared-memory=no", f"--client-timeout={2 * PEER_TIMEOUT}"]
        place = {"cluster": self.testbed.spec, "job": self.job, "task": self.index, "port": self.port}
        self.server = Flowd(logs, *flags, **place, wrapper=self.host.enter)

    def kill(self):
        self.check_alive()
        server, self.server = self.server, None
        server.kill()

    def stop(self):
        server, self.server = self.server, None
        server.process.terminate()
        expect(server.process.wait(PATIENCE) == 0, "crash", f"{self.name} did not stop cleanly; see {server.log}")

    def check_alive(self):
        if self.server:
            status = self.server.process.poll()
            expect(status is None, "crash", f"{self.name} ended with status {status}; see {self.server.log}")

    def control(self):
        return wire.Service(self.address, "flowd.Control", *PINGS.items())


class Testbed(contextlib.ExitStack):
    """ps-0 leads the cluster, and worker-0 the collectives."""

    def __init__(self, directory):
        super().__init__()
        os.environ["TF_GRPC_DEFAULT_OPTIONS"] = ",".join(f"{name}={value}" for name, value in PINGS.items())
        self.directory, self.disk = directory, directory / "disk"
        self.disk.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=128m", "none", self.disk], check=True)
        self.callback(subprocess.run, ["umount", "--lazy", self.disk])
        (self.disk / "data").mkdir()

        self.hosts = self.enter_context(Hosts({}))
        self.client_host = Host(self.hosts)
        ports = itertools.count(2222)
        self.ps, self.workers = ([Task(self, job, i, next(ports)) for i in range(2)] for job in ("ps", "worker"))
        self.tasks = self.ps + self.workers
        self.spec = ",".join(f"{job[0].job}|{';'.join(t.address for t in job)}" for job in (self.ps, self.workers))
        for task in self.tasks:
            task.start()
