"""Queues of every kind, and barriers."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from harness import random_array, wait_until
from tensorflow.python.ops.data_flow_ops import Barrier


def in_order(*builders):
    results, previous = [], []
    for build in builders:
        with tf.control_dependencies(previous):
            results.append(build())
        previous = tf.nest.flatten(results[-1])
    return [result for result in results if not isinstance(result, tf.Operation)], tf.group(previous)


QUEUES = {
    "fifo": lambda *spec: tf.FIFOQueue(50, *spec),
    "padding": lambda *spec: tf.PaddingFIFOQueue(50, *spec),
    "shuffle": lambda *spec: tf.RandomShuffleQueue(50, 3, *spec, seed=7),
}


@pytest.mark.parametrize("kind", QUEUES)
def test_order_of_elements(compare, rng, kind):
    def build(numbers, words):
        queue = QUEUES[kind]([tf.float32, tf.string], [[2], []])
        return in_order(
            lambda: queue.enqueue_many([numbers[:7], words[:7]]),
            lambda: queue.dequeue_many(4),
            lambda: queue.enqueue([numbers[0], words[1]]),
            lambda: queue.enqueue_many([numbers, words]),
            queue.dequeue,
            queue.size,
            lambda: queue.dequeue_many(0),
            lambda: queue.dequeue_up_to(9),
            queue.is_closed,
            queue.close,
            queue.is_closed,
            lambda: queue.dequeue_up_to(40),
        )[0]

    compare(build, random_array(rng, (20, 2), tf.float32), random_array(rng, (20,), tf.string))


@pytest.mark.parametrize("dtype", [tf.int16, tf.string])
def test_padding(compare, rng, dtype):
    def build(*elements):
        queue = tf.PaddingFIFOQueue(9, [dtype], [[None, None, 2]])
        fills = [lambda element=element: queue.enqueue(element) for element in elements]
        return in_order(*fills, lambda: queue.dequeue_many(len(elements)), lambda: queue.dequeue_many(0))[0]

    compare(build, *(random_array(rng, shape, dtype) for shape in [(1, 3, 2), (3, 1, 2), (0, 2, 2), (3, 3, 2)]))


@pytest.mark.parametrize("kind", QUEUES)
def test_misuse(compare, kind):
    def fails(*steps):
        def build(x):
            queue = QUEUES[kind]([tf.int32], [[2]])
            return in_order(*(lambda step=step: step(queue, x) for step in steps))

        compare.fails(build, np.int32([1, 2]))

    fails(lambda queue, x: queue.enqueue(x[:1]))
    fails(lambda queue, _: queue.close(), lambda queue, x: queue.enqueue(x))
    fails(lambda queue, x: queue.enqueue(x), lambda queue, _: queue.close(), lambda queue, _: queue.dequeue_many(2))


def test_blocked_calls_are_served(shared_server):
    queue = tf.FIFOQueue(3, tf.int32, [[]])
    fill, size, take = queue.enqueue_many([np.arange(10)]), queue.size(), queue.dequeue_many(10)
    with shared_server.session() as session, ThreadPoolExecutor() as pool:
        filling = pool.submit(session.run, fill)
        wait_until(lambda: session.run(size) == 3)
        assert not filling.done()
        assert list(session.run(take)) == list(range(10))
        filling.result()


def test_timeout_loses_no_element(shared_server):
    queue = tf.RandomShuffleQueue(9, 2, tf.int32, [[]])
    with shared_server.session() as session:
        session.run(queue.enqueue_many([[1, 2, 3]]))
        with pytest.raises(tf.errors.DeadlineExceededError):
            session.run(queue.dequeue_many(2), options=tf.RunOptions(timeout_in_ms=50))
        session.run(queue.close())
        assert sorted(session.run(queue.dequeue_many(3))) == [1, 2, 3]


def test_priorities_and_their_ties(compare, rng):
    def build(priorities, words):
        queue = tf.PriorityQueue(99, [tf.string], [[]])
        return in_order(
            lambda: queue.enqueue_many([priorities[:30], words[:30]]),
            lambda: queue.dequeue_many(11),
            lambda: queue.enqueue([priorities[0], words[1]]),
            queue.dequeue,
            lambda: queue.enqueue_many([priorities, words]),
            queue.size,
            queue.close,
            lambda: queue.dequeue_up_to(69),
        )[0]

    compare(build, random_array(rng, (50,), tf.int64), random_array(rng, (50,), tf.string))
    compare.fails(lambda x: tf.PriorityQueue(9, [tf.int64], []).enqueue([x, x]), np.int64([1, 2]))


def test_the_ops_with_ref_handles(compare):
    raw = tf.raw_ops

    def build(x):
        queue, stack = raw.FIFOQueue(component_types=[tf.int32], shapes=[[]]), raw.Stack(elem_type=tf.int32)
        return in_order(
            lambda: raw.QueueEnqueueMany(handle=queue, components=[x]),
            lambda: raw.QueueDequeueMany(handle=queue, n=2, component_types=[tf.int32]),
            lambda: raw.QueueSize(handle=queue),
            lambda: raw.QueueClose(handle=queue),
            lambda: raw.QueueIsClosed(handle=queue),
            lambda: raw.StackPush(handle=stack, elem=x),
            lambda: raw.StackPop(handle=stack, elem_type=tf.int32),
        )[0]

    compare(build, np.int32([1, 2, 3]))


def test_a_barrier_orders_tuples_by_their_first_part(compare, rng):
    def build(keys, numbers):
        barrier = Barrier([tf.float32, tf.string], [[2], []])
        return in_order(
            lambda: barrier.insert_many(0, keys[3:], numbers[3:]),
            lambda: barrier.insert_many(1, keys[:4], keys[:4]),
            barrier.ready_size,
            barrier.incomplete_size,
            barrier.close,
            lambda: barrier.insert_many(0, keys[:2], numbers[:2]),
            lambda: barrier.take_many(2),
            lambda: barrier.take_many(5, allow_small_batch=True),
        )[0]

    compare(build, np.array([b"a", b"", b"a\0b", b"d", b"e"], object), random_array(rng, (5, 2), tf.float32))


def test_barrier_misuse(compare):
    def fails(*steps):
        def build(x):
            barrier = Barrier([tf.int32, tf.int32], [[], []])
            first = [lambda: barrier.insert_many(0, ["a", "b"], x)]
            return in_order(*first, *(lambda step=step: step(barrier, x) for step in steps))

        compare.fails(build, np.int32([1, 2]))

    fails(lambda barrier, x: barrier.insert_many(0, ["a"], x[:1]))
    fails(lambda barrier, x: barrier.insert_many(1, ["a"], [x]))
    fails(lambda barrier, _: barrier.close(), lambda barrier, x: barrier.insert_many(0, ["c"], x[:1]))
    fails(lambda barrier, _: barrier.close(True), lambda barrier, x: barrier.insert_many(1, ["a"], x[:1]))
    fails(lambda barrier, _: barrier.close(), lambda barrier, _: barrier.take_many(3))
    fails(lambda barrier, _: barrier.close(), lambda barrier, _: barrier.close())


def test_a_barrier_serves_a_blocked_taker(shared_server):
    barrier = Barrier([tf.int32])
    take, inserts = barrier.take_many(2)[2], [barrier.insert_many(0, [key], [ord(key)]) for key in "ab"]
    with shared_server.session() as session, ThreadPoolExecutor() as pool:
        taking = pool.submit(session.run, take)
        wait_until(lambda: shared_server.json("step", "list")["running"])
        for insert in inserts:
            session.run(insert)
        assert list(taking.result()[0]) == list(b"ab")
