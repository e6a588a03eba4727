"""TensorFlow 2 programs. Each needs a process of its own, since a client connects to one cluster in its life.

    python eager_programs.py NAME ADDRESSES DIRECTORY

A program checks its own results. Where the test must act on the cluster, it prints a word and waits for a line.
"""

import contextlib
import json
import os
import sys
import time

import numpy as np
import pytest
import tensorflow as tf
import tf_keras as keras
from tensorflow.python.distribute import parameter_server_strategy_v2
from tensorflow.python.distribute.coordinator import cluster_coordinator

VOCABULARY, WIDTH, BATCH = 40, 4, 16


def pause(word):
    print(word, flush=True)
    sys.stdin.readline()


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


def connect_strategy(addresses):
    strategy = tf.distribute.ParameterServerStrategy(
        tf.distribute.cluster_resolver.SimpleClusterResolver(tf.train.ClusterSpec(addresses), rpc_layer="grpc"),
        variable_partitioner=tf.distribute.experimental.partitioners.MinSizePartitioner(256, max_shards=2),
    )
    return strategy, tf.distribute.coordinator.ClusterCoordinator(strategy)


def examples(count=256):
    rng = np.random.default_rng(1)
    ids = rng.integers(VOCABULARY, size=(count, 3))
    return ids, (ids[:, :1] % 2).astype(np.float32)


def make_model():
    return keras.Sequential(
        [
            keras.layers.Embedding(VOCABULARY, WIDTH, input_length=3),
            keras.layers.Flatten(),
            keras.layers.Dense(8, "relu"),
            keras.layers.Dense(1),
        ]
    )


def variables_of(model):
    """Unlike in Keras's own lists, a sharded variable is one."""
    variables = [getattr(layer, name, None) for layer in model.layers for name in ("embeddings", "kernel", "bias")]
    return [variable for variable in variables if variable is not None]


def weights_of(model):
    return [tf.convert_to_tensor(variable).numpy() for variable in variables_of(model)]


class Trainer:
    def __init__(self):
        self.model, self.optimizer, self.loss = make_model(), keras.optimizers.Adagrad(0.3), keras.metrics.Mean()
        rng = np.random.default_rng(0)
        for variable in variables_of(self.model):
            variable.assign(rng.normal(scale=0.3, size=variable.shape).astype("f"))
        self.optimizer.build(self.model.trainable_variables)

    def step(self, ids, labels):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(labels, self.model(ids)))
        variables = self.model.trainable_variables
        self.optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))
        self.loss.update_state(loss)
        return loss


def custom_loop(strategy, coordinator, directory):
    """One step at a time must equal local training. Then many at once, from per-worker datasets."""
    local = Trainer()
    with strategy.scope():
        remote = Trainer()
    shards = remote.model.layers[0].embeddings.variables
    assert {tf.DeviceSpec.from_string(shard.device).task for shard in shards} == {0, 1}

    ids, labels = examples()
    one_step = tf.function(lambda ids, labels: strategy.run(remote.step, (ids, labels)))
    for start in range(0, 6 * BATCH, BATCH):
        batch = tf.constant(ids[start : start + BATCH]), tf.constant(labels[start : start + BATCH])
        close(coordinator.schedule(one_step, batch).fetch(), local.step(*batch))
    for actual, expected in zip(weights_of(remote.model), weights_of(local.model), strict=True):
        close(actual, expected)
    close(remote.loss.result(), local.loss.result())

    checkpoint = tf.train.Checkpoint(model=remote.model, optimizer=remote.optimizer)
    path = checkpoint.save(f"{directory}/loop/checkpoint")

    def dataset(_=None):
        return tf.data.Dataset.from_tensor_slices((ids, labels)).shuffle(64).repeat().batch(BATCH).prefetch(2)

    from_iterator = tf.function(lambda iterator: strategy.run(remote.step, next(iterator)))
    for create in dataset, tf.function(lambda: strategy.distribute_datasets_from_function(dataset)):
        iterator = iter(coordinator.create_per_worker_dataset(create))
        remote.loss.reset_state()
        for _ in range(30):
            coordinator.schedule(from_iterator, (iterator,))
        coordinator.join()
        assert remote.loss.count.numpy() == 30
    assert remote.optimizer.iterations.numpy() == 66
    assert remote.loss.result() < local.loss.result()  # By how much depends on how the workers interleave.

    checkpoint.restore(path).assert_consumed()
    assert remote.optimizer.iterations.numpy() == 6
    unsharded = make_model()
    tf.train.Checkpoint(model=unsharded).restore(path).expect_partial()
    for model in remote.model, unsharded:
        for actual, expected in zip(weights_of(model), weights_of(local.model), strict=True):
            close(actual, expected)


