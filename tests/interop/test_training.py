"""Whole models on one task, against TensorFlow in-process."""

import concurrent.futures

import models
import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from harness import assert_same


@pytest.mark.parametrize("use_resource", [False, True])
@pytest.mark.parametrize("optimizer", models.OPTIMIZERS)
@pytest.mark.parametrize("model", [models.mlp, models.cnn, models.recommender])
def test_training_matches_tensorflow(shared_server, model, optimizer, use_resource):
    with tf.variable_scope("model", use_resource=use_resource):
        loss = model()
    assert_same(models.train(shared_server.target, loss, optimizer), models.train("", loss), 2e-4)


def test_the_optimiser_changes_no_result(shared_server):
    loss = models.mlp()
    unoptimized = tf.ConfigProto(isolate_session_state=True, graph_options={"optimizer_options": {"opt_level": -1}})
    assert_same(models.train(shared_server.target, loss), models.train(shared_server.target, loss, config=unoptimized))


def test_keras_in_graph_mode(shared_server, rng):
    import tf_keras

    inputs, labels = rng.standard_normal((64, 8, 8, 1), np.float32), rng.integers(0, 3, 64)

    def fit(target):
        with tf.Graph().as_default(), tf.Session(target, config=tf.ConfigProto(isolate_session_state=True)):
            seeded = {"kernel_initializer": tf.glorot_uniform_initializer(seed=1)}
            layers = tf_keras.layers
            model = tf_keras.Sequential(
                [
                    layers.Conv2D(4, 3, activation="relu", input_shape=(8, 8, 1), **seeded),
                    layers.BatchNormalization(),
                    layers.MaxPool2D(),
                    layers.Flatten(),
                    layers.Dense(3, activation="softmax", **seeded),
                ]
            )
            model.compile(tf_keras.optimizers.legacy.SGD(0.05), "sparse_categorical_crossentropy", ["accuracy"])
            history = model.fit(inputs, labels, 16, epochs=2, shuffle=False, verbose=0).history
            return history["loss"], model.predict(inputs)

    assert_same(fit(shared_server.target), fit(""), 2e-4)


def test_concurrent_steps_equal_serial_ones(shared_server, rng):
    images = tf.placeholder(tf.float32, [None, 12, 12, 3])
    features = tf.nn.relu(tf.nn.conv2d(images, models.weights("filter", 3, 3, 3, 16), 1, "SAME"))
    features = tf.reshape(tf.nn.max_pool2d(features, 2, 2, "VALID"), [-1, 576])
    loss = tf.reduce_mean(tf.nn.softmax(models.dense("dense", features, 20)) ** 2)
    fetches = [loss, tf.gradients(loss, tf.trainable_variables())]
    batches = [rng.standard_normal((size, 12, 12, 3), np.float32) for size in rng.choice([1, 7, 64], 200)]
    with shared_server.session(isolate_session_state=True) as session:
        session.run(tf.global_variables_initializer())
        serial = [session.run(fetches, {images: batch}) for batch in batches]
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            assert_same(list(pool.map(lambda batch: session.run(fetches, {images: batch}), batches)), serial, 1e-6)
