"""The least that a step could take on this machine: the client's own time, the arithmetic, and the bytes."""

import math
import pathlib
from collections.abc import Iterable, Iterator

import numpy as np
import tensorflow.compat.v1 as tf
from tensorflow.python.framework import ops
from tensorflow.python.ops import while_v2

from bench import graphs, machine
from bench.measures import CHECKPOINT_BYTES, Measure, Sample, Save, Steps, mean_seconds
from examples.local_cluster import BUILD, Addresses, local_cluster

PRODUCTS = {"MatMul", "BatchMatMulV2", "Conv2D", "Conv2DBackpropInput", "Conv2DBackpropFilter"}
LOOPS = {"While", "StatelessWhile"}


def walk(read: Iterable[tf.Operation]) -> Iterator[tf.Operation]:
    """The ops that these need. Leaves out what is only waited for, such as the gradient of the input."""
    seen, to_visit = set(), [(op, True) for op in read]
    while to_visit:
        op, is_read = entry = to_visit.pop()
        if entry in seen:
            continue
        seen.add(entry)
        if is_read := is_read or op.op_def.is_stateful or "Apply" in op.type:
            yield op
        to_visit += [(tensor.op, is_read) for tensor in op.inputs] + [(other, False) for other in op.control_inputs]


def needed_in_body(loop: tf.Operation, needed: set[tf.Operation]) -> set[tf.Operation]:
    """For the loop's results that are read, and for the variables that those depend on."""
    body = while_v2._get_graph(loop, "body", "_body_graph")
    wanted = {index for index, result in enumerate(loop.outputs) if needed & set(result.consumers())}
    while True:
        inside = set(walk(body.outputs[index].op for index in wanted))
        if (read := {index for index, given in enumerate(body.inputs) if given.op in inside}) <= wanted:
            return inside
        wanted |= read


def count_iterations(loop: tf.Operation, step: graphs.Step) -> int:
    with tf.Session(config=tf.ConfigProto(allow_soft_placement=True)) as session:
        session.run(tf.global_variables_initializer())
        return int(session.run(loop.outputs[0], step.feeds))


def count_flops(needed: set[tf.Operation], step: graphs.Step) -> float:
    """Not a number if a product's shape is not known."""
    total = 0.0
    for op in needed:
        if op.type in PRODUCTS and not all(tensor.shape.is_fully_defined() for tensor in [*op.inputs, *op.outputs]):
            return math.nan
        if op.type in PRODUCTS:
            total += ops.get_stats_for_node_def(op.graph, op.node_def, "flops").value or 0
        elif op.type in LOOPS and (each := count_flops(needed_in_body(op, needed), step)):
            total += each * count_iterations(op, step)
    return total


def count_moved_bytes(needed: set[tf.Operation]) -> int:
    """Between tasks, of the tensors whose shapes are known."""

    def size(tensor: tf.Tensor) -> int:
        return (tensor.shape.num_elements() or 0) * tensor.dtype.size if tensor.dtype.is_numeric else 0

    def task(op: tf.Operation) -> tuple[str, int]:
        handles = [tensor.op for tensor in op.inputs if tensor.dtype == tf.resource]
        device = tf.DeviceSpec.from_string((handles[0] if handles else op).device)
        return device.job or "worker", device.task or 0

    crossing = {(tensor, task(op)) for op in needed for tensor in op.inputs if task(tensor.op) != task(op)}
    # Each of two members must get all of the other's values, or their sums.
    reduced = [op.inputs[0] for op in needed if op.type == "CollectiveReduceV2"]
    return sum(map(size, [*(tensor for tensor, _ in crossing if tensor.op.type != "Const"), *reduced]))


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


def applies_to(measure: Measure) -> bool:
    return isinstance(measure, Steps | Save)


def least_seconds(measure: Measure, sample: Sample, duration: float, across_hosts: bool) -> float | None:
    if not isinstance(measure, Steps):
        return machine.disk_seconds(CHECKPOINT_BYTES) if applies_to(measure) else None
    with tf.Graph().as_default():
        step = measure.build()
        needed = set(walk([step.fetch.op, *step.targets]))
        if math.isnan(flops := count_flops(needed, step)):
            return None
        moved = count_moved_bytes(needed)
        moving = (machine.network_seconds if across_hosts else machine.copy_seconds)(moved) if moved else 0
        work = flops / machine.flops_per_second() + moving
        return client_seconds(measure, step, sample.results[0], duration) + measure.repeats * work
