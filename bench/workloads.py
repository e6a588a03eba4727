"""What is measured, and how. Every measurement gets a cluster that has only just started."""

import dataclasses
import itertools
import pathlib
import re
import time
from collections.abc import Callable, Mapping

import grpc
import numpy as np
import tensorflow.compat.v1 as tf
from tensorflow.core.protobuf import config_pb2

from bench import graphs, pipelines
from examples.local_cluster import START_SECONDS, Cluster

CHECKED_STEPS = 3
WITH_PS = {"ps": 1, "worker": 1}
TWO_WORKERS = {"worker": 2}

Build = Callable[[], graphs.Step]
Run = Callable[[], np.ndarray]


@dataclasses.dataclass(frozen=True)
class Sample:
    figure: float  # Less is better.
    results: list[np.ndarray] = dataclasses.field(default_factory=list)  # Both servers must give the same.


# The number is how many seconds to keep repeating for.
Measure = Callable[[Cluster, float], Sample]


@dataclasses.dataclass(frozen=True)
class Workload:
    name: str
    title: str
    measure: Measure
    unit: str = "s"
    jobs: Mapping[str, int] = dataclasses.field(default_factory=lambda: {"worker": 1})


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


def steps(build: Build, prepare: Callable[[tf.Session, graphs.Step], Run] = through_run_step) -> Measure:
    def measure(cluster: Cluster, duration: float) -> Sample:
        step, initialise = build(), tf.global_variables_initializer()
        with tf.Session(cluster.chief.target) as session:
            session.run(initialise)
            run = prepare(session, step)
            results = [run() for _ in range(CHECKED_STEPS)]
            return Sample(mean_seconds(run, duration), results)

    return measure


def elements(pipeline: pipelines.Pipeline) -> Measure:
    """A step takes one element and fetches its mean. What was read ahead is used up before the timing."""

    def measure(cluster: Cluster, duration: float) -> Sample:
        iterator = tf.data.make_initializable_iterator(pipeline(cluster.directory))
        mean = tf.add_n([tf.reduce_mean(tf.cast(part, tf.float64)) for part in tf.nest.flatten(iterator.get_next())])
        with tf.Session(cluster.chief.target) as session:
            session.run(iterator.initializer)
            results = [session.run(mean) for _ in range(CHECKED_STEPS)]
            mean_seconds(lambda: session.run(mean), duration / 2)
            return Sample(mean_seconds(lambda: session.run(mean), duration), results)

    return measure


def first_run(build: Build) -> Measure:
    """From opening the session, through initialisation, to the result of the first step."""

    def measure(cluster: Cluster, _: float) -> Sample:
        step, initialise = build(), tf.global_variables_initializer()
        start = time.perf_counter()
        with tf.Session(cluster.chief.target) as session:
            session.run(initialise)
            result = through_run_step(session, step)()
            return Sample(time.perf_counter() - start, [result])

    return measure


def flowctl_run(build: Build) -> Measure:
    """The whole command, files included. flowctl can run steps on TensorFlow's server too."""

    def measure(cluster: Cluster, duration: float) -> Sample:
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
        return Sample(mean_seconds(lambda: cluster.chief.flowctl(*command), duration), [np.load(output)])

    return measure


def launch(cluster: Cluster, _: float) -> Sample:
    """The channel is made once the port is open, so the time includes no back-off between attempts to connect."""
    with grpc.insecure_channel(cluster.chief.address, [("grpc.enable_http_proxy", 0)]) as channel:
        channel.unary_unary("/tensorflow.MasterService/ListDevices")(b"", timeout=START_SECONDS)
        return Sample(time.perf_counter() - cluster.launched)


def idle_memory(cluster: Cluster, duration: float) -> Sample:
    launch(cluster, duration)
    time.sleep(duration)
    status = pathlib.Path(f"/proc/{cluster.chief.process.pid}/status").read_text()
    return Sample(int(re.findall(r"VmRSS:\s*(\d+) kB", status)[0]) * 1024)


WORKLOADS = [
    Workload("trivial", "Trivial step", steps(graphs.trivial)),
    Workload("tiny-ops", "1,000 tiny ops", steps(graphs.tiny_ops)),
    Workload("while", "Scalar loop, 3,000 iterations", steps(graphs.while_loop)),
    Workload("feed", "Feed 120 MB", steps(graphs.large_feed)),
    Workload("fetch", "Fetch 120 MB", steps(graphs.large_fetch)),
    Workload("mlp", "MLP training step", steps(graphs.mlp)),
    Workload("mlp-callable", "MLP training step, as a callable", steps(graphs.mlp, through_callable)),
    Workload("mlp-odd", "MLP training step, odd sizes", steps(graphs.odd_mlp)),
    Workload("mlp-changing", "MLP training step, changing batch", steps(graphs.mlp_of_any_batch, with_changing_batch)),
    Workload("cnn", "CNN training step", steps(graphs.cnn)),
    Workload("lstm", "LSTM training step", steps(graphs.lstm)),
    Workload("transformer", "Transformer training step", steps(graphs.transformer)),
    Workload("recommender", "Recommender training step", steps(graphs.recommender)),
    Workload("ps-dense", "MLP step, variables on a ps", steps(graphs.on_parameter_server(graphs.mlp)), jobs=WITH_PS),
    Workload(
        "ps-sparse",
        "Recommender step, variables on a ps",
        steps(graphs.on_parameter_server(graphs.recommender)),
        jobs=WITH_PS,
    ),
    Workload("all-reduce-1k", "All-reduce 1 KB, two tasks", steps(graphs.all_reduce(1000)), jobs=TWO_WORKERS),
    Workload("all-reduce-1m", "All-reduce 1 MB, two tasks", steps(graphs.all_reduce(1_000_000)), jobs=TWO_WORKERS),
    Workload("all-reduce-64m", "All-reduce 64 MB, two tasks", steps(graphs.all_reduce(64_000_000)), jobs=TWO_WORKERS),
    Workload("input-element", "Input: one element of a cheap map", elements(pipelines.single_elements)),
    Workload("input-map", "Input: a cheap map, batch of 1,000", elements(pipelines.cheap_map)),
    Workload("input-records", "Input: 256 TFRecords, parsed singly", elements(pipelines.parsed_one_by_one)),
    Workload("input-batched", "Input: 256 TFRecords, parsed together", elements(pipelines.parsed_in_batches)),
    Workload("input-images", "Input: 32 resized images", elements(pipelines.images)),
    Workload("first-run", "First run of the CNN", first_run(graphs.cnn)),
    Workload("launch", "Launch to first answer", launch),
    Workload("memory", "Idle resident memory", idle_memory, unit="B"),
    Workload("flowctl", "`flowctl session run`, a scalar", flowctl_run(graphs.trivial)),
    Workload("flowctl-large", "`flowctl session run`, 120 MB in and out", flowctl_run(graphs.large_echo)),
]
