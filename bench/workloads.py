"""What is measured, and how."""

import concurrent.futures
import dataclasses
import itertools
import json
import pathlib
import re
import subprocess
import sys
import time
from collections.abc import Callable, Mapping

import grpc
import numpy as np
import tensorflow.compat.v1 as tf
from tensorflow.core.protobuf import config_pb2

from bench import graphs, pipelines
from examples.local_cluster import START_SECONDS, Cluster, ClusterError, child

CHECKED_STEPS = 3
WITH_PS = {"ps": 1, "worker": 1}
TWO_WORKERS = {"worker": 2}
TWO_OF_EACH = {"ps": 2, "worker": 2}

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
    fresh: bool = False  # Each round needs servers that have only just started.
    most_rounds: int = sys.maxsize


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


def from_clients(count: int) -> Callable[[tf.Session, graphs.Step], Run]:
    """A run is ten steps from each of so many threads. Their steps interleave, so only a pure step can be checked."""

    def prepare(session: tf.Session, step: graphs.Step) -> Run:
        one, pool = through_run_step(session, step), concurrent.futures.ThreadPoolExecutor(count)
        return lambda: list(pool.map(lambda _: [one() for _ in range(10)][-1], range(count)))[-1]

    return prepare


@dataclasses.dataclass(frozen=True)
class Steps:
    """The Measure of a steady step."""

    build: Build
    prepare: Callable[[tf.Session, graphs.Step], Run] = through_run_step
    # For its limit: the steps in a run, the products within loops, and what must be copied between tasks.
    repeats: float = 1
    loop_flops: int = 0
    moved_bytes: int = 0

    def __call__(self, cluster: Cluster, duration: float) -> Sample:
        step, initialise = self.build(), tf.global_variables_initializer()
        with tf.Session(cluster.chief.target) as session:
            session.run(initialise)
            run = self.prepare(session, step)
            results = [run() for _ in range(CHECKED_STEPS)]
            return Sample(mean_seconds(run, duration), results)


def elements(pipeline: pipelines.Pipeline) -> Measure:
    """A step takes one element and fetches its mean. What was read ahead is used up before the timing."""

    def measure(cluster: Cluster, duration: float) -> Sample:
        iterator = tf.data.make_initializable_iterator(pipeline(cluster.directory / "data"))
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


def memory_figure(cluster: Cluster, key: str) -> int:
    status = pathlib.Path(f"/proc/{cluster.chief.process.pid}/status").read_text()
    return int(re.findall(rf"{key}:\s*(\d+) kB", status)[0]) * 1024


def idle_memory(cluster: Cluster, duration: float) -> Sample:
    launch(cluster, duration)
    time.sleep(duration)
    return Sample(memory_figure(cluster, "VmRSS"))


def peak_memory(build: Build) -> Measure:
    def measure(cluster: Cluster, duration: float) -> Sample:
        results = Steps(build)(cluster, duration).results
        return Sample(memory_figure(cluster, "VmHWM"), results)

    return measure


def checkpoint(restores: bool) -> Measure:
    def measure(cluster: Cluster, duration: float) -> Sample:
        variables = [tf.Variable(tf.random.stateless_uniform([2_500_000], [seed, 0])) for seed in range(20)]
        saver, prefix = tf.train.Saver(variables), str(cluster.directory / "data/model")
        names = saver.saver_def
        with tf.Session(cluster.chief.target) as session:
            session.run(tf.global_variables_initializer())
            session.run(names.save_tensor_name, {names.filename_tensor_name: prefix})
            timed = names.restore_op_name if restores else names.save_tensor_name
            seconds = mean_seconds(lambda: session.run(timed, {names.filename_tensor_name: prefix}), duration)
            return Sample(seconds, [session.run(variables[-1][-8:])])

    return measure


