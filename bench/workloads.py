"""What is measured: the rows of each table."""

import dataclasses
import sys
from collections.abc import Mapping, Sequence

from bench import cluster_graphs, graphs, measures, pipelines
from bench.cluster_graphs import all_reduce, on_parameter_server
from bench.measures import Build, Measure, Save, Steps, elements, flowctl_run, from_clients, through_callable

ONE_TASK = {"worker": 1}
WITH_PS = {"ps": 1, "worker": 1}
TWO_WORKERS = {"worker": 2}
TWO_OF_EACH = {"ps": 2, "worker": 2}


@dataclasses.dataclass(frozen=True)
class Workload:
    name: str
    title: str
    measure: Measure
    jobs: Mapping[str, int] = dataclasses.field(default_factory=ONE_TASK.copy)
    unit: str = "s"
    fresh: bool = False  # Each round needs servers that have only just started.
    most_rounds: int = sys.maxsize
    most_stock_rounds: int = sys.maxsize


@dataclasses.dataclass(frozen=True)
class Table:
    name: str
    title: str
    rows: Sequence[Workload]
    is_headline: bool = False  # It gets a geometric mean, and bars in the chart.
    shares_servers: bool = False  # Its rows for one task use the same two, which saves starting TensorFlow.


def first_run(name: str, what: str, build: Build, most_stock_rounds: int = 3) -> Workload:
    title, measure = f"First run of {what}", measures.first_run(build)
    return Workload(f"first-{name}", title, measure, fresh=True, most_rounds=3, most_stock_rounds=most_stock_rounds)


def tensorflow2(model: str, title: str, jobs: Mapping[str, int] = ONE_TASK) -> Workload:
    return Workload(f"tf2-{model}", title, measures.tensorflow2(model), jobs, most_rounds=3)


def from_16(name: str, what: str, build: Build, run: measures.Prepare, jobs: Mapping[str, int] = ONE_TASK) -> Workload:
    steps = Steps(build, from_clients(run, 16), 16 * measures.STEPS_PER_CLIENT)
    return Workload(f"{name}-16", f"{steps.repeats} {what} from 16 threads", steps, jobs, most_rounds=3)


