"""Uses a ps and a worker for a long time, and compares what they hold afterwards with what they held after warm-up."""

import collections
import concurrent.futures
import contextlib
import dataclasses
import itertools
import os
import pathlib
import subprocess
import tempfile
import time

import grpc
import numpy as np
import tensorflow.compat.v1 as tf
import wire
from clusters import Cluster
from harness import BUILD, read_threads, wait_until
from test_eager_protocol import Context, doubling, fixed64, register
from wire import field

from .invariants import PATIENCE, expect

STEPS, TIME_OUTS, SESSIONS_AND_CONTEXTS = 10_000, 50, 10  # In a round, with one killed client.
# flowd gives back its cached buffers after 5 s without a call.
QUIET_SECONDS = 5.5
# What malloc's arenas and the threads' stacks vary by. A leak of 3 bytes in each of a million steps is more.
RESIDENT_SLACK_KIB = 2048
# These start a thread when all of theirs are busy, which may first happen at any time, and keep it. All but the first
# are gRPC's.
CORES = os.cpu_count()
POOLS = collections.Counter({"flowd-worker": CORES + 4, "default-executo": 2 * CORES, "grpc_global_tim": 3})


@dataclasses.dataclass
class Usage:
    resident_kib: int  # Without the pages of files, which the kernel may take back at any time.
    threads: int  # But for those in POOLS.
    pooled_threads: int
    descriptors: int

    @classmethod
    def of(cls, server):
        process = pathlib.Path(f"/proc/{server.process.pid}")
        status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
        resident = sum(int(status[name].split()[0]) for name in ("RssAnon", "RssShmem"))
        names = collections.Counter(map(str.strip, read_threads(server.process.pid, "comm")))
        return cls(resident, (names - POOLS).total(), (names & POOLS).total(), len(os.listdir(process / "fd")))

    def excess_over(self, warm):
        resident = warm.resident_kib + RESIDENT_SLACK_KIB
        allowed = dataclasses.replace(warm, resident_kib=resident, pooled_threads=POOLS.total())
        return [name for name, value in vars(self).items() if value > getattr(allowed, name)]


class Load:
    def __init__(self, cluster):
        self.cluster, self.worker, self.ps = cluster, cluster.worker[0], cluster.ps[0]
        self.servers = {"ps": self.ps, "worker": self.worker}
        self.done, self.context_ids = collections.Counter(), itertools.count(1)
        with tf.Graph().as_default() as self.graph, tf.device("/job:ps"):
            self.counter = tf.Variable(np.int64(0), use_resource=True, name="counter")
            self.weights = tf.Variable(tf.ones([20_000]), use_resource=True)
            tf.FIFOQueue(1, tf.int32, shared_name="never").dequeue(name="take")
            count = self.counter.assign_add(1, name="count")
            with tf.device("/job:worker"):
                gradient = tf.tanh(self.weights)
                tf.identity(count, name="count_from_afar")
            tf.group(count, self.weights.assign_sub(gradient * 0.01), name="train")
            self.initialize = tf.global_variables_initializer()
        self.graph_file = cluster.directory / "graph.pb"
        self.graph_file.write_bytes(self.graph.as_graph_def().SerializeToString())
        self.handles = {server: self.open_session(server) for server in self.servers.values()}
        self.ps.ctl("session", "run", self.handles[self.ps], f"--target={self.initialize.name}")

    def open_session(self, server):
        return server.ctl("session", "create", f"--graph={self.graph_file}").stdout.strip()

    def steps(self, count):
        """From several clients at once. A tenth cross both tasks, some of those with tensors of 80 KB."""

        def run(server, work, percent):
            server.ctl("session", "run", self.handles[server], work, f"--repeat={count * percent // 100}")

        shares = [(self.ps, "--target=count", 15)] * 6 + [(self.worker, "--fetch=count_from_afar", 3)] * 3
        shares.append((self.worker, "--target=train", 1))
        with concurrent.futures.ThreadPoolExecutor(len(shares)) as pool:
            for client in [pool.submit(run, *share) for share in shares]:
                client.result()
        self.done["steps"] += count

    def time_outs(self, count):
        """By gRPC's deadline or by the step's own, and waiting for a key."""
        with wire.master(self.worker.address) as master, wire.Service(self.worker.address, "flowd.Control") as control:
            take = field(1, self.handles[self.worker]) + field(3, "take:0")
            ways = [
                (master.method("RunStep"), take, 0.05),
                (master.method("RunStep"), take + field(5, tf.RunOptions(timeout_in_ms=20)), PATIENCE),
                (control.method("GetKey"), field(1, "never") + field(3, 1), 0.05),
            ]
            for service in master, control:
                grpc.channel_ready_future(service.channel).result(PATIENCE)
            calls = [
                method.future(request, seconds)
                for _, (method, request, seconds) in zip(range(count), itertools.cycle(ways))
            ]
            for call in calls:
                expect(call.code() == grpc.StatusCode.DEADLINE_EXCEEDED, "wrong value", f"a wait ended with {call}")
        self.done["timed-out calls"] += count

    def sessions(self, count):
        """Every other one has variables of its own."""
        for number in range(count):
            isolated = number % 2 == 1
            with tf.Session(self.worker.target, self.graph, tf.ConfigProto(isolate_session_state=isolated)) as session:
                if isolated:
                    session.run(self.initialize)
                counted, expected = session.run(self.counter), 0 if isolated else self.done["steps"]
                expect(counted == expected, "wrong value", f"the counter is at {counted}, not {expected}")
        self.done["sessions"] += count

    def contexts(self, count):
        """Every other one is closed. The rest are left to expire, with an op still waiting."""
        for number in range(count):
            with Context(self.ps.address, next(self.context_ids), "ps", self.cluster.addresses) as context:
                context.create(keep_alive=3 if number % 2 else 0).variable(1, np.ones(20_000, "f"))
                context.enqueue(register(doubling()))
                expect(context.evaluate("double", 4.0, is_function=True) == 8, "wrong value", "from a context")
                if number % 2:
                    context.blocked_dequeue()
                else:
                    context("CloseContext", fixed64(1, context.id))
        self.done["contexts"] += count

    def killed_client(self):
        """A session outlives its client, so it is closed as an operator would."""
        handle = self.open_session(self.worker)
        command = [BUILD / "flowctl", f"--host={self.worker.address}", "session", "run", handle, "--fetch=take"]

        def is_waiting():
            return self.worker.json("session", "show", handle)["session"]["running_steps"]

        with subprocess.Popen(command) as client:
            try:
                wait_until(is_waiting, PATIENCE)
            finally:
                client.kill()
        wait_until(lambda: not is_waiting(), PATIENCE)
        self.worker.ctl("--yes", "session", "close", handle)
        self.done["killed clients"] += 1

    def round(self):
        self.steps(STEPS)
        self.time_outs(TIME_OUTS)
        self.sessions(SESSIONS_AND_CONTEXTS)
        self.contexts(SESSIONS_AND_CONTEXTS)
        self.killed_client()

    def usage_at_rest(self):
        wait_until(lambda: not self.ps.json("context", "list")["contexts"], PATIENCE)
        time.sleep(QUIET_SECONDS)
        return self.usage()

    def usage(self):
        return {name: Usage.of(server) for name, server in self.servers.items()}


