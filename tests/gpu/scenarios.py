"""The cases that are written for the GPU: training, and what a card is likeliest to get wrong."""

import dataclasses
import functools

import numpy as np
import tensorflow.compat.v1 as tf

from bench.gpu import models
from bench.gpu.graphs import Layers
from tests.gpu.record import make_case, record

# Each size comes often enough to be recorded and replayed, and the first comes back.
BATCHES = [4, 4, 4, 4, 4, 7, 7, 7, 4, 4]


class LayersWithDropout(Layers):
    def relu(self, x):
        return tf.nn.dropout(tf.nn.relu(x), rate=0.25, seed=len(tf.get_default_graph().get_operations()))


def lstm(batch, tokens, width):
    def features(layers, weights, x):
        def cell(state, token):
            gates = models.dense(layers, weights, "gates", tf.concat([token, state[0]], 1))
            enter, forget, leave, new = tf.split(gates, 4, 1)
            memory = tf.sigmoid(forget) * state[1] + tf.sigmoid(enter) * tf.tanh(new)
            return tf.sigmoid(leave) * tf.tanh(memory), memory

        zeros = tf.zeros([tf.shape(x)[0], width])
        return tf.scan(cell, tf.transpose(x, [1, 0, 2]), (zeros, zeros))[0][-1]

    shapes = models.dense_shapes("gates", 2 * width, 4 * width) | models.dense_shapes("logits", width, models.CLASSES)
    return models.Model("LSTM", batch, (tokens, width), shapes, features)


def embedding(batch, tokens, width, vocabulary):
    def features(layers, weights, ids):
        return layers.mean(layers.embed(weights["words"], ids), (1,))

    shapes = {"words": (vocabulary, width), **models.dense_shapes("logits", width, models.CLASSES)}
    return models.Model("Embedding", batch, (tokens,), shapes, features, vocabulary)


def on_two_cards(model):
    def features(layers, weights, x):
        with tf.device("/gpu:1"):
            return model.features(layers, weights, x)

    return dataclasses.replace(model, features=features)


def training(model, batches=BATCHES, layers=Layers, dtype=tf.float32, gpus=1):
    """Seeded ops make the weights and only small ones are fetched, so that a large model is a small case."""

    def initial(number, shape):
        values = tf.random.stateless_normal(shape, [number, 1])
        return values / np.sqrt(np.prod(shape[:-1])) if len(shape) > 1 else 0.5 + values / 10

    variables = {
        name: tf.Variable(initial(number, shape), name=name, use_resource=True)
        for number, (name, shape) in enumerate(model.shapes.items())
    }
    weights = {name: w if dtype == tf.float32 else tf.cast(w, dtype) for name, w in variables.items()}
    batch, seed = tf.placeholder(tf.int32, []), tf.placeholder(tf.int32, [2])
    labels = tf.random.stateless_uniform([batch], seed, 0, models.CLASSES, tf.int32)
    if model.vocabulary:
        x = tf.random.stateless_uniform([batch, *model.example], seed, 0, model.vocabulary, tf.int32)
    else:
        x = tf.cast(tf.random.stateless_normal([batch, *model.example], seed), dtype)
    loss = model.loss(layers(), weights, x, labels)
    # With the usual epsilon, a gradient that is all rounding error would move its weight by a whole step.
    train = tf.train.AdamOptimizer(0.01, epsilon=1e-3 if batches is BATCHES else 0.1).minimize(loss)

    steps = [({batch: size, seed: [number, 2]}, [train], [loss]) for number, size in enumerate(batches)]
    steps.append(({}, [], [tf.reshape(variable, [-1])[:2000] for variable in variables.values()]))
    return record(steps, tolerance=1e-3 if dtype == tf.float32 else 5e-2, gpus=gpus, trains=True)


def nan_through_relu():
    """A small product and a large one, for which cuBLASLt has other kernels, and a convolution."""
    poison = tf.placeholder(tf.float32, [])

    def values(dtype, *shape):
        flat = tf.random.stateless_normal([np.prod(shape) - 1], shape[-1:] * 2) / 8
        return tf.cast(tf.reshape(tf.concat([[poison], flat], 0), shape), dtype)

    fetches = []
    for dtype in tf.float32, tf.half:
        for size in 8, 128:
            x, bias = values(dtype, size, size), tf.reverse(values(dtype, size), [0])
            fetches.append(tf.nn.relu(tf.nn.bias_add(x @ x, bias))[:4])
    images = tf.nn.conv2d(values(tf.float32, 1, 4, 4, 2), tf.ones([1, 1, 2, 4]), 1, "SAME")
    fetches.append(tf.nn.relu(tf.nn.bias_add(images, tf.ones([4]))))
    return record([({poison: value}, [], fetches) for value in (np.nan, 1, 1, np.nan)])


