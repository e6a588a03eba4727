"""Times flowd beside TensorFlow's own server, from the same client, and prints Markdown tables.

In each of a row's rounds the servers take turns to go first. A figure is the median of the rounds, and a ratio above 1
favours flowd. The range is that of the rounds' own ratios. The limit is the ratio of a server that took no time but for
arithmetic and moving bytes. A row fails if the results disagree.

TensorFlow's server accepts anyone on every interface while it runs, so use a machine on a network that you trust.
"""

import argparse
import contextlib
import dataclasses
import json
import os
import pathlib
import statistics
import sys
from collections.abc import Iterator, Mapping

os.environ["NO_GCE_CHECK"] = "true"  # Or TensorFlow probes a cloud metadata address.
os.environ["no_grpc_proxy"] = "127.0.0.1,10.77.0.0/24"  # noqa: SIM112
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import grpc
import numpy as np
import tensorflow.compat.v1 as tf

from bench import chart, hosts, limits, machine
from bench.measures import Sample, Samples
from bench.signals import exit_on_signals
from bench.workloads import CLUSTER, LARGE_GRAPH, ONE_TASK, SMALL_GRAPH, TABLES, Table, Workload
from examples.local_cluster import (
    Addresses,
    Cluster,
    ClusterError,
    TaskCommand,
    flowd_command,
    local_cluster,
)

TOLERANCE = 1e-4
HEADINGS = ["Stock", "flowd", "Ratio", "Range", "Limit"]
PREFIXES = [(1e9, "G"), (1e6, "M"), (1e3, "k"), (1, ""), (1e-3, "m"), (1e-6, "µ")]


class Disagreement(Exception):
    pass


def stock_command(addresses: Addresses, job: str, index: int, directory: pathlib.Path) -> list[str]:
    (directory / "data").mkdir(exist_ok=True)
    script = pathlib.Path(__file__).with_name("stock_server.py")
    return [sys.executable, str(script), json.dumps(addresses), job, str(index)]


SERVERS: dict[str, TaskCommand] = {"stock": stock_command, "flowd": flowd_command}


