"""How a row is measured."""

import concurrent.futures
import contextlib
import dataclasses
import itertools
import json
import os
import pathlib
import re
import socket
import sys
import time
from collections.abc import Callable, Generator, Iterator

import grpc
import numpy as np
import tensorflow.compat.v1 as tf
from tensorflow.core.protobuf import config_pb2

from bench import graphs, pipelines
from examples.local_cluster import START_SECONDS, Cluster, ClusterError, child

CHECKED_STEPS = 3
STEPS_PER_CLIENT = 10
IDLE_SECONDS = 6
CHECKPOINT_BYTES = 200_000_000
# For a server to free the file that its last save replaced.
DISK_REST_SECONDS = 0.2

Build = Callable[[], graphs.Step]
Run = Callable[[], np.ndarray]
Prepare = Callable[[tf.Session, graphs.Step], Run]


@dataclasses.dataclass(frozen=True)
class Sample:
    figure: float  # Less is better.
    results: list[np.ndarray] = dataclasses.field(default_factory=list)  # Both servers must give the same.


# Gives a sample for each round, with a default graph of its own. The number is how many seconds to keep repeating for.
Samples = Generator[Sample, None, None]
Measure = Callable[[Cluster, float], Samples]


@contextlib.contextmanager
def open_session(cluster: Cluster) -> Iterator[tf.Session]:
    """It is not made the default, since the two servers' sessions overlap."""
    with contextlib.closing(tf.Session(cluster.chief.target)) as session:
        yield session


def mean_seconds(run: Callable[[], object], duration: float) -> float:
    start, count = time.perf_counter(), 0
    while True:
        run()
        count += 1
        if (elapsed := time.perf_counter() - start) >= duration:
            return elapsed / count


def through_run_step(session: tf.Session, step: graphs.Step) -> Run:
    return lambda: session.run([step.fetch, *step.targets], step.feeds)[0]


def through_callable(session: tf.Session, step: graphs.Step) -> Run:
    options = config_pb2.CallableOptions(
        feed=[tensor.name for tensor in step.feeds], fetch=[step.fetch.name], target=[op.name for op in step.targets]
    )
    # Keras calls this too. The public make_callable() sends RunStep.
    call = session._make_callable_from_options(options)
    return lambda: call(*step.feeds.values())[0]


