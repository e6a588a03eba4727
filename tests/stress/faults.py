"""What goes wrong. Each fault lasts for a `with` block, and gives the condition under which it has been felt."""

import contextlib
import errno
import itertools
import os
import resource
import subprocess

import tensorflow.compat.v1 as tf
from harness import BUILD, frozen

from bench.hosts import ip


def dependents_fail(campaign, task):
    """A job must hear of a lost task from its master, while the task is still lost."""
    affected = [each for each in campaign.activities if task in each.needs and each.master is not task]
    before = {each: each.failures for each in affected}
    return lambda: all(each.failures > failures or each.awaits_members() for each, failures in before.items())


@contextlib.contextmanager
def kill(campaign, task, _):
    felt = dependents_fail(campaign, task)
    task.kill()
    yield felt
    task.start()


@contextlib.contextmanager
def restart(campaign, task, _):
    felt = dependents_fail(campaign, task)
    task.stop()
    yield felt
    task.start()


@contextlib.contextmanager
def freeze(campaign, task, _):
    felt = dependents_fail(campaign, task)
    with frozen(task.server):
        yield felt


@contextlib.contextmanager
def unplug(campaign, task, _):
    felt = dependents_fail(campaign, task)
    with task.host.unplugged():
        yield felt


@contextlib.contextmanager
def power_cut(campaign, task, _):
    """Unlike after a kill, nobody closes the task's connections."""
    felt = dependents_fail(campaign, task)
    with task.host.unplugged():
        task.kill()
        yield felt
        task.host.forget_connections()
    task.start()


@contextlib.contextmanager
def partition(campaign, task, other):
    """Only these two cannot reach each other. Training needs every pair but that of the ps tasks."""
    training = campaign.training
    failures = training.failures
    ip(*(f"link set {each.host.cable} type bridge_slave isolated on" for each in (task, other)))
    yield lambda: training.failures > failures or task.job == other.job == "ps"
    ip(*(f"link set {each.host.cable} type bridge_slave isolated off" for each in (task, other)))


@contextlib.contextmanager
def full_disk(campaign, *_):
    leader = campaign.testbed.ps[0].server.log
    failures, complaints = campaign.training.failures, leader.read_text().count("Cannot write")
    path = campaign.testbed.disk / "ballast"

    def fill():
        """Again and again, since a finished checkpoint frees the one before."""
        disk = os.statvfs(path)
        try:
            os.posix_fallocate(ballast.fileno(), path.stat().st_size, disk.f_bavail * disk.f_frsize or 1)
        except OSError as error:
            assert error.errno == errno.ENOSPC
        return campaign.training.failures > failures and leader.read_text().count("Cannot write") > complaints

    with path.open("wb") as ballast:
        fill()
        yield fill
    path.unlink()


@contextlib.contextmanager
def no_descriptors(campaign, task, _):
    pid = task.server.process.pid
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)

    def exhaust():
        used = set(map(int, os.listdir(f"/proc/{pid}/fd")))
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (next(n for n in itertools.count() if n not in used), limits[1]))
        return task.server.ctl("status", "--timeout=0.3", check=False).returncode != 0

    exhaust()
    yield exhaust
    resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)


@contextlib.contextmanager
def waiting_client(campaign, master, holder):
    """A client on its own host waits for a queue on `holder`. Once it is gone, its step must end on every task."""
    with tf.Graph().as_default() as graph, tf.device(holder.device):
        tf.FIFOQueue(1, tf.int32, shared_name="never").dequeue(name="take")
    path = campaign.testbed.directory / "queue.pb"
    path.write_bytes(graph.as_graph_def().SerializeToString())

    def create():
        """It fails once on a connection between tasks that an earlier fault has broken."""
        return master.server.ctl("session", "create", f"--graph={path}", check=False).stdout.strip()

    handle = campaign.wait_for("a new session", create, "no recovery")
    command = [BUILD / "flowctl", f"--host={master.address}", "session", "run", handle, "--fetch=take"]

    def waits():
        steps = [step for task in (master, holder) for step in task.server.json("step", "list")["running"]]
        return any("take" in step["work"] + step["cause"] for step in steps)

    with subprocess.Popen([*campaign.testbed.client_host.enter, *command], stderr=subprocess.DEVNULL) as client:
        try:
            campaign.wait_for("the client's step to begin", lambda: waits() or client.poll() is not None)
            yield client
        finally:
            client.kill()
    campaign.wait_for("the step of a lost client to end", lambda: not waits())
    master.server.ctl("--yes", "session", "close", handle)


@contextlib.contextmanager
def client_killed(campaign, task, other):
    with waiting_client(campaign, task, other):
        yield lambda: True


@contextlib.contextmanager
def client_vanishes(campaign, task, other):
    with contextlib.ExitStack() as stack, waiting_client(campaign, task, other):
        stack.enter_context(campaign.testbed.client_host.unplugged())
        yield lambda: True


# These can strike two tasks at once.
OF_A_TASK = [kill, restart, freeze, unplug, power_cut, no_descriptors]
ALL = [*OF_A_TASK, partition, full_disk, client_killed, client_vanishes]
