"""A pytest plugin that saves what the op tests compare, so that one list of cases serves the CPU and the GPU."""

import re

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from harness import Comparison
from tensorflow.python.util import nest

from tests.gpu.case import TOLERANCES, difference
from tests.gpu.record import PORTABLE, make_case, portable

# Larger cases are about the CPU's threads, and would not fit in the kit.
MOST_BYTES_OF_A_FETCH = 600_000
MOST_BYTES = 1_500_000
TRIVIAL = {"Const", "Identity", "Placeholder"}


def ancestors(op, initializers):
    found, pending = set(), [op]
    while pending:
        if (op := pending.pop()) not in found:
            found.add(op)
            pending += [*(x.op for x in op.inputs), *op.control_inputs, initializers.get(op, op)]
    return found


def agree(fetch, actual, expected):
    return not difference(portable(actual), portable(expected), TOLERANCES.get(fetch.dtype.base_dtype.name, 0))


class RecordingComparison(Comparison):
    def __init__(self, server, recorder, name):
        super().__init__(server)
        self.recorder, self.name, self.count = recorder, name, 0

    def _runners(self, build, inputs):
        built, results = {}, {}

        def remember(*placeholders):
            built.update(graph=tf.get_default_graph(), placeholders=placeholders, fetches=build(*placeholders))
            return built["fetches"]

        run = super()._runners(remember, inputs)

        def run_and_record(target, steps):
            results[target] = run(target, steps)
            if len(results) == 2:
                self.save(inputs, results[""], results[self.server.target], **built)
            return results[target]

        return run_and_record

    def save(self, inputs, on_stock, on_flowd, graph, placeholders, fetches):
        given = {placeholder.op: value for placeholder, value in zip(placeholders, inputs, strict=True)}
        initializers = {v.op: v.initializer for v in graph.get_collection(tf.GraphKeys.GLOBAL_VARIABLES)}
        stock, flowd = ([nest.flatten_up_to(fetches, step) for step in steps] for steps in (on_stock, on_flowd))
        kept, needed, size = {}, set(), 0
        for number, fetch in enumerate(nest.flatten(fetches)):
            if not isinstance(fetch, tf.Tensor) or fetch.dtype.base_dtype.name not in PORTABLE:
                continue
            ops = ancestors(fetch.op, initializers)
            feeds = ops & given.keys()
            if not self.recorder.on_gpu(ops) - TRIVIAL or any(op.outputs[0].dtype == tf.string for op in feeds):
                continue
            values = [step[number] for step in stock]
            # What the test itself is lenient about, such as an unspecified output.
            if not all(agree(fetch, step[number], value) for step, value in zip(flowd, values, strict=True)):
                self.recorder.left_out += 1
                continue
            more = sum(np.asarray(x).nbytes for x in [*values, *(given[op] for op in feeds - needed)])
            if more <= MOST_BYTES_OF_A_FETCH and size + more <= MOST_BYTES:
                kept[fetch], needed, size = values, needed | ops, size + more
        if not kept:
            return

        feeds = {op.outputs[0]: value for op, value in given.items() if op in needed}
        first = [initializer for variable, initializer in initializers.items() if variable in needed]
        steps = [(feeds, [], {fetch: values[i] for fetch, values in kept.items()}) for i in range(len(stock))]
        self.count += 1
        case = make_case(graph, [(feeds, first, {}), *steps] if first else steps)
        case.save(self.recorder.directory / f"{self.name}-{self.count}.npz")
        self.recorder.covered |= self.recorder.on_gpu(needed)


class OpRecorder:
    def __init__(self, directory):
        self.directory, self.gpu_ops, self.covered, self.left_out = directory, set(), set(), 0

    def on_gpu(self, ops):
        """The types of those that have a GPU kernel and floats to use it on."""
        return self.gpu_ops & {
            op.type for op in ops if any(x.dtype.base_dtype.name in TOLERANCES for x in [*op.inputs, *op.outputs])
        }

    def pytest_collection_modifyitems(self, items):
        items[:] = [item for item in items if "compare" in item.fixturenames]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self, item):
        server = item.funcargs["compare"].server
        self.gpu_ops = self.gpu_ops or {op["name"] for op in server.json("ops")["ops"] if op["gpu"]}
        name = re.sub(r"\W+", "-", f"{item.path.stem} {item.name}".replace("test_", "")).strip("-")
        item.funcargs["compare"] = RecordingComparison(server, self, name)

    def pytest_terminal_summary(self, terminalreporter):
        terminalreporter.line(f"Left out {self.left_out} results in which flowd's CPU and stock may differ.")
        terminalreporter.line(f"GPU ops in no recorded op test: {' '.join(sorted(self.gpu_ops - self.covered))}")