def with_changing_batch(session: tf.Session, step: graphs.Step) -> Run:
    """Each step gets between half and all of the examples, and never as many as the step before."""
    most = len(next(iter(step.feeds.values())))
    sizes = itertools.cycle(np.random.default_rng(0).permutation(range(most // 2, most + 1)))

    def run() -> np.ndarray:
        size = next(sizes)
        return session.run([step.fetch, *step.targets], {key: value[:size] for key, value in step.feeds.items()})[0]

    return run


def from_clients(prepare_one: Prepare, count: int) -> Prepare:
    """A run is several steps from each of so many threads. They interleave, so only a pure step can be checked."""

    def prepare(session: tf.Session, step: graphs.Step) -> Run:
        one, pool = prepare_one(session, step), concurrent.futures.ThreadPoolExecutor(count)
        return lambda: list(pool.map(lambda _: [one() for _ in range(STEPS_PER_CLIENT)][-1], range(count)))[-1]

    return prepare


@dataclasses.dataclass(frozen=True)
class Steps:
    """The Measure of a steady step. Each round starts from the initial weights."""

    build: Build
    prepare: Prepare = through_run_step
    repeats: int = 1  # The steps in a run.

    def __call__(self, cluster: Cluster, duration: float) -> Samples:
        step, initialise = self.build(), tf.global_variables_initializer()
        with open_session(cluster) as session:
            session.run(initialise)
            run = self.prepare(session, step)
            results = [run() for _ in range(CHECKED_STEPS)]
            while True:
                yield Sample(mean_seconds(run, duration), results)
                session.run(initialise)


def elements(pipeline: pipelines.Pipeline) -> Measure:
    """A step takes one element and fetches its mean. What was read ahead is used up before the timing."""

    def measure(cluster: Cluster, duration: float) -> Samples:
        iterator = tf.data.make_initializable_iterator(pipeline(cluster.directory / "data"))
        mean = tf.add_n([tf.reduce_mean(tf.cast(part, tf.float64)) for part in tf.nest.flatten(iterator.get_next())])
        with open_session(cluster) as session:
            session.run(iterator.initializer)
            results = [session.run(mean) for _ in range(CHECKED_STEPS)]
            while True:
                mean_seconds(lambda: session.run(mean), duration / 2)
                yield Sample(mean_seconds(lambda: session.run(mean), duration), results)

    return measure


def first_run(build: Build) -> Measure:
    """From opening the session, through initialisation, to the result of the first step."""

    def measure(cluster: Cluster, _: float) -> Samples:
        step, initialise = build(), tf.global_variables_initializer()
        await_answer(cluster)
        start = time.perf_counter()
        with open_session(cluster) as session:
            session.run(initialise)
            result = through_run_step(session, step)()
            seconds = time.perf_counter() - start
        yield Sample(seconds, [result])

    return measure


def flowctl_run(build: Build) -> Measure:
    """The whole command, files included. flowctl can run steps on TensorFlow's server too."""

    def measure(cluster: Cluster, duration: float) -> Samples:
        step = build()
        graph, output = cluster.directory / "graph.pb", cluster.directory / "output.npy"
        graph.write_bytes(tf.get_default_graph().as_graph_def().SerializeToString())
        handle = cluster.chief.flowctl("session", "create", f"--graph={graph}").strip()
        command = ["session", "run", handle, f"--fetch={step.fetch.name}={output}"]
        for index, (tensor, value) in enumerate(step.feeds.items()):
            path = cluster.directory / f"input-{index}.npy"
            np.save(path, value)
            command.append(f"--feed={tensor.name}={path}")
        cluster.chief.flowctl(*command)
        results = [np.load(output)]
        while True:
            yield Sample(mean_seconds(lambda: cluster.chief.flowctl(*command), duration), results)

    return measure


def await_answer(cluster: Cluster) -> None:
    """The channel is made once the port is open, so there is no back-off between attempts to connect."""
    with grpc.insecure_channel(cluster.chief.address, [("grpc.enable_http_proxy", 0)]) as channel:
        channel.unary_unary("/tensorflow.MasterService/ListDevices")(b"", timeout=START_SECONDS)


def launch(cluster: Cluster, _: float) -> Samples:
    await_answer(cluster)
    yield Sample(time.perf_counter() - cluster.launched)


def memory_figure(cluster: Cluster, key: str) -> int:
    status = pathlib.Path(f"/proc/{cluster.chief.process.pid}/status").read_text()
    return int(re.findall(rf"{key}:\s*(\d+) kB", status)[0]) * 1024


def idle_memory(cluster: Cluster, duration: float) -> Samples:
    await_answer(cluster)
    time.sleep(duration)
    yield Sample(memory_figure(cluster, "VmRSS"))


def peak_memory(build: Build) -> Measure:
    def measure(cluster: Cluster, duration: float) -> Samples:
        with contextlib.closing(Steps(build)(cluster, duration)) as samples:
            results = next(samples).results
        yield Sample(memory_figure(cluster, "VmHWM"), results)

    return measure


def idle_cpu_seconds(cluster: Cluster) -> float:
    # What clock_getcpuclockid() gives, which Python lacks.
    clocks = [~task.process.pid << 3 | 2 for task in cluster.tasks]
    before = sum(map(time.clock_gettime, clocks))
    time.sleep(IDLE_SECONDS)
    return sum(map(time.clock_gettime, clocks)) - before


def idle_cpu(cluster: Cluster, duration: float) -> Samples:
    await_answer(cluster)
    time.sleep(duration)
    yield Sample(idle_cpu_seconds(cluster))


def cpu_after(build: Build) -> Measure:
    """From the last step on, with the session still open."""

    def measure(cluster: Cluster, duration: float) -> Samples:
        with contextlib.closing(Steps(build)(cluster, duration)) as samples:
            results = next(samples).results
            seconds = idle_cpu_seconds(cluster)
        yield Sample(seconds, results)

    return measure


@contextlib.contextmanager
def saved_checkpoint(cluster: Cluster) -> Iterator[tuple[Run, Run]]:
    """Gives a step that saves again, and one that restores and fetches a few values."""
    shape = [CHECKPOINT_BYTES // 4 // 20]
    variables = [tf.Variable(tf.random.stateless_uniform(shape, [seed, 0])) for seed in range(20)]
    names = tf.train.Saver(variables).saver_def
    feeds = {names.filename_tensor_name: str(cluster.directory / "data/model")}
    with tf.control_dependencies([tf.get_default_graph().get_operation_by_name(names.restore_op_name)]):
        restored = variables[-1].read_value()[-8:]
    with open_session(cluster) as session:
        session.run(tf.global_variables_initializer())
        session.run(names.save_tensor_name, feeds)
        yield lambda: session.run(names.save_tensor_name, feeds), lambda: session.run(restored, feeds)


def sync_checkpoint(cluster: Cluster) -> None:
    for path in [*cluster.directory.glob("data/model.*"), cluster.directory / "data"]:
        descriptor = os.open(path, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)


@dataclasses.dataclass(frozen=True)
class Save:
    """The Measure of a save over the previous one. Like a real one, it finds the disk at rest."""

    then_sync: bool

    def __call__(self, cluster: Cluster, _: float) -> Samples:
        with saved_checkpoint(cluster) as (save, load):
            results = [load()]
            sync_checkpoint(cluster)
            while True:
                time.sleep(DISK_REST_SECONDS)
                start = time.perf_counter()
                save()
                saved = time.perf_counter()
                sync_checkpoint(cluster)
                yield Sample((time.perf_counter() if self.then_sync else saved) - start, results)


def restore(cluster: Cluster, duration: float) -> Samples:
    with saved_checkpoint(cluster) as (_, load):
        sync_checkpoint(cluster)
        results = [load()]
        while True:
            yield Sample(mean_seconds(load, duration), results)


def tensorflow2(model: str) -> Measure:
    def measure(cluster: Cluster, duration: float) -> Samples:
        addresses = json.dumps({job: [task.address for task in tasks] for job, tasks in cluster.jobs.items()})
        ours, theirs = socket.socketpair()
        log = cluster.directory / "chief.log"
        command = [sys.executable, "-m", "bench.strategy_chief", model, addresses, str(2 * duration)]
        with ours, theirs, log.open("wb") as errors, child(command, stdout=theirs, stderr=errors):
            theirs.close()
            for line in ours.makefile():
                report = json.loads(line)
                yield Sample(report["seconds"], [np.array(report["results"])])
                ours.sendall(b"\n")
        raise ClusterError(log.read_text())

    return measure
