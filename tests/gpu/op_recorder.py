"""A pytest plugin that saves what the op tests compare, so that one list of cases serves the CPU and the GPU."""

import re

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from harness import Comparison

from tests.gpu.case import TOLERANCES, difference
from tests.gpu.record import PORTABLE, make_case, portable

# Larger cases are about the CPU's threads, and would not fit in the kit.
MOST_BYTES = 400_000


def computes_on_gpu(op, gpu_ops):
    return op.type in gpu_ops and any(x.dtype.base_dtype.name in TOLERANCES for x in [*op.inputs, *op.outputs])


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
        feeds = dict(zip(placeholders, inputs, strict=True))
        ops = {op.type for op in graph.get_operations() if computes_on_gpu(op, self.recorder.gpu_ops)}
        if ops <= {"Const", "Identity", "Placeholder"} or any(x.dtype == tf.string for x in placeholders):
            return
        fetched = tf.nest.flatten(fetches)
        if not all(isinstance(fetch, tf.Tensor) for fetch in fetched):
            return

        def checkable(tensor, wanted, got):
            """What the test itself is lenient about, such as an unspecified output, is left out."""
            if tensor.dtype.base_dtype.name not in PORTABLE or tensor.op.type == "Const":
                return False
            agrees = not difference(portable(got), portable(wanted), TOLERANCES.get(tensor.dtype.base_dtype.name, 0))
            self.recorder.left_out += not agrees
            return agrees

        initializers = [variable.initializer for variable in graph.get_collection(tf.GraphKeys.GLOBAL_VARIABLES)]
        steps = [(feeds, initializers, {})] if initializers else []
        for stock, flowd in zip(on_stock, on_flowd, strict=True):
            rows = zip(fetched, tf.nest.flatten(stock), tf.nest.flatten(flowd), strict=True)
            values = {tensor: wanted for tensor, wanted, got in rows if checkable(tensor, wanted, got)}
            steps.append((feeds, [tensor.op for tensor in fetched if tensor not in values], values))
        size = sum(np.asarray(x).nbytes for x in [*inputs, *(x for _, _, values in steps for x in values.values())])
        if steps[-1][2] and size <= MOST_BYTES:
            self.count += 1
            make_case(graph, steps).save(self.recorder.directory / f"{self.name}-{self.count}.npz")
            self.recorder.covered |= ops


class OpRecorder:
    def __init__(self, directory):
        self.directory, self.gpu_ops, self.covered, self.left_out = directory, set(), set(), 0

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
