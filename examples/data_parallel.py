"""Trains fashion_mnist.py's network synchronously on the TensorFlow workers that you name, with no parameter server.

Each worker has its own weights and its share of each batch, and an all-reduce averages the gradients. Afterwards the
first worker trains alone on the whole batches, and the weights of the two runs are compared.
Run it from the top of the source tree: python -m examples.data_parallel TARGET...
"""

import argparse
import concurrent.futures
import contextlib
import sys

import numpy as np
import tensorflow.compat.v1 as tf

from examples.fashion_mnist import classify, load

IMAGES_PER_WORKER = 32
GROUP_KEY = 1
TIMEOUT_SECONDS = 60
# Sums in another order round differently, and training amplifies that.
TOLERANCE = 1e-3


def average(tensor: tf.Tensor, n_workers: int, instance_key: int) -> tf.Tensor:
    return tf.raw_ops.CollectiveReduceV2(
        input=tensor,
        group_size=n_workers,
        group_key=GROUP_KEY,
        instance_key=instance_key,
        ordering_token=[],
        merge_op="Add",
        final_op="Div",
        timeout_seconds=TIMEOUT_SECONDS,
    )


class Replica:
    """One worker's copy of the model. The seed gives all copies the same initial weights."""

    def __init__(self, target: str, n_workers: int) -> None:
        with tf.Graph().as_default():
            tf.set_random_seed(1)
            self.images = tf.placeholder(tf.uint8, [None, 28, 28, 1])
            self.labels = tf.placeholder(tf.int64, [None])
            self.loss = tf.losses.sparse_softmax_cross_entropy(self.labels, classify(self.images))
            self.weights = tf.trainable_variables()
            gradients = tf.gradients(self.loss, self.weights)
            if n_workers > 1:
                gradients = [average(gradient, n_workers, key) for key, gradient in enumerate(gradients)]
            optimizer = tf.train.GradientDescentOptimizer(0.05)
            self.update = optimizer.apply_gradients(zip(gradients, self.weights, strict=True))
            self.session = tf.Session(target, config=tf.ConfigProto(isolate_session_state=True))
            self.session.run(tf.global_variables_initializer())

    def train(self, images: np.ndarray, labels: np.ndarray, batches: np.ndarray) -> np.ndarray:
        for batch in batches:
            self.session.run(self.update, {self.images: images[batch], self.labels: labels[batch]})
        return np.concatenate([weights.ravel() for weights in self.session.run(self.weights)])


def train(targets: list[str], images: np.ndarray, labels: np.ndarray, batches: np.ndarray) -> list[np.ndarray]:
    with contextlib.ExitStack() as stack, concurrent.futures.ThreadPoolExecutor(len(targets)) as pool:
        runs = []
        for target, shares in zip(targets, np.split(batches, len(targets), axis=1), strict=True):
            replica = Replica(target, len(targets))
            stack.callback(replica.session.close)
            runs.append(pool.submit(replica.train, images, labels, shares))
        return [run.result() for run in runs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="+", metavar="TARGET", help="a worker, such as grpc://localhost:2222")
    parser.add_argument("--steps", type=int, default=20, help="default: %(default)s")
    arguments = parser.parse_args()
    tf.logging.set_verbosity(tf.logging.ERROR)
    images, labels = load("train")
    size = IMAGES_PER_WORKER * len(arguments.targets)
    batches = np.random.default_rng(1).integers(len(images), size=(arguments.steps, size))

    together = train(arguments.targets, images, labels, batches)
    (alone,) = train(arguments.targets[:1], images, labels, batches)
    if not all(np.array_equal(weights, together[0]) for weights in together):
        sys.exit("The workers' weights have drifted apart")
    difference = np.abs(together[0] - alone).max()
    print(f"After {arguments.steps} steps all {len(together)} workers have the same weights.")
    print(f"They differ from one worker's on the combined batches by at most {difference:.1e}.")
    if not difference <= TOLERANCE:
        sys.exit(f"That is more than {TOLERANCE}")


if __name__ == "__main__":
    main()
