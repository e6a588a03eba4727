"""Trains a small convolutional network on Fashion-MNIST, on the TensorFlow server that you name.

This is an ordinary graph-mode program: nothing in it is particular to flowd.
The images are Zalando Research's, from Debian's dataset-fashion-mnist package.
"""

import argparse
import gzip
import pathlib
import time

import numpy as np
import tensorflow.compat.v1 as tf

DATASET = pathlib.Path("/usr/share/datasets/fashion-mnist")
EPOCHS = 2
BATCH = 100
TEST_BATCH = 500
REPORT_EVERY = 100


def load(split: str) -> tuple[np.ndarray, np.ndarray]:
    def read(name: str, header_bytes: int) -> np.ndarray:
        contents = gzip.decompress((DATASET / f"{split}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(contents, np.uint8, offset=header_bytes)

    return read("images-idx3", 16).reshape(-1, 28, 28, 1), read("labels-idx1", 8).astype(np.int64)


def convolve_and_pool(name: str, inputs: tf.Tensor, channels: int) -> tf.Tensor:
    kernel = tf.get_variable(f"{name}/kernel", [3, 3, inputs.shape[-1], channels])
    bias = tf.get_variable(f"{name}/bias", [channels], initializer=tf.zeros_initializer())
    features = tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(inputs, kernel, 1, "SAME"), bias))
    return tf.nn.max_pool2d(features, 2, 2, "VALID")


def dense(name: str, inputs: tf.Tensor, units: int) -> tf.Tensor:
    kernel = tf.get_variable(f"{name}/kernel", [inputs.shape[-1], units])
    bias = tf.get_variable(f"{name}/bias", [units], initializer=tf.zeros_initializer())
    return tf.nn.bias_add(tf.matmul(inputs, kernel), bias)


def classify(images: tf.Tensor) -> tf.Tensor:
    features = convolve_and_pool("conv1", tf.cast(images, tf.float32) / 255, 16)
    features = convolve_and_pool("conv2", features, 32)
    hidden = tf.nn.relu(dense("hidden", tf.reshape(features, [-1, 7 * 7 * 32]), 128))
    return dense("logits", hidden, 10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", help="such as grpc://localhost:2222")
    target = parser.parse_args().target
    train_images, train_labels = load("train")
    test_images, test_labels = load("t10k")

    tf.logging.set_verbosity(tf.logging.ERROR)
    tf.disable_eager_execution()
    tf.set_random_seed(1)
    images = tf.placeholder(tf.uint8, [None, 28, 28, 1], name="images")
    labels = tf.placeholder(tf.int64, [None], name="labels")
    logits = classify(images)
    loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits), name="loss")
    train = tf.train.AdamOptimizer(0.002).minimize(loss, name="train")
    predictions = tf.argmax(logits, 1, name="predictions")

    rng = np.random.default_rng(1)
    batches = np.concatenate([rng.permutation(len(train_labels)) for _ in range(EPOCHS)]).reshape(-1, BATCH)
    with tf.Session(target) as session:
        session.run(tf.global_variables_initializer())
        losses = []
        start = time.perf_counter()
        for step, batch in enumerate(batches, 1):
            losses.append(session.run([loss, train], {images: train_images[batch], labels: train_labels[batch]})[0])
            if step % REPORT_EVERY == 0:
                print(f"Step {step:4} of {len(batches)}: loss {np.mean(losses[-REPORT_EVERY:]):.3f}", flush=True)
        seconds = time.perf_counter() - start

        parts = np.split(test_images, len(test_images) // TEST_BATCH)
        predicted = np.concatenate([session.run(predictions, {images: part}) for part in parts])
    print(f"Test accuracy: {np.mean(predicted == test_labels):.1%}")
    print(f"Speed: {len(batches) / seconds:.0f} steps per second, of {BATCH} images each")


if __name__ == "__main__":
    main()
