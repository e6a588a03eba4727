"""Trains a small convolutional network on Fashion-MNIST, on the TensorFlow workers that you name.

If their cluster has a ps job, it holds the weights and the workers train at the same time.
This is an ordinary graph-mode program: nothing in it is particular to flowd.
The images are Zalando Research's, from Debian's dataset-fashion-mnist package.
"""

import argparse
import concurrent.futures
import contextlib
import gzip
import pathlib
import queue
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


def has_parameter_server(target: str) -> bool:
    with tf.Session(target) as session:
        return any(device.name.startswith("/job:ps/") for device in session.list_devices())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="+", metavar="TARGET", help="a worker, such as grpc://localhost:2222")
    targets = parser.parse_args().targets
    train_images, train_labels = load("train")
    test_images, test_labels = load("t10k")

    tf.logging.set_verbosity(tf.logging.ERROR)
    tf.disable_eager_execution()
    tf.set_random_seed(1)
    on_ps = has_parameter_server(targets[0])
    if len(targets) > 1 and not on_ps:
        parser.error("several workers need a ps job to share the weights")
    # What is not a variable has no device, and so runs on the worker that the session is connected to.
    with tf.device(tf.train.replica_device_setter(ps_tasks=int(on_ps), worker_device="")):
        images = tf.placeholder(tf.uint8, [None, 28, 28, 1], name="images")
        labels = tf.placeholder(tf.int64, [None], name="labels")
        logits = classify(images)
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)
        loss = tf.reduce_mean(losses, name="loss")
        train = tf.train.AdamOptimizer(0.002).minimize(loss, name="train")
        predictions = tf.argmax(logits, 1, name="predictions")

    rng = np.random.default_rng(1)
    batches = np.concatenate([rng.permutation(len(train_labels)) for _ in range(EPOCHS)]).reshape(-1, BATCH)
    with contextlib.ExitStack() as stack:
        sessions = [stack.enter_context(tf.Session(target)) for target in targets]
        sessions[0].run(tf.global_variables_initializer())
        idle: queue.SimpleQueue[tf.Session] = queue.SimpleQueue()
        for session in sessions:
            idle.put(session)

        def train_on(batch: np.ndarray) -> float:
            worker = idle.get()
            try:
                return float(worker.run([loss, train], {images: train_images[batch], labels: train_labels[batch]})[0])
            finally:
                idle.put(worker)

        pool = concurrent.futures.ThreadPoolExecutor(len(sessions))
        stack.callback(pool.shutdown, cancel_futures=True)
        history = []
        start = time.perf_counter()
        for step, value in enumerate(pool.map(train_on, batches), 1):
            history.append(value)
            if step % REPORT_EVERY == 0:
                print(f"Step {step:4} of {len(batches)}: loss {np.mean(history[-REPORT_EVERY:]):.3f}", flush=True)
        seconds = time.perf_counter() - start

        parts = np.split(test_images, len(test_images) // TEST_BATCH)
        predicted = np.concatenate([sessions[0].run(predictions, {images: part}) for part in parts])
    print(f"Test accuracy: {np.mean(predicted == test_labels):.1%}")
    print(f"Speed: {len(batches) / seconds:.0f} steps per second, of {BATCH} images each")


if __name__ == "__main__":
    main()