@contextlib.contextmanager
def loaded_cluster(*wrapper):
    with tempfile.TemporaryDirectory(prefix="flowd-soak-") as directory:
        with Cluster(pathlib.Path(directory), ps=["flowd"], worker=["flowd"], wrapper=wrapper) as cluster:
            yield Load(cluster)
        for server in cluster.ps + cluster.worker if wrapper else []:
            expect("Processing thread" in server.log.read_text(), "leak", "flowd ended without the search for leaks")


def check_shutdown(rounds):
    """LeakSanitizer replaces malloc, so it gets a cluster of its own. A task that leaks exits with a failure."""
    with loaded_cluster("env", "LD_PRELOAD=liblsan.so.0", "LSAN_OPTIONS=log_threads=1") as load:
        for _ in range(rounds):
            load.round()
    print(f"Shutdown leaked nothing after {load.done['steps']} steps and the rest in proportion")


def check_growth(rounds, minutes):
    with loaded_cluster() as load:
        for _ in range(-(-rounds // 10)):
            load.round()
        warm, before, start = load.usage_at_rest(), load.done.copy(), time.monotonic()
        for number in range(1, rounds + 1):
            load.round()
            time.sleep(max(0, start + minutes * 60 * number / rounds - time.monotonic()))
            if number % 10 == 0:
                print(f"Round {number}: {load.usage()}")
        done = ", ".join(f"{count} {what}" for what, count in (load.done - before).items())
        print(f"After warm-up, in {(time.monotonic() - start) / 60:.1f} minutes: {done}")

        # Spare threads end by themselves, after up to 15 s.
        final, deadline = load.usage_at_rest(), time.monotonic() + PATIENCE
        while True:
            excess = {name: found for name in warm if (found := final[name].excess_over(warm[name]))}
            if not excess or time.monotonic() > deadline:
                break
            time.sleep(0.2)
            final = load.usage()
        for name in warm:
            print(f"{name}: from {warm[name]} to {final[name]}")
        expect(not excess, "leak", f"these have grown: {excess}")


def run(rounds, minutes):
    with concurrent.futures.ThreadPoolExecutor() as pool:
        shutdown = pool.submit(check_shutdown, -(-rounds // 10))
        check_growth(rounds, minutes)
        shutdown.result()
