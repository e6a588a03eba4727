"""Writes each model's GraphDef into a directory. This is the only part that needs TensorFlow.

A graph has a placeholder for each weight, `x` and `labels`, which the target `initialise` stores in variables. The
target `train` then makes one step on them, whose loss is `loss`.
"""

import pathlib

import tensorflow.compat.v1 as tf

from bench.gpu.models import LEARNING_RATE, MODELS, NORM_EPSILON, TINY_MODELS, Model, Tensor


class Layers:
    def dense(self, x: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
        y = tf.nn.bias_add(tf.reshape(x, [-1, x.shape[-1]]) @ kernel, bias)
        return tf.reshape(y, [-1, *x.shape[1:-1], y.shape[-1]]) if x.shape.rank > 2 else y

    def relu(self, x: Tensor) -> Tensor:
        return tf.nn.relu(x)

    def convolve(self, x: Tensor, kernel: Tensor) -> Tensor:
        return tf.nn.conv2d(x, kernel, 1, "SAME")

    def batch_norm(self, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
        return tf.nn.fused_batch_norm(x, scale, bias, epsilon=NORM_EPSILON)[0]

    def max_pool(self, x: Tensor) -> Tensor:
        return tf.nn.max_pool2d(x, 2, 2, "VALID")

    def mean(self, x: Tensor, axes: tuple[int, ...]) -> Tensor:
        return tf.reduce_mean(x, axes)

    def embed(self, table: Tensor, ids: Tensor) -> Tensor:
        return tf.gather(table, ids)

    def layer_norm(self, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
        mean, variance = tf.nn.moments(x, [-1], keepdims=True)
        return (x - mean) * tf.rsqrt(variance + NORM_EPSILON) * scale + bias

    def attend(self, query: Tensor, key: Tensor, value: Tensor, heads: int) -> Tensor:
        tokens, width = query.shape[1:]
        query, key, value = (
            tf.transpose(tf.reshape(x, [-1, tokens, heads, width // heads]), [0, 2, 1, 3]) for x in (query, key, value)
        )
        shares = tf.nn.softmax(tf.matmul(query, key, transpose_b=True) * (width // heads) ** -0.5)
        return tf.reshape(tf.transpose(shares @ value, [0, 2, 1, 3]), [-1, tokens, width])

    def cross_entropy(self, logits: Tensor, labels: Tensor) -> Tensor:
        return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits))


def build(model: Model) -> None:
    def stored(name: str, dtype: tf.DType, shape: tuple[int, ...], trainable: bool) -> Tensor:
        return tf.Variable(tf.placeholder(dtype, shape, name), trainable, name=f"stored_{name}", use_resource=True)

    x = stored("x", tf.int64 if model.vocabulary else tf.float32, (model.batch, *model.example), False)
    labels = stored("labels", tf.int64, (model.batch,), False)
    weights = {name: stored(name, tf.float32, shape, True) for name, shape in model.shapes.items()}
    loss = tf.identity(model.loss(Layers(), weights, x, labels), "loss")
    tf.group(tf.train.AdamOptimizer(LEARNING_RATE).minimize(loss), name="train")
    tf.variables_initializer(tf.global_variables(), "initialise")


def write_graphs(directory: pathlib.Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    for name, model in (MODELS | TINY_MODELS).items():
        with tf.Graph().as_default() as graph:
            build(model)
        (directory / f"{name}.pb").write_bytes(graph.as_graph_def().SerializeToString())
