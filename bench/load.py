"""Checks that a task's cost grows no faster than its job, and times flowctl under load: `python -m bench.load`.

Costs are the task's processor time and resident memory, so that they do not depend on the client or on other work.
"""

import contextlib
import functools
import pathlib
import re
import statistics
import time
from collections.abc import Callable, Iterator

import grpc
import numpy as np
import tensorflow.compat.v1 as tf

from bench.limits import nested
from examples.local_cluster import Task, exit_on_signals, local_cluster

Job = Callable[["Client", int], None]
CALLS_AT_ONCE = 500
BLOCKED_STEPS = 10_000
ENDLESS_LOOPS = 64


class Client:
    def __init__(self, task: Task, channel: grpc.Channel) -> None:
        self.task, self.channel = task, channel

    def start(self, method: str, request: bytes) -> grpc.Future:
        return self.channel.unary_unary(f"/tensorflow.{method}").future(request)

    def call_each(self, method: str, requests: list[bytes]) -> None:
        for first in range(0, len(requests), CALLS_AT_ONCE):
            for call in [self.start(method, request) for request in requests[first : first + CALLS_AT_ONCE]]:
                call.result()

    def open(self, graph: tf.GraphDef) -> bytes:
        """The answer is also the first field of the session's requests."""
        return bytes(self.start("MasterService/CreateSession", nested(1, graph.SerializeToString())).result())

    def step(self, session: bytes, target: str) -> grpc.Future:
        return self.start("MasterService/RunStep", session + nested(4, target.encode()))

    def wait_until_running(self, count: int) -> None:
        while f'"running_steps":{count},' not in re.sub(r"\s", "", self.task.flowctl("--json", "session", "list")):
            time.sleep(0.2)


@contextlib.contextmanager
def fresh_task() -> Iterator[Client]:
    options = [("grpc.enable_http_proxy", 0)]
    with (
        local_cluster({"worker": 1}) as cluster,
        grpc.insecure_channel(cluster.chief.address, options) as channel,
        tf.Graph().as_default(),
    ):
        yield Client(cluster.chief, channel)


def default_graph() -> tf.GraphDef:
    return tf.get_default_graph().as_graph_def()


def chain(client: Client, count: int) -> None:
    tf.raw_ops.RandomUniform(shape=[1], dtype=tf.float32, name="n0")
    graph = default_graph()
    for index in range(count):
        node = graph.node.add(name=f"n{index + 1}", op=("Neg", "Softplus")[index % 2], input=[f"n{index}"])
        node.attr["T"].type = tf.float32.as_datatype_enum
    client.step(client.open(graph), f"n{count}").result()


def sessions(client: Client, count: int) -> None:
    client.call_each("MasterService/CreateSession", [b""] * count)


def worker_sessions(client: Client, count: int) -> None:
    client.call_each("WorkerService/CreateWorkerSession", [nested(1, b"%d" % index) for index in range(count)])


def contexts(client: Client, count: int) -> None:
    cluster = tf.train.ClusterSpec({"worker": [client.task.address]}).as_cluster_def()
    server = nested(1, tf.train.ServerDef(cluster=cluster, job_name="worker").SerializeToString())
    keep_alive, id_tag = b"\x18\x7f", b"\x39"
    requests = [server + keep_alive + id_tag + index.to_bytes(8, "little") for index in range(count)]
    client.call_each("eager.EagerService/CreateContext", requests)


def blocked_steps(client: Client, count: int) -> None:
    queue = tf.FIFOQueue(count, tf.int32, [[]])
    wait, release = queue.dequeue().op, queue.enqueue_many([tf.range(count)])
    session = client.open(default_graph())
    steps = [client.step(session, wait.name) for _ in range(count)]
    client.wait_until_running(count)
    for step in [client.step(session, release.name), *steps]:
        step.result()


def run_once(client: Client, target: tf.Operation) -> None:
    client.step(client.open(default_graph()), target.name).result()


def queued(client: Client, count: int) -> None:
    run_once(client, tf.FIFOQueue(-1, tf.int32, [[]]).enqueue_many([tf.range(count)]))


