"""The graphs that are timed. Each function adds one to the default graph, with seeded data and weights."""

import dataclasses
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
    _, total = tf.while_loop(lambda i, _: i < 3000, lambda i, y: (i + 1, y * 0.999 + x), (0, x))
    return Step(total, {x: normal()})


def many_nodes(count: int) -> Callable[[], Step]:
    """Each reads the one before it and an earlier one. They are imported, since making them in Python takes long."""

    def build() -> Step:
        x, definition = tf.placeholder(tf.float32, [8]), tf.GraphDef()
        definition.node.add(name="n0", op="Placeholder").attr["dtype"].type = tf.float32.as_datatype_enum
        for number, other in enumerate(np.random.default_rng(0).integers(range(1, count)), 1):
            op = ["Maximum", "Sub", "Minimum"][number % 3]
            node = definition.node.add(name=f"n{number}", op=op, input=[f"n{number - 1}", f"n{other}"])
            node.attr["T"].type = tf.float32.as_datatype_enum
        return Step(tf.import_graph_def(definition, {"n0": x}, [f"n{count - 1}:0"])[0], {x: normal(8)})

    return build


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
    values = np.random.default_rng(len(tf.global_variables())).standard_normal(shape, np.float32)
    return tf.Variable(values / np.float32(np.prod(shape[:-1]) ** 0.5))


def add_bias(x: tf.Tensor) -> tf.Tensor:
    return tf.nn.bias_add(x, tf.Variable(tf.zeros(x.shape[-1])))


def dense(x: tf.Tensor, units: int) -> tf.Tensor:
    return add_bias(x @ weights(x.shape[-1], units))


def classifier_step(
    feeds: dict[tf.Tensor, np.ndarray],
    features: tf.Tensor,
    *hidden_units: int,
    optimizer: Callable[[float], tf.train.Optimizer] = tf.train.AdamOptimizer,
) -> Step:
    """Dense layers over `features`, and a step of the optimiser."""
    for units in hidden_units:
        features = tf.nn.relu(dense(features, units))
    logits = dense(features, 10)
    labels = tf.placeholder(tf.int64, features.shape[:1])
    batch = len(next(iter(feeds.values())))
    loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits))
    # At this rate one batch is not learnt by heart while it is timed, which would leave only denormal gradients.
    train = optimizer(1e-5).minimize(loss)
    return Step(loss, {**feeds, labels: np.arange(batch) % 10}, [train])


def mlp() -> Step:
    x = tf.placeholder(tf.float32, [128, 784])
    return classifier_step({x: normal(*x.shape)}, x, 512, 256)


def odd_mlp() -> Step:
    x = tf.placeholder(tf.float32, [77, 301])
    return classifier_step({x: normal(*x.shape)}, x, 173, 59)


def mlp_of_any_batch() -> Step:
    x = tf.placeholder(tf.float32, [None, 784])
    return classifier_step({x: normal(128, 784)}, x, 512, 256)


def mlp_inference() -> Step:
    x = tf.placeholder(tf.float32, [16, 784])
    return Step(dense(tf.nn.relu(dense(tf.nn.relu(dense(x, 512)), 256)), 10), {x: normal(*x.shape)})


def cnn() -> Step:
    images = features = tf.placeholder(tf.float32, [64, 28, 28, 1])
    for channels in 32, 64:
        features = tf.nn.conv2d(features, weights(3, 3, features.shape[-1], channels), 1, "SAME")
        features = tf.nn.max_pool2d(tf.nn.relu(add_bias(features)), 2, 2, "VALID")
    return classifier_step({images: normal(*images.shape)}, tf.reshape(features, [64, 7 * 7 * 64]), 128)


def lstm() -> Step:
    """A While loop over time, as Keras makes it."""
    batch, length, width, units = 32, 20, 64, 128
    x = tf.placeholder(tf.float32, [batch, length, width])
    sequence = tf.TensorArray(tf.float32, length).unstack(tf.transpose(x, [1, 0, 2]))
    from_input, from_state = weights(width, 4 * units).read_value(), weights(units, 4 * units).read_value()
    bias = tf.Variable(tf.zeros(4 * units)).read_value()

    def advance(time: tf.Tensor, state: tf.Tensor, memory: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        gates = tf.nn.bias_add(sequence.read(time) @ from_input + state @ from_state, bias)
        admit, keep, candidate, reveal = tf.split(gates, 4, 1)
        memory = tf.sigmoid(keep) * memory + tf.sigmoid(admit) * tf.tanh(candidate)
        return time + 1, tf.sigmoid(reveal) * tf.tanh(memory), memory

    zeros = tf.zeros([batch, units])
    _, last, _ = tf.while_loop(lambda time, *_: time < length, advance, (0, zeros, zeros))
    return classifier_step({x: normal(*x.shape)}, last)


def layer_norm(x: tf.Tensor) -> tf.Tensor:
    mean, variance = tf.nn.moments(x, [-1], keepdims=True)
    offset, scale = tf.Variable(tf.zeros(x.shape[-1])), tf.Variable(tf.ones(x.shape[-1]))
    return tf.nn.batch_normalization(x, mean, variance, offset, scale, 1e-6)


def gelu(x: tf.Tensor) -> tf.Tensor:
    return 0.5 * x * (1 + tf.erf(x * 0.5**0.5))


def transformer() -> Step:
    batch, length, width, heads = 16, 32, 128, 4
    tokens = tf.placeholder(tf.int64, [batch, length])
    x = tf.reshape(tf.nn.embedding_lookup(weights(1000, width), tokens) + weights(length, width), [-1, width])

    def by_head(x: tf.Tensor) -> tf.Tensor:
        return tf.transpose(tf.reshape(dense(x, width), [batch, length, heads, -1]), [0, 2, 1, 3])

    for _ in range(2):
        scores = tf.matmul(by_head(x), by_head(x), transpose_b=True) * (width / heads) ** -0.5
        attended = tf.transpose(tf.nn.softmax(scores) @ by_head(x), [0, 2, 1, 3])
        x = layer_norm(x + dense(tf.reshape(attended, [-1, width]), width))
        x = layer_norm(x + dense(gelu(dense(x, 2 * width)), width))
    feeds = {tokens: np.random.default_rng(0).integers(0, 1000, tokens.shape)}
    return classifier_step(feeds, tf.reduce_mean(tf.reshape(x, [batch, length, width]), 1))


def recommender() -> Step:
    """Four tables of 100,000 rows, of which a step reads and updates a few."""
    ids = [tf.placeholder(tf.int64, [256]) for _ in range(4)]
    rows = [tf.nn.embedding_lookup(tf.Variable(tf.tile(normal(1000, 32), [100, 1])), column) for column in ids]
    rng = np.random.default_rng(0)
    feeds = {column: rng.integers(0, 100_000, column.shape) for column in ids}
    return classifier_step(feeds, tf.concat(rows, 1), 64, optimizer=tf.train.AdagradOptimizer)