def replayed_randomness():
    """Nothing is fed, so every step gives the card the same commands. Its numbers must still be new."""
    total = tf.Variable(tf.zeros([300]), use_resource=True)
    draws = tf.random.uniform([300], seed=1) + tf.random.normal([300], seed=2)
    update = total.assign_add(draws)
    return record([({}, [], [draws, tf.reduce_max(update)])] * 8)


def probes():
    """No steps: run.py drives this graph itself, with sizes that depend on the card."""
    tf.multiply(tf.placeholder(tf.float32, name="x"), 2, name="doubled")
    size = tf.placeholder(tf.int64, [1], "size")
    tf.reduce_mean(tf.random.uniform(size, seed=1), name="mean")
    pieces = tf.map_fn(lambda value: tf.fill(size, value), tf.placeholder(tf.float32, [None], "values"))
    tf.reduce_sum(pieces, name="sum_of_pieces")
    return record([])


def collectives(*places):
    """No steps either. A place is a task and one of its GPUs."""
    size = tf.placeholder(tf.int32, [1], "size")
    for rank, (task, gpu) in enumerate(places):
        with tf.device(f"/job:worker/task:{task}/gpu:{gpu}"), tf.name_scope(f"rank{rank}"):
            x = tf.cast(tf.range(size[0]) % 100, tf.float32) * (rank + 1)
            group = {"group_size": len(places), "group_key": 1}
            adding = {**group, "ordering_token": [], "merge_op": "Add"}
            results = {
                "sum": tf.raw_ops.CollectiveReduceV2(input=x + 1, instance_key=1, final_op="Id", **adding),
                "mean": tf.raw_ops.CollectiveReduceV2(
                    input=tf.cast(x, tf.half), instance_key=2, final_op="Div", **adding
                ),
                "gathered": tf.raw_ops.CollectiveGatherV2(input=x, instance_key=3, ordering_token=[], **group),
                "scattered": tf.raw_ops.CollectiveReduceScatterV2(input=x, instance_key=4, final_op="Id", **adding),
                "broadcast": tf.raw_ops.CollectiveBcastRecvV2(T=tf.float32, instance_key=5, shape=size, **group)
                if rank < len(places) - 1
                else tf.raw_ops.CollectiveBcastSendV2(input=x, instance_key=5, **group),
            }
            for name, result in results.items():
                tf.identity(tf.cast(result, tf.float32), name)
    return make_case(tf.get_default_graph(), [])


def train_on(model, *arguments, **options):
    return functools.partial(training, model, *arguments, **options)


QUICK = {
    "probes": probes,
    "group-of-one": functools.partial(collectives, (0, 0)),
    "group-in-a-task": functools.partial(collectives, (0, 0), (0, 1)),
    "group-of-tasks": functools.partial(collectives, (0, 0), (1, 0)),
    "mlp": train_on(models.mlp(4, 13, 17, 8), layers=LayersWithDropout),
    "cnn": train_on(models.cnn(4, 8, 4, 6)),
    "transformer": train_on(models.transformer(4, 5, 8, 2, 1, 20), layers=LayersWithDropout),
    "lstm": train_on(lstm(4, 3, 6)),
    "embedding": train_on(embedding(4, 5, 6, 30)),
    "two-cards": train_on(on_two_cards(models.mlp(4, 13, 17, 8)), gpus=2),
    "nan-through-relu": nan_through_relu,
    "replayed-randomness": replayed_randomness,
}
# At these sizes the libraries choose the algorithms that real models get.
ALL = QUICK | {
    "mlp-half": train_on(models.mlp(4, 16, 32, 8), dtype=tf.half),
    "mlp-bfloat16": train_on(models.mlp(4, 16, 32, 8), dtype=tf.bfloat16),
    "large-mlp": train_on(models.mlp(512, 784, 512, 512), [512] * 5),
    "large-cnn": train_on(models.cnn(16, 32, 32, 64), [16] * 5),
    "large-transformer": train_on(models.transformer(8, 64, 128, 4, 2, 1000), [8] * 5),
    "large-lstm": train_on(lstm(64, 12, 128), [64] * 5),
    "large-embedding": train_on(embedding(512, 20, 64, 5000), [512] * 5),
}


def write_scenarios(directory, scenarios):
    for name, scenario in scenarios.items():
        with tf.Graph().as_default():
            scenario().save(directory / f"{name}.npz")