def table_keys(client: Client, count: int) -> None:
    table = tf.raw_ops.MutableHashTableV2(key_dtype=tf.int64, value_dtype=tf.int64)

    def insert(first: tf.Tensor) -> tf.Tensor:
        keys = tf.range(first, first + 1000)
        with tf.control_dependencies([tf.raw_ops.LookupTableInsertV2(table_handle=table, keys=keys, values=keys)]):
            return first + 1000

    run_once(client, tf.while_loop(lambda first: first < count, insert, [tf.constant(0, tf.int64)]).op)


def fed_megabytes(client: Client, count: int) -> None:
    fed = tf.placeholder(tf.uint8)
    with tf.Session(client.task.target) as session:
        session.run(tf.size(fed), {fed: np.ones(count << 20, np.uint8)})


JOBS: dict[str, tuple[Job, int]] = {
    "Nodes in a graph": (chain, 50_000),
    "Sessions": (sessions, 5000),
    "Worker sessions": (worker_sessions, 5000),
    "Eager contexts": (contexts, 5000),
    "Blocked steps": (blocked_steps, 3000),
    "Elements in a queue": (queued, 500_000),
    "Keys in a table": (table_keys, 1_000_000),
    "MiB in a request": (fed_megabytes, 50),
}


def usage(task: Task) -> np.ndarray:
    """Processor seconds so far, and the peak of resident memory in MiB."""
    clock = ~task.process.pid << 3 | 2  # As clock_getcpuclockid(3) gives it.
    peak = re.findall(r"VmHWM:\s+(\d+)", pathlib.Path(f"/proc/{task.process.pid}/status").read_text())
    return np.array([time.clock_gettime(clock), int(peak[0]) / 1024])


def cost(job: Job, count: int) -> np.ndarray:
    with fresh_task() as client:
        client.task.flowctl("status")
        before = usage(client.task)
        job(client, count)
        return usage(client.task) - before


def show_growth() -> None:
    print("| Job | Size | Processor | At 10× | Memory | At 10× |\n|---|---:|---:|---:|---:|---:|")
    for name, (job, count) in JOBS.items():
        usual, tenfold = cost(job, count), cost(job, 10 * count)
        time_ratio, memory_ratio = tenfold / usual
        cells = f"{count:,}", f"{usual[0]:.2f} s", f"{time_ratio:.1f}×", f"{usual[1]:.0f} MiB", f"{memory_ratio:.1f}×"
        print("|", " | ".join([name, *cells]), "|", flush=True)


def show_times(what: str, action: Callable[[], object]) -> None:
    times = []
    for _ in range(10):
        start = time.perf_counter()
        action()
        times.append(1e3 * (time.perf_counter() - start))
    print(f"| {what} | {statistics.median(times):.0f} ms | {max(times):.0f} ms |", flush=True)


def show_answers_under_load() -> None:
    with fresh_task() as client:
        wait, tiny = tf.FIFOQueue(1, tf.int32).dequeue().op, tf.random.uniform([]).op
        matrix = tf.random.uniform([512, 512])
        spin = tf.while_loop(lambda _: True, lambda x: tf.nn.softmax(x @ x), [matrix]).op
        session = client.open(default_graph())
        steps = [client.step(session, wait.name) for _ in range(BLOCKED_STEPS)]
        client.wait_until_running(BLOCKED_STEPS)
        steps += [client.step(session, spin.name) for _ in range(ENDLESS_LOOPS)]
        client.wait_until_running(BLOCKED_STEPS + ENDLESS_LOOPS)
        print("\n| Under load | Median | Slowest of 10 |\n|---|---:|---:|")
        for verb in "status", "session list", "container list", "step list":
            show_times(f"`flowctl {verb}`", functools.partial(client.task.flowctl, *verb.split()))
        client.step(session, tiny.name).result()
        show_times("A tiny step", lambda: client.step(session, tiny.name).result())
        client.start("MasterService/CloseSession", session).result()


if __name__ == "__main__":
    exit_on_signals()
    show_growth()
    show_answers_under_load()
