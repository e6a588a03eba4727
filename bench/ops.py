"""Times single ops on large inputs, on TensorFlow's own server and on flowd, and prints a Markdown table.

Inputs are held in variables and results are not fetched, except once to check that the servers agree. The servers take
turns, and a figure is the least of a server's turns, each the median of its steps. A ratio above 1 favours flowd. A row
below 1 gives both servers more turns. The exit status is 1 if a row fails or is slower than stock by more than 20%. The
rows are in bench/ops_*.py.

TensorFlow's server accepts anyone on every interface while it runs, so use a machine on a network that you trust.
"""

import argparse
import contextlib
import importlib
import os
import pathlib
import re
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

os.environ["NO_GCE_CHECK"] = "true"  # Or TensorFlow probes a cloud metadata address.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import numpy as np
import tensorflow.compat.v1 as tf

from bench.__main__ import SERVERS, Disagreement, with_unit
from bench.op_row import Row
from bench.signals import exit_on_signals
from examples.local_cluster import local_cluster

TURNS = 3
ALLOWED_SLOWDOWN = 1.2


def find_rows(pattern: str) -> list[Row]:
    files = sorted(pathlib.Path(__file__).parent.glob("ops_*.py"))
    tables = {file.stem: importlib.import_module(f"bench.{file.stem}").ROWS for file in files}
    return [row for name, rows in tables.items() for row in rows if re.search(pattern, f"{name} {row.title}", re.I)]


def check_agreement(stock: Sequence[Any], flowd: Sequence[Any], tolerance: float | None) -> None:
    for number, (expected, actual) in enumerate(zip(map(np.asarray, stock), map(np.asarray, flowd), strict=True)):
        if tolerance is None:
            same = actual.shape == expected.shape and actual.dtype.kind == expected.dtype.kind
        elif (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
            same = False
        elif expected.dtype.kind in "fcV":
            wide = np.promote_types(expected.dtype, np.float32)
            same = np.allclose(actual.astype(wide), expected.astype(wide), tolerance, tolerance, equal_nan=True)
        else:
            same = np.array_equal(actual, expected)
        if not same:
            raise Disagreement(f"result {number} differs from stock's")


def median_step(step: Callable[[], object], seconds: float) -> float:
    times = [time.perf_counter()]
    while len(times) == 1 or times[-1] - times[0] < seconds:
        step()
        times.append(time.perf_counter())
    return float(statistics.median(np.diff(times)))


def measure(row: Row, targets: Sequence[str], seconds: float) -> list[float]:
    with tf.Graph().as_default(), contextlib.ExitStack() as stack:
        arrays = [np.asarray(value) for value in row.inputs(np.random.default_rng(0))]
        feeds = {tf.placeholder(tf.as_dtype(array.dtype), array.shape): array for array in arrays}
        variables = [tf.Variable(placeholder, use_resource=True) for placeholder in feeds]
        results = tf.nest.flatten(row.build(*variables), expand_composites=True)
        tensors = [result for result in results if isinstance(result, tf.Tensor)]
        operations = [result if isinstance(result, tf.Operation) else result.op for result in results]
        comparable = [tensor for tensor in tensors if tensor.dtype not in (tf.variant, tf.resource)]
        # An op without results is judged by what it leaves in its variables.
        with tf.control_dependencies(operations):
            checked = comparable if tensors else [variable.read_value() for variable in variables]
        initializers = [tf.global_variables_initializer(), tf.tables_initializer()]

        config = tf.ConfigProto(isolate_session_state=True)
        sessions = [stack.enter_context(tf.Session(target, config=config)) for target in targets]
        for session in sessions:
            session.run(initializers, feeds)
        check_agreement(sessions[0].run(checked), sessions[1].run(checked), row.tolerance)
        steps = [session.make_callable(operations) for session in sessions]
        turns = [[median_step(step, seconds / TURNS) for step in steps] for _ in range(TURNS)]
        if min(stock for stock, _ in turns) < min(flowd for _, flowd in turns):
            turns += [[median_step(step, seconds / TURNS) for step in steps] for _ in range(2 * TURNS)]
        return [min(figures) for figures in zip(*turns, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m bench.ops", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("filter", nargs="?", default="", help="a regular expression for a row's title or file name")
    parser.add_argument("--seconds", type=float, default=0.15, help="to time a row on a server (default: %(default)s)")
    arguments = parser.parse_args()
    try:
        rows = find_rows(arguments.filter)
    except re.error as error:
        parser.error(f"bad filter: {error}")
    if not rows:
        parser.error(f"no row matches {arguments.filter}")
    exit_on_signals()
    tf.logging.set_verbosity(tf.logging.ERROR)
    tf.disable_eager_execution()

    def print_row(*cells: str) -> None:
        print("|", " | ".join(cells), "|", flush=True)

    problems, ratios = [], {}
    with contextlib.ExitStack() as stack:
        clusters = [stack.enter_context(local_cluster({"worker": 1}, SERVERS[name])) for name in ("stock", "flowd")]
        print(f"TensorFlow {tf.__version__}, {len(os.sched_getaffinity(0))} cores shared with the client.\n")
        print_row("Op", "Stock", "flowd", "Ratio")
        print_row("---", *["---:"] * 3)
        for row in rows:
            try:
                stock, flowd = measure(row, [cluster.chief.target for cluster in clusters], arguments.seconds)
            except (Disagreement, tf.errors.OpError) as error:
                print_row(row.title, "", "", "failed")
                problems.append(f"Failed: {row.title}: {getattr(error, 'message', error)}")
                continue
            print_row(row.title, with_unit(stock, "s"), with_unit(flowd, "s"), f"{stock / flowd:.2f}×")
            ratios[row.title] = stock / flowd
            if flowd > ALLOWED_SLOWDOWN * stock:
                problems.append(f"Slow: {row.title}")
    slower = sorted((ratio, title) for title, ratio in ratios.items() if ratio < 1)
    if ratios:
        print(f"\nOf {len(ratios)} ops the median ratio is {statistics.median(ratios.values()):.1f}×.")
    if slower:
        print("\n| Slower than stock | Ratio |\n| --- | ---: |")
    for ratio, title in slower:
        print_row(title, f"{ratio:.2f}×")
    if problems:
        sys.exit("\n" + "\n".join(problems))


if __name__ == "__main__":
    main()
