"""The client of the TensorFlow 2 rows. It needs a process of its own, since it can connect to only one cluster.

    python -m bench.strategy_chief MODEL ADDRESSES SECONDS

Standard output is a socket. Each line of JSON on it gives the seconds that a step takes and the first results, and any
byte in answer asks for another round.
"""

import concurrent.futures
import json
import os
import sys
import time
from collections.abc import Callable

import numpy as np
import tensorflow as tf
import tf_keras as keras

CHECKED_STEPS = 3
CLASSES = 10
EXAMPLES = 4096

Problem = tuple[keras.Model, keras.optimizers.Optimizer, np.ndarray, int]
# Runs so many steps, and gives the result of the last.
Steps = Callable[[int], float]


def dense_layers(widths: list[int]) -> list[keras.layers.Layer]:
    return [
        keras.layers.Dense(
            width, None if width == CLASSES else "relu", kernel_initializer=keras.initializers.GlorotUniform(seed)
        )
        for seed, width in enumerate(widths, 1)
    ]


def recommender(rng: np.random.Generator) -> Problem:
    ids = keras.Input([4], dtype=tf.int64)
    tables = [keras.layers.Embedding(100_000, 32, keras.initializers.RandomUniform(seed=seed)) for seed in range(1, 5)]
    features = tf.concat([table(ids[:, column]) for column, table in enumerate(tables)], axis=1)
    model = keras.Model(ids, keras.Sequential(dense_layers([64, CLASSES]))(features))
    return model, keras.optimizers.Adagrad(0.05), rng.integers(100_000, size=(EXAMPLES, 4)), 256


def dense(rng: np.random.Generator) -> Problem:
    model = keras.Sequential([keras.Input([784]), *dense_layers([2048, 2048, 2048, CLASSES])])
    return model, keras.optimizers.Adam(1e-5), rng.random((EXAMPLES, 784), np.float32), 64


def training(cluster: tf.train.ClusterSpec, build: Callable[[np.random.Generator], Problem]) -> Steps:
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(cluster, rpc_layer="grpc")
    strategy = tf.distribute.ParameterServerStrategy(resolver)
    coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
    rng = np.random.default_rng(0)
    with strategy.scope():
        model, optimizer, inputs, batch = build(rng)
        optimizer.build(model.trainable_variables)
    labels = rng.integers(CLASSES, size=EXAMPLES)

    def learn(inputs: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, model(inputs)))
        variables = model.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))
        return loss

    # Either worker may get a step, so the results can be compared only if every batch is the same.
    def dataset() -> tf.data.Dataset:
        return tf.data.Dataset.from_tensor_slices((inputs[:batch], labels[:batch])).repeat().batch(batch).prefetch(2)

    step = tf.function(lambda iterator: strategy.run(learn, next(iterator)))
    iterator = iter(coordinator.create_per_worker_dataset(dataset))

    def run(count: int) -> float:
        results = [coordinator.schedule(step, (iterator,)) for _ in range(count)]
        coordinator.join()
        return float(results[-1].fetch())

    return run


def single_ops(cluster: tf.train.ClusterSpec) -> Steps:
    tf.config.experimental_connect_to_cluster(cluster)
    with tf.device("/job:worker/task:0"):
        one = tf.identity(1.0)

    def run(count: int) -> float:
        with tf.device("/job:worker/task:0"):
            total = one
            for _ in range(count):
                total += one
        return float(total)

    return run


def from_threads(run: Steps, threads: int) -> Steps:
    pool = concurrent.futures.ThreadPoolExecutor(threads)
    return lambda count: sum(pool.map(run, [(count + thread) // threads for thread in range(threads)]))


def large_ops(cluster: tf.train.ClusterSpec) -> Steps:
    tf.config.experimental_connect_to_cluster(cluster, make_master_device_default=False)
    values = np.random.default_rng(0).random(4_000_000, np.float32)

    def step() -> float:
        local = tf.constant(values)
        with tf.device("/job:worker/task:0"):
            return float((-local).numpy()[-1])

    return lambda count: [step() for _ in range(count)][-1]


MODELS: dict[str, Callable[[tf.train.ClusterSpec], Steps]] = {
    "recommender": lambda cluster: training(cluster, recommender),
    "dense": lambda cluster: training(cluster, dense),
    "op": single_ops,
    "op-16": lambda cluster: from_threads(single_ops(cluster), 16),
    "large-op": large_ops,
}


def seconds_per_step(run: Steps, count: int) -> float:
    start = time.perf_counter()
    run(count)
    return (time.perf_counter() - start) / count


def main() -> None:
    run, duration = MODELS[sys.argv[1]](tf.train.ClusterSpec(json.loads(sys.argv[2]))), float(sys.argv[3])
    results = [run(1) for _ in range(CHECKED_STEPS)]
    run(8)  # Each worker plans its first step.
    count = 16
    while (seconds := count * seconds_per_step(run, count)) < duration / 8:
        count *= 4
    count = max(16, int(count * duration / seconds))
    goes_on = True
    while goes_on:
        print(json.dumps({"seconds": seconds_per_step(run, count), "results": results}), flush=True)
        goes_on = bool(os.read(sys.stdout.fileno(), 1))
    os._exit(0)  # ClusterCoordinator's threads would hold up the exit.


if __name__ == "__main__":
    main()