ONE_TASK_ROWS = [
    Workload("trivial", "Trivial step", Steps(graphs.trivial)),
    Workload("tiny-ops", "1,000 tiny ops", Steps(graphs.tiny_ops)),
    Workload("while", "Scalar loop, 3,000 iterations", Steps(graphs.while_loop)),
    Workload("feed", "Feed 120 MB", Steps(graphs.large_feed)),
    Workload("fetch", "Fetch 120 MB", Steps(graphs.large_fetch)),
    Workload("mlp", "MLP training", Steps(graphs.mlp)),
    Workload("cnn", "CNN training", Steps(graphs.cnn)),
    Workload("lstm", "LSTM training", Steps(graphs.lstm)),
    Workload("transformer", "Transformer training", Steps(graphs.transformer)),
    Workload("recommender", "Recommender training", Steps(graphs.recommender)),
]
CLUSTER_ROWS = [
    Workload("ps-mlp", "MLP on a ps", Steps(on_parameter_server(graphs.mlp)), WITH_PS),
    Workload("ps-recommender", "Recommender on a ps", Steps(on_parameter_server(graphs.recommender)), WITH_PS),
    Workload("ps-transformer", "Transformer on a ps", Steps(on_parameter_server(graphs.transformer)), WITH_PS),
    Workload("ps-add", "64 MB added into a remote variable", Steps(cluster_graphs.remote_add), WITH_PS),
    Workload("all-reduce-1k", "All-reduce 1 KB, two tasks", Steps(all_reduce(1000)), TWO_WORKERS),
    Workload("all-reduce-48m", "All-reduce 48 MB, two tasks", Steps(all_reduce(48_000_000)), TWO_WORKERS),
]
TENSORFLOW2_ROWS = [
    tensorflow2("recommender", "Recommender, 2 ps and 2 workers", TWO_OF_EACH),
    tensorflow2("dense", "10 million weights, 2 ps and 2 workers", TWO_OF_EACH),
    tensorflow2("op", "One remote op"),
    tensorflow2("op-16", "One remote op, from 16 threads"),
    tensorflow2("large-op", "One remote op, 16 MB in and out"),
]
OTHER_ROWS = [
    Workload("mlp-odd", "MLP training, odd sizes", Steps(graphs.odd_mlp)),
    Workload(
        "mlp-changing", "MLP training, changing batch", Steps(graphs.mlp_of_any_batch, measures.with_changing_batch)
    ),
    from_16("trivial", "trivial steps", graphs.trivial, measures.through_run_step),
    from_16("serving", "MLP inferences", graphs.mlp_inference, measures.through_run_step),
    Workload("trivial-callable", "Trivial step, as a callable", Steps(graphs.trivial, through_callable)),
    Workload("mlp-callable", "MLP training, as a callable", Steps(graphs.mlp, through_callable)),
    Workload("feed-callable", "Feed 120 MB, as a callable", Steps(graphs.large_feed, through_callable), most_rounds=3),
    from_16("callable", "trivial callables", graphs.trivial, through_callable),
    Workload("ps-scalar", "A scalar to a ps and back", Steps(cluster_graphs.remote_scalar), WITH_PS, most_rounds=3),
    from_16("ps", "MLP inferences on a ps", on_parameter_server(graphs.mlp_inference), through_callable, WITH_PS),
    Workload("all-reduce-1m", "All-reduce 1 MB, two tasks", Steps(all_reduce(1_000_004)), TWO_WORKERS, most_rounds=3),
    Workload(
        "all-reduce-16", "16 all-reduces of 1 KB at once", Steps(all_reduce(1000, 16)), TWO_WORKERS, most_rounds=3
    ),
    Workload("input-element", "Input: one element of a cheap map", elements(pipelines.single_elements)),
    Workload("input-map", "Input: a cheap map, batch of 1,000", elements(pipelines.cheap_map)),
    Workload("input-records", "Input: 256 TFRecords, parsed singly", elements(pipelines.parsed_one_by_one)),
    Workload("input-batched", "Input: 256 TFRecords, parsed together", elements(pipelines.parsed_in_batches)),
    Workload("input-images", "Input: 32 resized images", elements(pipelines.images)),
    Workload("save", "Save a checkpoint of 200 MB", Save(then_sync=False)),
    Workload("save-synced", "The same, until it is on the disk", Save(then_sync=True)),
    Workload("restore", "Restore it", measures.restore),
    Workload("flowctl", "`flowctl session run`, a scalar", flowctl_run(graphs.trivial)),
    Workload(
        "flowctl-large", "`flowctl session run`, 120 MB in and out", flowctl_run(graphs.large_echo), most_rounds=3
    ),
]
SMALL_GRAPH = first_run("10k", "10,000 nodes", graphs.many_nodes(10_000))
LARGE_GRAPH = first_run("100k", "100,000 nodes", graphs.many_nodes(100_000), most_stock_rounds=1)
STARTING_ROWS = [
    Workload("launch", "Launch to first answer", measures.launch, fresh=True, most_rounds=3),
    first_run("mlp", "the MLP", graphs.mlp),
    first_run("cnn", "the CNN", graphs.cnn),
    first_run("lstm", "the LSTM", graphs.lstm),
    first_run("transformer", "the Transformer", graphs.transformer),
    first_run("recommender", "the recommender", graphs.recommender),
    SMALL_GRAPH,
    LARGE_GRAPH,
]
IDLE = f"{measures.IDLE_SECONDS} s"
FOOTPRINT_ROWS = [
    Workload("memory", "Idle resident memory", measures.idle_memory, unit="B", most_rounds=1),
    Workload("peak-cnn", "Peak memory, CNN training", measures.peak_memory(graphs.cnn), unit="B", most_rounds=1),
    Workload("peak-feed", "Peak memory, feed 120 MB", measures.peak_memory(graphs.large_feed), unit="B", most_rounds=1),
    Workload("idle", f"CPU time of an idle task in {IDLE}", measures.idle_cpu, most_rounds=1),
    Workload(
        "idle-after",
        f"CPU time of a ps and a worker in the {IDLE} after training",
        measures.cpu_after(on_parameter_server(graphs.mlp)),
        WITH_PS,
        most_rounds=1,
    ),
]

CLUSTER = Table("cluster", "On one host", CLUSTER_ROWS, is_headline=True)
TABLES = [
    Table("one-task", "One task", ONE_TASK_ROWS, is_headline=True),
    CLUSTER,
    Table("tf2", "TensorFlow 2", TENSORFLOW2_ROWS),
    Table("other", "Other shapes and interfaces", OTHER_ROWS, shares_servers=True),
    Table("starting", "Starting", STARTING_ROWS),
    Table("footprint", "Footprint", FOOTPRINT_ROWS),
]
