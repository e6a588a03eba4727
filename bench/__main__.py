"""Times flowd beside TensorFlow's own server, from the same client, and prints a Markdown table.

Each round starts each server afresh, and the two take turns to go first. A figure is the median of the rounds, and a
ratio above 1 favours flowd. The range is that of the rounds' own ratios. A row fails if the results disagree.

TensorFlow's server accepts anyone on every interface while it runs, so use a machine on a network that you trust.
"""

import argparse
import json
import os
import pathlib
import statistics
import sys

os.environ["NO_GCE_CHECK"] = "true"  # Or TensorFlow probes a cloud metadata address.
os.environ["no_grpc_proxy"] = "127.0.0.1"  # noqa: SIM112
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import grpc
import numpy as np
import tensorflow.compat.v1 as tf

from bench.workloads import WORKLOADS, Sample, Workload
from examples.local_cluster import Addresses, ClusterError, exit_on_signals, flowd_command, local_cluster

TOLERANCE = 1e-4
PREFIXES = [(1e9, "G"), (1e6, "M"), (1e3, "k"), (1, ""), (1e-3, "m"), (1e-6, "µ")]


class Disagreement(Exception):
    pass


def stock_command(addresses: Addresses, job: str, index: int, _: pathlib.Path) -> list[str]:
    script = pathlib.Path(__file__).with_name("stock_server.py")
    return [sys.executable, str(script), json.dumps(addresses), job, str(index)]


SERVERS = {"stock": stock_command, "flowd": flowd_command}


def check_agreement(stock: Sample, flowd: Sample) -> None:
    for expected, actual in zip(stock.results, flowd.results, strict=True):
        same_type = (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if not (same_type and np.allclose(actual, expected, rtol=TOLERANCE, atol=TOLERANCE)):
            raise Disagreement(f"flowd gave {actual!r}, and stock {expected!r}")


def run_round(workload: Workload, number: int, seconds: float) -> tuple[float, float]:
    samples = {}
    for name in sorted(SERVERS, reverse=number % 2 == 0):
        with tf.Graph().as_default(), local_cluster(workload.jobs, SERVERS[name]) as cluster:
            samples[name] = workload.measure(cluster, seconds)
    check_agreement(samples["stock"], samples["flowd"])
    return samples["stock"].figure, samples["flowd"].figure


def with_unit(value: float, unit: str) -> str:
    value = float(f"{value:.3g}")
    scale, prefix = next((entry for entry in PREFIXES if value >= entry[0]), PREFIXES[-1])
    return f"{value / scale:.3g} {prefix}{unit}"


def measure_row(workload: Workload, rounds: int, seconds: float) -> list[str]:
    pairs = [run_round(workload, number, seconds) for number in range(rounds)]
    ratios = [stock / flowd for stock, flowd in pairs]
    stock, flowd = (statistics.median(figures) for figures in zip(*pairs, strict=True))
    spread = f"{min(ratios):.2f}–{max(ratios):.2f}"
    return [with_unit(stock, workload.unit), with_unit(flowd, workload.unit), f"{stock / flowd:.2f}×", spread]


def print_row(title: str, cells: list[str]) -> None:
    width = max(len(workload.title) for workload in WORKLOADS)
    print(f"| {title:{width}} |", *(f"{cell:>13} |" for cell in cells), flush=True)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./bootstrap bench",
        description=__doc__,
        epilog="rows:\n" + "\n".join(f"  {workload.name:16}{workload.title}" for workload in WORKLOADS),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help="the rows to measure (default: all)")
    parser.add_argument("--rounds", type=int, default=5, help="default: %(default)s")
    parser.add_argument("--seconds", type=float, default=1, help="to repeat a step for, each round (default: 1)")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - {workload.name for workload in WORKLOADS}:
        parser.error(f"no such row: {', '.join(sorted(unknown))}; --help lists them")
    if arguments.rounds < 1 or not arguments.seconds > 0:
        parser.error("--rounds and --seconds must be positive")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    exit_on_signals()
    tf.logging.set_verbosity(tf.logging.ERROR)
    tf.disable_eager_execution()

    cores = len(os.sched_getaffinity(0))
    print(f"TensorFlow {tf.__version__}, {cores} cores shared with the client, median of {arguments.rounds} rounds.\n")
    print_row("Workload", ["Stock", "flowd", "Ratio", "Range"])
    print_row("---", ["---:"] * 4)
    failures = []
    for workload in WORKLOADS:
        if arguments.rows and workload.name not in arguments.rows:
            continue
        try:
            print_row(workload.title, measure_row(workload, arguments.rounds, arguments.seconds))
        except (ClusterError, Disagreement, grpc.RpcError, tf.errors.OpError) as error:
            print_row(workload.title, ["", "", "failed", ""])
            failures.append(f"{workload.name}: {getattr(error, 'message', error)}")
    if failures:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    main()