def check_agreement(stock: Sample, flowd: Sample) -> None:
    for expected, actual in zip(stock.results, flowd.results, strict=True):
        same_type = (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if not (same_type and np.allclose(actual, expected, rtol=TOLERANCE, atol=TOLERANCE)):
            raise Disagreement(f"flowd gave {actual!r}, and stock {expected!r}")


@contextlib.contextmanager
def start_cluster(jobs: Mapping[str, int], server: str, across_hosts: bool) -> Iterator[Cluster]:
    with contextlib.ExitStack() as stack:
        command, addresses = SERVERS[server], None
        if across_hosts:
            network = stack.enter_context(hosts.Hosts(jobs))
            flags = [f"--allow={hosts.CLIENT}", "--shared-memory=no"] if server == "flowd" else []
            command, addresses = network.launcher(command, *flags), network.addresses
        yield stack.enter_context(local_cluster(jobs, command, addresses))


def sample_rounds(workload: Workload, server: str, shared: Cluster | None, options: argparse.Namespace) -> Samples:
    while True:
        with contextlib.ExitStack() as stack:
            cluster = shared or stack.enter_context(start_cluster(workload.jobs, server, options.across_hosts))
            if shared:
                tf.Session.reset(cluster.chief.target)
            graph = tf.Graph()
            samples = stack.enter_context(contextlib.closing(workload.measure(cluster, options.seconds)))
            while True:
                with graph.as_default():
                    sample = next(samples)
                yield sample
                if workload.fresh:
                    break


def run_rounds(
    workload: Workload, shared: Mapping[str, Cluster], options: argparse.Namespace
) -> Iterator[tuple[Sample, Sample]]:
    with contextlib.ExitStack() as stack:
        rounds = {
            name: stack.enter_context(contextlib.closing(sample_rounds(workload, name, shared.get(name), options)))
            for name in SERVERS
        }
        latest = {}
        for number in range(min(options.rounds, workload.most_rounds)):
            for name in sorted(SERVERS, reverse=number % 2 == 0):
                if name == "flowd" or number < workload.most_stock_rounds:
                    latest[name] = next(rounds[name])
            check_agreement(latest["stock"], latest["flowd"])
            yield latest["stock"], latest["flowd"]


def with_unit(value: float, unit: str) -> str:
    if value == 0:
        return "0"
    value = float(f"{value:.3g}")
    scale, prefix = next((entry for entry in PREFIXES if value >= entry[0]), PREFIXES[-1])
    return f"{value / scale:.3g} {prefix}{unit}"


@dataclasses.dataclass(frozen=True)
class Result:
    workload: Workload
    stock: float
    flowd: float
    ratios: list[float]
    limit: float | None

    @property
    def ratio(self) -> float:
        return self.stock / self.flowd

    def cells(self) -> list[str]:
        spread = f"{min(self.ratios):.2f}–{max(self.ratios):.2f}" if len(self.ratios) > 1 else ""
        figures = [with_unit(figure, self.workload.unit) for figure in (self.stock, self.flowd)]
        return [
            *figures,
            f"{self.ratio:.2f}×" if self.flowd else "",
            spread,
            f"{self.limit:.1f}×" if self.limit else "",
        ]


def measure_row(workload: Workload, shared: Mapping[str, Cluster], options: argparse.Namespace) -> Result:
    pairs = list(run_rounds(workload, shared, options))
    stock, flowd = (statistics.median(sample.figure for sample in samples) for samples in zip(*pairs, strict=True))
    least = limits.least_seconds(workload.measure, pairs[0][0], options.seconds, options.across_hosts)
    ratios = [first.figure / second.figure for first, second in pairs if second.figure]
    return Result(workload, stock, flowd, ratios, stock / least if least else None)


def measure_table(table: Table, rows: list[Workload], options: argparse.Namespace, failures: list[str]) -> list[Result]:
    has_limits = any(limits.applies_to(row.measure) for row in table.rows)
    columns = 5 if has_limits else 4 if any(row.most_rounds > 1 for row in table.rows) else 3

    def print_row(title: str, *cells: str) -> None:
        print("|", " | ".join([title, *[*cells, "", ""][:columns]]), "|", flush=True)

    print()
    print_row("Across network namespaces" if options.across_hosts else table.title, *HEADINGS)
    print_row("---", *["---:"] * columns)
    results = []
    with contextlib.ExitStack() as stack:
        shared = {
            name: stack.enter_context(start_cluster(ONE_TASK, name, options.across_hosts))
            for name in SERVERS
            if table.shares_servers and any(row.jobs == ONE_TASK for row in rows)
        }
        for row in rows:
            try:
                results.append(measure_row(row, shared if row.jobs == ONE_TASK else {}, options))
                print_row(row.title, *results[-1].cells())
            except (ClusterError, Disagreement, grpc.RpcError, tf.errors.OpError) as error:
                print_row(row.title, "", "", "failed")
                failures.append(f"{row.name}: {getattr(error, 'message', error)}")
    if table.is_headline and len(results) == len(table.rows):
        mean = statistics.geometric_mean(result.ratio for result in results)
        limit = statistics.geometric_mean(result.limit for result in results if result.limit)
        print_row("Geometric mean", "", "", f"{mean:.2f}×", "", f"{limit:.1f}×")
    seconds = {result.workload.name: result.flowd for result in results}
    if {SMALL_GRAPH.name, LARGE_GRAPH.name} <= seconds.keys():
        growth = seconds[LARGE_GRAPH.name] / seconds[SMALL_GRAPH.name]
        print(f"\nTen times the nodes take flowd {growth:.1f} times as long.")
    return results


def parse_arguments() -> argparse.Namespace:
    listing = [f"{table.name}:\n" + "".join(f"  {row.name:19}{row.title}\n" for row in table.rows) for table in TABLES]
    parser = argparse.ArgumentParser(
        prog="./bootstrap bench",
        description=__doc__,
        epilog="tables and their rows:\n\n" + "\n".join(listing),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="the tables or rows to measure (default: all)")
    parser.add_argument("--rounds", type=int, default=5, help="at most; slow rows have fewer (default: %(default)s)")
    parser.add_argument("--seconds", type=float, default=0.5, help="to repeat a step for, each round (default: 0.5)")
    parser.add_argument(
        "--across-hosts",
        action="store_true",
        help="measure the cluster table with each task in a network namespace, and no shared memory; needs root",
    )
    parser.add_argument("--chart", type=pathlib.Path, metavar="FILE", help="draw the headline rows as SVG")
    arguments = parser.parse_args()
    known = {table.name for table in TABLES} | {row.name for table in TABLES for row in table.rows}
    if unknown := set(arguments.names) - known:
        parser.error(f"no such table or row: {', '.join(sorted(unknown))}; --help lists them")
    if arguments.rounds < 1 or not arguments.seconds > 0:
        parser.error("--rounds and --seconds must be positive")
    arguments.names = set(arguments.names) or ({CLUSTER.name} if arguments.across_hosts else known)
    return arguments


def main() -> None:
    options = parse_arguments()
    if options.across_hosts:
        hosts.enter_own_network()
    exit_on_signals()
    tf.logging.set_verbosity(tf.logging.ERROR)
    tf.disable_eager_execution()

    print(f"TensorFlow {tf.__version__}, {len(os.sched_getaffinity(0))} cores shared with the client.")
    print(machine.describe(options.across_hosts))
    bars: list[chart.Bar] = []
    failures: list[str] = []
    for table in TABLES:
        if rows := [row for row in table.rows if {table.name, row.name} & options.names]:
            results = measure_table(table, rows, options, failures)
            bars += [(row.workload.title, row.ratio, row.limit) for row in results if table.is_headline]
    if options.chart:
        options.chart.write_text(chart.draw(bars))
    if failures:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    main()