def tensorflow2(model: str) -> Measure:
    def measure(cluster: Cluster, duration: float) -> Sample:
        addresses = json.dumps({job: [task.address for task in tasks] for job, tasks in cluster.jobs.items()})
        command = [sys.executable, "-m", "bench.strategy_chief", model, addresses, str(3 * duration)]
        with child(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as chief:
            output, errors = chief.communicate()
        if chief.returncode != 0:
            raise ClusterError(errors.decode())
        report = json.loads(output)
        return Sample(report["seconds"], [np.array(report["results"])])

    return measure


def on_ps(build: Build, moved_bytes: int = 0) -> Steps:
    return Steps(graphs.on_parameter_server(build), moved_bytes=moved_bytes)


def all_reduce(size: int) -> Steps:
    return Steps(graphs.all_reduce(size), moved_bytes=size)


GROUPS = {
    "One task": [
        Workload("trivial", "Trivial step", Steps(graphs.trivial)),
        Workload("tiny-ops", "1,000 tiny ops", Steps(graphs.tiny_ops)),
        Workload("while", "Scalar loop, 3,000 iterations", Steps(graphs.while_loop)),
        Workload("feed", "Feed 120 MB", Steps(graphs.large_feed)),
        Workload("fetch", "Fetch 120 MB", Steps(graphs.large_fetch)),
        Workload("mlp", "MLP training", Steps(graphs.mlp)),
        Workload("cnn", "CNN training", Steps(graphs.cnn)),
        Workload("lstm", "LSTM training", Steps(graphs.lstm, loop_flops=graphs.LSTM_LOOP_FLOPS)),
        Workload("transformer", "Transformer training", Steps(graphs.transformer)),
        Workload("recommender", "Recommender training", Steps(graphs.recommender)),
    ],
    "Cluster": [
        Workload("ps-mlp", "MLP on a ps", on_ps(graphs.mlp, 4_300_000), jobs=WITH_PS),
        Workload("ps-recommender", "Recommender on a ps", on_ps(graphs.recommender), jobs=WITH_PS),
        Workload("ps-transformer", "Transformer on a ps", on_ps(graphs.transformer, 2_400_000), jobs=WITH_PS),
        Workload(
            "ps-add",
            "64 MB added into a remote variable",
            Steps(graphs.remote_add, moved_bytes=64_000_000),
            jobs=WITH_PS,
        ),
        Workload("all-reduce-1k", "All-reduce 1 KB, two tasks", all_reduce(1000), jobs=TWO_WORKERS),
        Workload("all-reduce-48m", "All-reduce 48 MB, two tasks", all_reduce(48_000_000), jobs=TWO_WORKERS),
    ],
    "TensorFlow 2": [
        Workload(
            "tf2-recommender",
            "Recommender, 2 ps and 2 workers",
            tensorflow2("recommender"),
            jobs=TWO_OF_EACH,
            most_rounds=3,
        ),
        Workload(
            "tf2-dense", "10 million weights, 2 ps and 2 workers", tensorflow2("dense"), jobs=TWO_OF_EACH, most_rounds=3
        ),
        Workload("tf2-op", "One remote op", tensorflow2("single-ops"), most_rounds=3),
    ],
    "Other shapes and interfaces": [
        Workload("mlp-odd", "MLP training, odd sizes", Steps(graphs.odd_mlp)),
        Workload("mlp-changing", "MLP training, changing batch", Steps(graphs.mlp_of_any_batch, with_changing_batch)),
        Workload("trivial-callable", "Trivial step, as a callable", Steps(graphs.trivial, through_callable)),
        Workload("mlp-callable", "MLP training, as a callable", Steps(graphs.mlp, through_callable)),
        Workload("trivial-16", "160 trivial steps from 16 threads", Steps(graphs.trivial, from_clients(16), 160)),
        Workload(
            "serving-16", "160 MLP inferences from 16 threads", Steps(graphs.mlp_inference, from_clients(16), 160)
        ),
        Workload("all-reduce-1m", "All-reduce 1 MB, two tasks", all_reduce(1_000_004), jobs=TWO_WORKERS),
        Workload("input-element", "Input: one element of a cheap map", elements(pipelines.single_elements)),
        Workload("input-map", "Input: a cheap map, batch of 1,000", elements(pipelines.cheap_map)),
        Workload("input-records", "Input: 256 TFRecords, parsed singly", elements(pipelines.parsed_one_by_one)),
        Workload("input-batched", "Input: 256 TFRecords, parsed together", elements(pipelines.parsed_in_batches)),
        Workload("input-images", "Input: 32 resized images", elements(pipelines.images)),
        Workload("save", "Save a checkpoint of 200 MB", checkpoint(restores=False)),
        Workload("restore", "Restore it", checkpoint(restores=True)),
        Workload("flowctl", "`flowctl session run`, a scalar", flowctl_run(graphs.trivial)),
        Workload(
            "flowctl-large", "`flowctl session run`, 120 MB in and out", flowctl_run(graphs.large_echo), most_rounds=3
        ),
    ],
    "Starting, and memory": [
        Workload("first-run", "First run of the CNN", first_run(graphs.cnn), fresh=True, most_rounds=3),
        Workload("first-run-10k", "First run of 10,000 nodes", first_run(graphs.many_nodes(10_000)), most_rounds=3),
        Workload("first-run-100k", "First run of 100,000 nodes", first_run(graphs.many_nodes(100_000)), most_rounds=1),
        Workload("launch", "Launch to first answer", launch, fresh=True, most_rounds=3),
        Workload("memory", "Idle resident memory", idle_memory, "B", most_rounds=1),
        Workload("peak-cnn", "Peak memory, CNN training", peak_memory(graphs.cnn), "B", most_rounds=1),
        Workload("peak-feed", "Peak memory, feed 120 MB", peak_memory(graphs.large_feed), "B", most_rounds=1),
    ],
}
