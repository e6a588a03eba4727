"""Staging areas, critical sections, and tensors that a session keeps."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from harness import wait_until
from tensorflow.python.ops.data_flow_ops import MapStagingArea, StagingArea
from test_queues import in_order

SOON = tf.RunOptions(timeout_in_ms=50)


def test_a_staging_area(compare):
    def build(x):
        area = StagingArea([tf.int32, tf.string])
        puts = [lambda i=i: area.put([x + i, tf.constant(str(i))]) for i in range(4)]
        return in_order(*puts, area.get, lambda: area.peek(2), area.size, area.get, area.clear, area.size)[0]

    compare(build, np.int32([1, 2]))


def test_a_map_is_filled_and_emptied_in_parts(compare):
    def build(key, x):
        area = MapStagingArea([tf.int32] * 3, ordered=True)
        return in_order(
            lambda: area.put(key, [x, x + 2], [0, 2]),
            lambda: area.put(key + 1, [x, x, x], [0, 1, 2]),
            area.size,
            area.incomplete_size,
            lambda: area.put(key, [x + 1], [1]),
            lambda: area.peek(key, [1, 2]),
            lambda: area.get(indices=[0]),
            area.size,
            lambda: area.get(key, [1, 2]),
            area.get,
            area.size,
        )[0]

    compare(build, np.int64(-5), np.int32([1, 2]))


def test_misuse(compare):
    def fails(*steps):
        def build(key):
            area = MapStagingArea([tf.int64] * 2, memory_limit=40)
            return in_order(*(lambda step=step: step(area, key) for step in steps))

        compare.fails(build, np.int64(1))

    fails(lambda area, key: area.put([key, key], [key], [0]))
    fails(lambda area, key: area.put(key, [tf.fill([6], key)], [0]))
    fails(*[lambda area, key: area.put(key, [key], [0])] * 2)
    fails(lambda area, key: area.put(key, [key, key], [0, 1]), *[lambda area, key: area.get(key, [0])] * 2)


@pytest.mark.parametrize("limit", [{"capacity": 2}, {"memory_limit": 9}])
def test_a_full_area_holds_up_a_put(shared_server, limit):
    area, number = StagingArea([tf.int32], **limit), tf.placeholder(tf.int32)
    put, get = area.put([number]), area.get()
    with shared_server.session(isolate_session_state=True) as session, ThreadPoolExecutor() as pool:
        with pytest.raises(tf.errors.DeadlineExceededError):
            session.run(get, options=SOON)
        session.run(put, {number: 1})
        session.run(put, {number: 2})
        with pytest.raises(tf.errors.DeadlineExceededError):
            session.run(put, {number: 0}, SOON)
        putting = pool.submit(session.run, put, {number: 3})
        assert np.ravel([session.run(get) for _ in range(3)]).tolist() == [1, 2, 3]
        putting.result()


def test_a_critical_section_admits_one_step_at_a_time(shared_server):
    counter, section, gate = tf.Variable(0, use_resource=True), tf.CriticalSection(), tf.FIFOQueue(9, tf.int32)

    def add_slowly():
        before = counter.read_value()
        with tf.control_dependencies([before]):
            return counter.assign(before + gate.dequeue()).read_value()

    add, release = section.execute(add_slowly), gate.enqueue_many([[1, 1, 1]])
    with shared_server.session(isolate_session_state=True) as session, ThreadPoolExecutor(3) as pool:
        session.run(counter.initializer)
        with pytest.raises(tf.errors.DeadlineExceededError):  # This must release it.
            session.run(add, options=SOON)
        adding = [pool.submit(session.run, add) for _ in range(3)]
        wait_until(lambda: len(shared_server.json("step", "list")["running"]) == 3)
        session.run(release)
        assert sorted(each.result() for each in adding) == [1, 2, 3]


def test_a_kept_tensor_goes_when_deleted_or_with_its_session(shared_server):
    keep = tf.get_session_handle(tf.constant([1, 2]) * 3)
    first, second = shared_server.session(), shared_server.session()
    kept, deleted = first.run(keep), first.run(keep)
    holder, value = tf.get_session_tensor(kept.handle, tf.int32)
    assert list(first.run(value + 1, {holder: kept.handle})) == [4, 7]
    deleted.delete()
    with pytest.raises(tf.errors.InvalidArgumentError, match="not in the session store"):
        first.run(value, {holder: deleted.handle})
    kept.get_raw_handle()  # Or the client would delete it later.
    first.close()
    with second, pytest.raises(tf.errors.InvalidArgumentError, match="not in the session store"):
        second.run(value, {holder: kept.handle})