def fit(strategy, directory):
    ids, labels = examples()

    def dataset(_=None):
        return tf.data.Dataset.from_tensor_slices((ids, labels)).shuffle(64).repeat().batch(BATCH)

    for data, steps_per_execution in (keras.utils.experimental.DatasetCreator(dataset), 5), (dataset(), 1):
        with strategy.scope():
            model = make_model()
            model.compile(
                keras.optimizers.Adam(0.05),
                keras.losses.BinaryCrossentropy(from_logits=True),
                [keras.metrics.BinaryAccuracy(threshold=0)],
                steps_per_execution=steps_per_execution,
            )
        history = model.fit(data, epochs=3, steps_per_epoch=20, verbose=0).history
        assert model.optimizer.iterations.numpy() == 60
        assert history["binary_accuracy"][-1] > 0.7 and history["loss"][-1] < history["loss"][0]

        trained = weights_of(model)
        model.save_weights(f"{directory}/fit/weights")
        model.fit(data, steps_per_epoch=5, verbose=0)
        assert not np.array_equal(weights_of(model)[0], trained[0])
        model.load_weights(f"{directory}/fit/weights")
        for actual, expected in zip(weights_of(model), trained, strict=True):
            np.testing.assert_array_equal(actual, expected)


def tables(strategy, coordinator):
    with strategy.scope():
        on_workers = keras.layers.StringLookup(vocabulary=["a", "b"])
    with tf.device("/job:ps/task:1"):
        on_ps = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)
        on_ps.insert(["b"], tf.constant([7], tf.int64))
    look_up = tf.function(lambda words: (on_workers(words), on_ps.lookup(words)))
    found = coordinator.schedule(look_up, (tf.constant(["b", "c"]),)).fetch()
    assert [list(ids) for ids in found] == [[2, 0], [7, -1]]


def errors(strategy, coordinator, has_flowd_worker):
    """Each is raised once, and the cluster goes on."""
    with strategy.scope():
        attempts, table = tf.Variable(0), tf.Variable([1.0, 2.0])

    def attempt(work):
        @tf.function
        def counted():
            with tf.control_dependencies([attempts.assign_add(1)]):
                result = work(attempts.read_value())
            return None if isinstance(result, tf.Operation) else result

        attempts.assign(0)
        coordinator.schedule(counted)
        coordinator.join()

    with pytest.raises(tf.errors.InvalidArgumentError, match="on the worker"):
        attempt(lambda count: tf.Assert(count < 0, ["on the worker"]))
    assert attempts.numpy() == 1
    with pytest.raises(tf.errors.InvalidArgumentError, match="is not in"):
        attempt(lambda count: table.sparse_read(count + 5) + 1)
    assert attempts.numpy() == 1
    if has_flowd_worker:
        with pytest.raises(tf.errors.UnimplementedError, match="Cholesky"):
            attempt(lambda count: tf.linalg.cholesky(tf.cast([[count]], tf.float32)))
    attempt(lambda count: count)
    assert attempts.numpy() == 1


def train(addresses, directory, worker_kind):
    keras.utils.set_random_seed(0)
    strategy, coordinator = connect_strategy(addresses)
    custom_loop(strategy, coordinator, directory)
    fit(strategy, directory)
    tables(strategy, coordinator)
    errors(strategy, coordinator, worker_kind == "flowd")


def failures(addresses, directory):
    strategy, coordinator = connect_strategy(addresses)
    with strategy.scope():
        counts = [tf.Variable(0), tf.Variable(0)]
    iterator = iter(coordinator.create_per_worker_dataset(lambda: tf.data.Dataset.range(1, 2).repeat()))

    @tf.function
    def count(iterator):
        one = tf.cast(next(iterator), tf.int32)
        return counts[1].assign_add(one + 0 * counts[0].assign_add(one))

    def run(steps):
        before = counts[1].numpy()
        for _ in range(steps):
            coordinator.schedule(count, (iterator,))
        coordinator.join()
        assert counts[1].numpy() >= before + steps

    def has_context(worker):
        with contextlib.suppress(tf.errors.OpError), tf.device(f"/job:worker/task:{worker}"):
            return tf.range(2).numpy()[1]

    # The second round can pass only on the worker that came back in the first.
    run(20)
    for worker in range(2):
        pause("kill a worker")
        run(20)
        pause("restart it")
        while not has_context(worker):
            time.sleep(0.1)
    run(20)
    pause("kill a ps")
    with pytest.raises((tf.errors.UnavailableError, tf.errors.AbortedError), match="/job:ps/replica:0/task:1"):
        coordinator.schedule(count, (iterator,))
        coordinator.join()


