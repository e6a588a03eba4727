"""The graphs that are timed. Each function adds one to the default graph, with seeded data and weights."""

import dataclasses
import itertools
from collections.abc import Callable

import numpy as np
import tensorflow.compat.v1 as tf

LARGE_FLOATS = 30_000_000  # 120 MB


@dataclasses.dataclass(frozen=True)
class Step:
    fetch: tf.Tensor
    feeds: dict[tf.Tensor, np.ndarray] = dataclasses.field(default_factory=dict)
    targets: list[tf.Operation] = dataclasses.field(default_factory=list)


def normal(*shape: int) -> np.ndarray:
    return np.asarray(np.random.default_rng(shape).standard_normal(shape, np.float32))


def trivial() -> Step:
    x = tf.placeholder(tf.float32, [])
    return Step(x + 1, {x: normal()})


def tiny_ops() -> Step:
    x = y = tf.placeholder(tf.float32, [8])
    for _ in range(500):
        y = y * 0.999 + x
    return Step(y, {x: normal(8)})


def while_loop() -> Step:
    x = tf.placeholder(tf.float32, [])
    _, total = tf.while_loop(lambda i, _: i < 1000, lambda i, y: (i + 1, y * 0.999 + x), (0, x))
    return Step(total, {x: normal()})


def large_feed() -> Step:
    x = tf.placeholder(tf.float32, [LARGE_FLOATS])
    return Step(x[-8:], {x: normal(LARGE_FLOATS)})


def large_fetch() -> Step:
    row = normal(1000)
    return Step(tf.Variable(tf.tile(row, [LARGE_FLOATS // len(row)])).read_value())


def large_echo() -> Step:
    x = tf.placeholder(tf.float32, [LARGE_FLOATS])
    return Step(-x, {x: normal(LARGE_FLOATS)})


def weights(*shape: int) -> tf.Variable:
    return tf.Variable(normal(*shape) / np.float32(np.prod(shape[:-1]) ** 0.5))


def add_bias(x: tf.Tensor) -> tf.Tensor:
    return tf.nn.bias_add(x, tf.Variable(tf.zeros(x.shape[-1])))


def classifier_step(
    feeds: dict[tf.Tensor, np.ndarray],
    features: tf.Tensor,
    *hidden_units: int,
    optimizer: Callable[[float], tf.train.Optimizer] = tf.train.AdamOptimizer,
) -> Step:
    """Dense layers over `features`, and a step of the optimiser."""
    batch, width = features.shape
    for units_in, units_out in itertools.pairwise([width, *hidden_units]):
        features = tf.nn.relu(add_bias(features @ weights(units_in, units_out)))
    logits = add_bias(features @ weights(hidden_units[-1], 10))
    labels = tf.placeholder(tf.int64, [batch])
    loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits))
    # At this rate one batch is not learnt by heart while it is timed, which would leave only denormal gradients.
    train = optimizer(1e-5).minimize(loss)
    return Step(loss, {**feeds, labels: np.arange(batch) % 10}, [train])


def mlp() -> Step:
    x = tf.placeholder(tf.float32, [128, 784])
    return classifier_step({x: normal(*x.shape)}, x, 512, 256)


def cnn() -> Step:
    images = features = tf.placeholder(tf.float32, [64, 28, 28, 1])
    for channels in 32, 64:
        features = tf.nn.conv2d(features, weights(3, 3, features.shape[-1], channels), 1, "SAME")
        features = tf.nn.max_pool2d(tf.nn.relu(add_bias(features)), 2, 2, "VALID")
    return classifier_step({images: normal(*images.shape)}, tf.reshape(features, [64, 7 * 7 * 64]), 128)


def recommender() -> Step:
    """Four tables of 100,000 rows, of which a step reads and updates a few."""
    ids = [tf.placeholder(tf.int64, [256]) for _ in range(4)]
    rows = [tf.nn.embedding_lookup(tf.Variable(tf.tile(normal(1000, 32), [100, 1])), column) for column in ids]
    rng = np.random.default_rng(0)
    feeds = {column: rng.integers(0, 100_000, column.shape) for column in ids}
    return classifier_step(feeds, tf.concat(rows, 1), 64, optimizer=tf.train.AdagradOptimizer)


def on_parameter_server(build: Callable[[], Step]) -> Callable[[], Step]:
    def build_there() -> Step:
        with tf.device(tf.train.replica_device_setter(ps_tasks=1)):
            return build()

    return build_there


def all_reduce(size: int) -> Callable[[], Step]:
    """Two workers sum a variable of `size` bytes each. Only a few elements of the result leave them."""

    def build() -> Step:
        totals = []
        for task in range(2):
            with tf.device(f"/job:worker/task:{task}"):
                values = tf.Variable(tf.random.stateless_uniform([size // 4], [task, 0]))
                keys = {"group_size": 2, "group_key": 1, "instance_key": 1}
                totals.append(
                    tf.raw_ops.CollectiveReduceV2(
                        input=values, **keys, ordering_token=[], merge_op="Add", final_op="Id"
                    )
                )
        with tf.device(totals[0].device):
            return Step(totals[0][-8:], targets=[totals[1].op])

    return build
