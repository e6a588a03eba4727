"""The graphs that span tasks."""

from collections.abc import Callable

import tensorflow.compat.v1 as tf

from bench.graphs import Step, normal


def on_parameter_server(build: Callable[[], Step]) -> Callable[[], Step]:
    def build_there() -> Step:
        with tf.device(tf.train.replica_device_setter(ps_tasks=1)):
            return build()

    return build_there


def remote_scalar() -> Step:
    with tf.device("/job:worker"):
        x = tf.placeholder(tf.float32, [])
    with tf.device("/job:ps"):
        return Step(x + 1, {x: normal()})


def remote_add() -> Step:
    with tf.device("/job:worker"):
        values = tf.Variable(tf.random.stateless_uniform([16_000_000], [0, 0]))
    with tf.device("/job:ps"):
        total = tf.Variable(tf.zeros(values.shape))
        return Step(total.assign_add(values)[-8:])


def all_reduce(size: int, count: int = 1) -> Callable[[], Step]:
    """Two workers sum `count` variables of `size` bytes each. Only a few elements of one result leave them."""

    def total(task: int, number: int) -> tf.Tensor:
        with tf.device(f"/job:worker/task:{task}"):
            values = tf.Variable(tf.random.stateless_uniform([size // 4], [task, number]))
            keys = {"group_size": 2, "group_key": 1, "instance_key": 1 + number}
            return tf.raw_ops.CollectiveReduceV2(input=values, **keys, ordering_token=[], merge_op="Add", final_op="Id")

    def build() -> Step:
        first, *others = [total(task, number) for task in range(2) for number in range(count)]
        with tf.device(first.device):
            return Step(first[-8:], targets=[other.op for other in others])

    return build
