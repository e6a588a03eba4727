"""The least that a step could take on this machine: the client's own time, the arithmetic, and the bytes."""

import dataclasses
import functools
import math
import pathlib
import timeit
from collections.abc import Iterator

import numpy as np
import tensorflow.compat.v1 as tf
from tensorflow.python.framework import ops

from bench import graphs
from bench.workloads import Steps, mean_seconds
from examples.local_cluster import BUILD, Addresses, local_cluster

PRODUCTS = {"MatMul", "BatchMatMulV2", "Conv2D", "Conv2DBackpropInput", "Conv2DBackpropFilter"}
GEMM_SIZE = 2048
COPY_BYTES = 256 << 20


@dataclasses.dataclass(frozen=True)
class Machine:
    flops_per_second: float
    bytes_per_second: float


@functools.cache
def measure_machine() -> Machine:
    """NumPy's best times for a product on all cores, and for a copy on one."""
    matrix, source, target = np.ones((GEMM_SIZE, GEMM_SIZE), "f"), np.ones(COPY_BYTES, "B"), np.ones(COPY_BYTES, "B")
    product = min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=8))
    copy = min(timeit.repeat(lambda: np.copyto(target, source), number=1, repeat=8))
    return Machine(2 * GEMM_SIZE**3 / product, COPY_BYTES / copy)


def needed_ops(step: graphs.Step) -> Iterator[tf.Operation]:
    """Leaves out what is only waited for, such as the gradient of the input."""
    seen, to_visit = set(), [(op, True) for op in [step.fetch.op, *step.targets]]
    while to_visit:
        op, is_read = entry = to_visit.pop()
        if entry in seen:
            continue
        seen.add(entry)
        if is_read := is_read or op.op_def.is_stateful or "Apply" in op.type:
            yield op
        to_visit += [(tensor.op, is_read) for tensor in op.inputs] + [(other, False) for other in op.control_inputs]


def count_flops(step: graphs.Step) -> float | None:
    """None if a product's shape is not known. Those in the body of a loop are not seen."""
    products = {op for op in needed_ops(step) if op.type in PRODUCTS}
    if not all(tensor.shape.is_fully_defined() for op in products for tensor in [*op.inputs, *op.outputs]):
        return None
    return math.fsum(ops.get_stats_for_node_def(op.graph, op.node_def, "flops").value or 0 for op in products)


def nested(number: int, payload: bytes) -> bytes:
    """A length-delimited protobuf field. TensorFlow's wheel has no classes for the master's messages."""
    size, length = len(payload), b""
    while size >= 0x80:
        length, size = length + bytes([size & 0x7F | 0x80]), size >> 7
    return bytes([number << 3 | 2]) + length + bytes([size]) + payload


def canned_command(addresses: Addresses, job: str, index: int, directory: pathlib.Path) -> list[str]:
    return [str(BUILD / "bench/canned-server"), addresses[job][index], str(directory)]


def client_seconds(steps: Steps, step: graphs.Step, result: np.ndarray, duration: float) -> float:
    tensor = tf.make_tensor_proto(result).SerializeToString()
    with local_cluster({"worker": 1}, canned_command) as cluster:
        (cluster.directory / "CreateSession").write_bytes(nested(1, b"canned"))
        (cluster.directory / "RunStep").write_bytes(nested(1, nested(1, step.fetch.name.encode()) + nested(2, tensor)))
        (cluster.directory / "RunCallable").write_bytes(nested(1, tensor))
        with tf.Session(cluster.chief.target) as session:
            run = steps.prepare(session, step)
            run()
            return min(mean_seconds(run, duration / 2) for _ in range(3))


def limit_seconds(steps: Steps, result: np.ndarray, duration: float) -> float | None:
    machine = measure_machine()
    with tf.Graph().as_default():
        step = steps.build()
        if (flops := count_flops(step)) is None:
            return None
        return (
            client_seconds(steps, step, result, duration)
            + (flops * steps.repeats + steps.loop_flops) / machine.flops_per_second
            + steps.moved_bytes / machine.bytes_per_second
        )
