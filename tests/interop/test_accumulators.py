"""Gradient accumulators, and the synchronous training that is built on them."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from harness import Flowd, assert_same, free_port, random_array
from test_queues import in_order

raw = tf.raw_ops


@pytest.mark.parametrize("reduction", ["MEAN", "SUM"])
@pytest.mark.parametrize("dtype", [tf.half, tf.float32, tf.float64])
def test_dense(compare, rng, dtype, reduction):
    def build(x):
        accumulator = tf.ConditionalAccumulator(dtype, [None, 700], reduction_type=reduction)
        ref = raw.ConditionalAccumulator(dtype=dtype, shape=None, reduction_type=reduction)
        return x, in_order(
            lambda: accumulator.set_global_step(2),
            *(lambda step=step: accumulator.apply_grad(x[step], step) for step in (1, 2, 3, 2)),
            accumulator.num_accumulated,
            lambda: accumulator.take_grad(2),
            lambda: accumulator.apply_grad(x[0], 2),
            accumulator.num_accumulated,
            lambda: raw.AccumulatorSetGlobalStep(handle=ref, new_global_step=1),
            *(lambda i=i: raw.AccumulatorApplyGradient(handle=ref, local_step=i, gradient=x[i]) for i in range(3)),
            lambda: raw.AccumulatorNumAccumulated(handle=ref),
            lambda: raw.AccumulatorTakeGradient(handle=ref, num_required=1, dtype=dtype),
        )[0]

    compare(build, random_array(rng, (4, 3, 700), dtype))


@pytest.mark.parametrize("reduction", ["MEAN", "SUM"])
@pytest.mark.parametrize("shape", [None, [9, 2]])
def test_sparse(compare, rng, shape, reduction):
    def build(x):
        accumulator = tf.SparseConditionalAccumulator(tf.float32, shape, reduction_type=reduction)
        gradients = [([0, 4, 7], x[:3]), ([4, 5], x[3:5]), ([1, 4, 7, 8], x[1:])]
        return in_order(
            *(lambda each=each: accumulator.apply_grad(*each, grad_shape=shape) for each in gradients),
            accumulator.num_accumulated,
            lambda: accumulator.take_grad(3),
        )[0]

    compare(build, random_array(rng, (5, 2), tf.float32))


def test_sparse_indices_in_any_order(compare):
    """TensorFlow takes them to be sorted and distinct, though the gradient of a lookup is neither."""

    def build():
        accumulator = tf.SparseConditionalAccumulator(tf.float32)
        return in_order(
            lambda: accumulator.apply_grad([5, 2, 5], [1.0, 2.0, 3.0]),
            lambda: accumulator.apply_grad([5, 0], [6.0, 7.0]),
            lambda: accumulator.take_grad(2)[:2],
        )[0]

    assert_same(compare.on_flowd(build), [np.int64([0, 2, 5]), np.float32([7, 2, 5])])


def test_misuse(compare):
    x = np.ones((2, 3), np.float32)
    compare.fails(lambda x: tf.ConditionalAccumulator(tf.float32, [3, 2]).apply_grad(x), x)
    compare.fails(lambda _: tf.ConditionalAccumulator(tf.float32).take_grad(0), x)
    compare.fails(lambda x: tf.SparseConditionalAccumulator(tf.float32).apply_grad([1], x), x)
    compare.fails(lambda x: tf.SparseConditionalAccumulator(tf.float32, [9, 2]).apply_grad([1, 2], x), x)


def test_take_waits_and_can_be_given_up(shared_server):
    accumulator = tf.ConditionalAccumulator(tf.float32)
    first, second, take = accumulator.apply_grad(1.0), accumulator.apply_grad(2.0), accumulator.take_grad(2)
    with shared_server.session() as session, ThreadPoolExecutor() as pool:
        session.run(first)
        with pytest.raises(tf.errors.DeadlineExceededError):
            session.run(take, options=tf.RunOptions(timeout_in_ms=50))
        taking = pool.submit(session.run, take)
        session.run(second)
        assert taking.result() == 1.5


def build_replica(task, use_resource):
    with tf.device(tf.train.replica_device_setter(ps_tasks=1, worker_device=f"/job:worker/task:{task}")):
        step = tf.train.create_global_step()
        dense = tf.Variable([1.0, 2.0], use_resource=use_resource)
        table = tf.Variable(np.ones((3, 2), np.float32), use_resource=use_resource)
        loss = tf.reduce_sum(dense * (task + 1.0)) + tf.reduce_sum(tf.gather(table, [task, 2]) * (task + 1.0))
        optimizer = tf.train.SyncReplicasOptimizer(tf.train.GradientDescentOptimizer(0.5), 2, 2)
        return optimizer, optimizer.minimize(loss, step), [step, dense, table]


@pytest.mark.parametrize("use_resource", [False, True])
def test_synchronous_replicas(tmp_path, use_resource):
    ports = [free_port() for _ in range(3)]
    cluster = "ps|127.0.0.1:{},worker|127.0.0.1:{};127.0.0.1:{}".format(*ports)
    with contextlib.ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor())
        _, *workers = [
            stack.enter_context(Flowd(tmp_path, cluster=cluster, job=job, task=task, port=port))
            for (job, task), port in zip([("ps", 0), ("worker", 0), ("worker", 1)], ports, strict=True)
        ]
        replicas = []
        for task, worker in enumerate(workers):
            with tf.Graph().as_default() as graph:
                optimizer, train, state = build_replica(task, use_resource)
                session = stack.enter_context(worker.session(graph, operation_timeout_in_ms=20_000))
                if task == 0:
                    session.run(tf.global_variables_initializer())
                    chief, update, chief_state = session, optimizer.get_chief_queue_runner().enqueue_ops[0], state
                session.run(optimizer.chief_init_op if task == 0 else optimizer.local_step_init_op)
                replicas.append((session, train))
        for _ in range(4):
            steps = [pool.submit(session.run, train) for session, train in replicas]
            chief.run(update)
            for step in steps:
                step.result()
        expected = [np.int64(4), np.float32([-2, -1]), np.float32([[-1, -1], [-3, -3], [-2, -2]])]
        assert_same(chief.run(chief_state), expected)
