"""Input pipelines. Each is endless, and gives the same elements on both servers."""

import pathlib
from collections.abc import Callable

import numpy as np
import tensorflow.compat.v1 as tf

AUTOTUNE = tf.data.AUTOTUNE
FILES = 4
EXAMPLES_PER_FILE = 2000
FEATURES = {
    "dense": tf.io.FixedLenFeature([32], tf.float32),
    "ids": tf.io.FixedLenFeature([8], tf.int64),
    "label": tf.io.FixedLenFeature([], tf.int64),
}

# It may write files in the directory.
Pipeline = Callable[[pathlib.Path], tf.data.Dataset]


def cheap_map(_: pathlib.Path) -> tf.data.Dataset:
    return tf.data.Dataset.range(100_000).repeat().map(lambda x: x * 2 + 1).batch(1000)


def single_elements(_: pathlib.Path) -> tf.data.Dataset:
    return tf.data.Dataset.range(100_000).repeat().map(lambda x: x * 2 + 1)


def write_examples(path: pathlib.Path, rng: np.random.Generator) -> str:
    with tf.io.TFRecordWriter(str(path)) as writer:
        for _ in range(EXAMPLES_PER_FILE):
            example = tf.train.Example()
            example.features.feature["dense"].float_list.value.extend(rng.random(32).tolist())
            example.features.feature["ids"].int64_list.value.extend(rng.integers(1_000_000, size=8).tolist())
            example.features.feature["label"].int64_list.value.append(int(rng.integers(2)))
            writer.write(example.SerializeToString())
    return str(path)


def shuffled_records(directory: pathlib.Path) -> tf.data.Dataset:
    rng = np.random.default_rng(0)
    files = [write_examples(directory / f"examples-{index}.tfrecord", rng) for index in range(FILES)]
    names = tf.data.Dataset.from_tensor_slices(files).repeat()
    return names.interleave(tf.data.TFRecordDataset, FILES, num_parallel_calls=AUTOTUNE).shuffle(1000, seed=1)


def parsed_one_by_one(directory: pathlib.Path) -> tf.data.Dataset:
    examples = shuffled_records(directory).map(lambda record: tf.io.parse_single_example(record, FEATURES), AUTOTUNE)
    return examples.batch(256).prefetch(AUTOTUNE)


def parsed_in_batches(directory: pathlib.Path) -> tf.data.Dataset:
    batches = shuffled_records(directory).batch(256)
    return batches.map(lambda records: tf.io.parse_example(records, FEATURES), AUTOTUNE).prefetch(AUTOTUNE)


def images(_: pathlib.Path) -> tf.data.Dataset:
    def prepare(number: tf.Tensor) -> tf.Tensor:
        image = tf.random.stateless_uniform([128, 128, 3], [number, 0])
        return tf.image.resize(tf.reverse(image, [1]), [96, 96]) * 2 - 1

    return tf.data.Dataset.range(100_000).repeat().map(prepare, AUTOTUNE).batch(32).prefetch(AUTOTUNE)
