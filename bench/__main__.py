"""Times flowd beside TensorFlow's own server, from the same client, and prints a Markdown table.

Each row starts both servers afresh, and in each of its rounds they take turns to go first. A figure is the median of
the rounds, and a ratio above 1 favours flowd. The range is that of the rounds' own ratios. The limit is the ratio of a
server that took no time but for arithmetic and copying. A row fails if the results disagree.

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
from collections.abc import Iterator

os.environ["NO_GCE_CHECK"] = "true"  # Or TensorFlow probes a cloud metadata address.
os.environ["no_grpc_proxy"] = "127.0.0.1,10.77.0.0/24"  # noqa: SIM112
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import grpc
import numpy as np
import tensorflow.compat.v1 as tf

from bench import chart, hosts, limits
from bench.workloads import GROUPS, Sample, Steps, Workload
from examples.local_cluster import (
    Addresses,
    Cluster,
    ClusterError,
    TaskCommand,
    exit_on_signals,
    flowd_command,
    local_cluster,
)

TOLERANCE = 1e-4
HEADLINE_GROUPS = {"One task", "Cluster"}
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
def start_cluster(workload: Workload, server: str, across_hosts: bool) -> Iterator[Cluster]:
    with contextlib.ExitStack() as stack:
        command, addresses = SERVERS[server], None
        if across_hosts:
            network = stack.enter_context(hosts.Hosts(workload.jobs))
            flags = [f"--allow={hosts.CLIENT}", "--shared-memory=no"] if server == "flowd" else []
            command, addresses = network.launcher(command, *flags), network.addresses
        yield stack.enter_context(local_cluster(workload.jobs, command, addresses))


def run_rounds(workload: Workload, options: argparse.Namespace) -> Iterator[tuple[Sample, Sample]]:
    with contextlib.ExitStack() as servers:
        clusters: dict[str, Cluster] = {}
        for number in range(min(options.rounds, workload.most_rounds)):
            samples = {}
            for name in sorted(SERVERS, reverse=number % 2 == 0):
                if workload.fresh or name not in clusters:
                    clusters[name] = servers.enter_context(start_cluster(workload, name, options.across_hosts))
                with tf.Graph().as_default():
                    samples[name] = workload.measure(clusters[name], options.seconds)
            check_agreement(samples["stock"], samples["flowd"])
            yield samples["stock"], samples["flowd"]


def with_unit(value: float, unit: str) -> str:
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
        return [*figures, f"{self.ratio:.2f}×", spread, f"{self.limit:.1f}×" if self.limit else ""]


def measure_row(workload: Workload, options: argparse.Namespace) -> Result:
    pairs = list(run_rounds(workload, options))
    stock, flowd = (statistics.median(sample.figure for sample in samples) for samples in zip(*pairs, strict=True))
    least = None
    if isinstance(workload.measure, Steps):
        least = limits.limit_seconds(workload.measure, pairs[0][0].results[0], options.seconds)
    limit = stock / least if least else None
    return Result(workload, stock, flowd, [first.figure / second.figure for first, second in pairs], limit)


def print_row(title: str, cells: list[str]) -> None:
    print(f"| {title:42} |", *(f"{cell:>11} |" for cell in [*cells, *[""] * 5][:5]), flush=True)


def measure_group(
    title: str, workloads: list[Workload], options: argparse.Namespace, failures: list[str]
) -> list[Result]:
    print()
    print_row(title, ["Stock", "flowd", "Ratio", "Range", "Limit"])
    print_row("---", ["---:"] * 5)
    results = []
    for workload in workloads:
        try:
            results.append(measure_row(workload, options))
            print_row(workload.title, results[-1].cells())
        except (ClusterError, Disagreement, grpc.RpcError, tf.errors.OpError) as error:
            print_row(workload.title, ["", "", "failed"])
            failures.append(f"{workload.name}: {getattr(error, 'message', error)}")
    if title in HEADLINE_GROUPS and len(results) == len(GROUPS[title]):
        mean = statistics.geometric_mean(result.ratio for result in results)
        limit = statistics.geometric_mean(result.limit for result in results if result.limit)
        print_row("Geometric mean", ["", "", f"{mean:.2f}×", "", f"{limit:.1f}×"])
    return results


def parse_arguments() -> argparse.Namespace:
    titles = {workload.name: workload.title for workloads in GROUPS.values() for workload in workloads}
    parser = argparse.ArgumentParser(
        prog="./bootstrap bench",
        description=__doc__,
        epilog="rows:\n" + "\n".join(f"  {name:18}{title}" for name, title in titles.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help="the rows to measure (default: all)")
    parser.add_argument("--rounds", type=int, default=5, help="at most; slow rows have fewer (default: %(default)s)")
    parser.add_argument("--seconds", type=float, default=0.5, help="to repeat a step for, each round (default: 0.5)")
    parser.add_argument(
        "--across-hosts",
        action="store_true",
        help="measure the cluster rows with each task in a network namespace, and no shared memory; needs root",
    )
    parser.add_argument("--chart", type=pathlib.Path, metavar="FILE", help="draw the headline rows as SVG")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(titles):
        parser.error(f"no such row: {', '.join(sorted(unknown))}; --help lists them")
    if arguments.rounds < 1 or not arguments.seconds > 0:
        parser.error("--rounds and --seconds must be positive")
    arguments.rows = arguments.rows or ([row.name for row in GROUPS["Cluster"]] if arguments.across_hosts else titles)
    return arguments


def main() -> None:
    options = parse_arguments()
    if options.across_hosts:
        hosts.enter_own_network()
    exit_on_signals()
    tf.logging.set_verbosity(tf.logging.ERROR)
    tf.disable_eager_execution()

    machine = limits.measure_machine()
    print(f"TensorFlow {tf.__version__}, {len(os.sched_getaffinity(0))} cores shared with the client.")
    print(f"Products: {machine.flops_per_second / 1e9:.0f} GFLOP/s. Copies: {machine.bytes_per_second / 1e9:.1f} GB/s.")
    bars: list[chart.Bar] = []
    failures: list[str] = []
    for title, workloads in GROUPS.items():
        if chosen := [workload for workload in workloads if workload.name in options.rows]:
            results = measure_group(title, chosen, options, failures)
            bars += [(row.workload.title, row.ratio, row.limit) for row in results if title in HEADLINE_GROUPS]
    if options.chart:
        options.chart.write_text(chart.draw(bars))
    if failures:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    main()