def coordinated(addresses, directory):
    os.environ["TF_PSS_ENABLE_COORDINATION_SERVICE"] = "1"
    # A chief waits for two polls after each failure, and a task counts as failed after one time-out.
    cluster_coordinator._POLL_FREQ_IN_SEC = parameter_server_strategy_v2._HEARTBEAT_TIMEOUT_SECS = 2
    strategy, coordinator = connect_strategy(addresses)
    with strategy.scope():
        weights = [tf.Variable(0.0), tf.Variable(0.0)]

    @tf.function
    def descend():
        for weight in weights:
            weight.assign_sub(0.1 * (weight - 3))

    def run():
        for weight in weights:
            weight.assign(0)
        for _ in range(200):
            coordinator.schedule(descend)
        coordinator.join()
        close(weights, [3, 3])

    run()
    pause("kill a worker")
    for _ in range(20):
        coordinator.schedule(descend)
    pause("restart it")
    run()
    pause("kill a ps")
    with pytest.raises(cluster_coordinator.PSUnavailableError):
        coordinator.schedule(descend)
        coordinator.join()


def remote_devices(addresses, directory):
    tf.config.experimental_connect_to_cluster(tf.train.ClusterSpec(addresses))
    first, second = "/job:worker/replica:0/task:0/device:CPU:0", "/job:worker/replica:0/task:1/device:CPU:0"
    matrix = np.arange(90_000, dtype=np.float32).reshape(300, 300) / 90_000
    with tf.device(first):
        variables = [tf.Variable(matrix), tf.Variable(matrix)]
        variables[0].assign_add(matrix)
        words = tf.strings.join([["a", "b"], "c"])
    with tf.device(second):
        product = variables[0] @ variables[1]
    assert (variables[0].device, product.device) == (first, second)
    close(product, 2 * matrix @ matrix)
    assert list(words.numpy()) == [b"ac", b"bc"]

    with tf.device(first):
        with pytest.raises(tf.errors.InvalidArgumentError):
            tf.matmul(product, tf.ones([2, 2])).numpy()
        close(tf.reduce_sum(product), np.sum(product.numpy()))

    @tf.function
    def across(limit):
        total = tf.constant(0.0)
        for i in tf.range(limit):
            with tf.device(second):
                if i % 2 == 0:
                    total += variables[1][0, i]
        with tf.device(second):
            return total, total * 2

    for device in None, first:
        with tf.device(device):
            total, doubled = across(tf.constant(7))
        close([total, doubled], np.sum(matrix[0, :7:2]) * np.array([1, 2]))
        assert doubled.device == second

    @tf.function
    def make_variable():
        with tf.device(second):
            handle = tf.raw_ops.VarHandleOp(dtype=tf.int32, shape=[], shared_name="made")
            tf.raw_ops.AssignVariableOp(resource=handle, value=5)
            return handle

    with tf.device(first):
        handle = make_variable()
        assert tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.int32).numpy() == 5
        assert tf.function(lambda x: x * x + 1, jit_compile=True)(tf.constant(3.0)).numpy() == 10
        assert [int(x) for x in tf.data.Dataset.range(3).map(lambda x: x * 2)] == [0, 2, 4]

    with tf.device(first):
        for name in "train", "validation":
            with tf.summary.create_file_writer(f"{directory}/{name}").as_default():
                tf.summary.write(name, 1.0, step=0)
            assert len(os.listdir(f"{directory}/{name}")) == 1

    def draw(device):
        with tf.device(device):
            return [tf.raw_ops.RandomUniform(shape=[2], dtype=tf.float32, seed=1, seed2=2).numpy() for _ in range(3)]

    np.testing.assert_array_equal(draw(first), draw(None))


def remote_gpu(addresses, directory):
    tf.config.experimental_connect_to_cluster(tf.train.ClusterSpec(addresses))
    gpu = "/job:worker/replica:0/task:0/device:GPU:0"
    assert [device.name for device in tf.config.list_logical_devices("GPU")] == [gpu]
    matrix = np.arange(90_000, dtype=np.float32).reshape(300, 300) / 90_000
    with tf.device(gpu):
        variable = tf.Variable(matrix)
        product = tf.function(lambda: tf.tanh(variable @ variable / 300))()
        total = tf.function(tf.reduce_sum)(product)
    assert (variable.device, product.device) == (gpu, gpu)
    close(total, np.tanh(matrix @ matrix / 300).sum())
    pause("the variable is there")
    close(product, np.tanh(matrix @ matrix / 300))


if __name__ == "__main__":
    globals()[sys.argv[1]](json.loads(sys.argv[2]), *sys.argv[3:])
    print("done", flush=True)
    os._exit(0)  # A client that has lost a ps would wait for it.
