"""Iterators: their kinds, their threads, and saving them."""

import concurrent.futures
import gzip

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from datasets import AUTOTUNE, PIPELINES, Dataset, R, drain, plain, slow
from harness import Flowd, read_threads, wait_until
from tensorflow.python.data.experimental.ops import testing
from tensorflow.python.data.ops import multi_device_iterator_ops


def test_one_shot_iterators_are_private_and_feedable(shared_server):
    handle = tf.placeholder(tf.string, [])
    element = tf.data.Iterator.from_string_handle(handle, tf.int64, []).get_next()
    handles = [tf.data.make_one_shot_iterator(dataset).string_handle() for dataset in (R(3), R(7, 9), R(4).batch(2))]
    with shared_server.session() as session, shared_server.session() as other:
        first, second, batched = session.run(handles)
        assert [session.run(element, {handle: which}) for which in (first, second, first, second)] == [0, 7, 1, 8]
        assert other.run(element, {handle: other.run(handles[0])}) == 0
        for wrong in batched, b"nonsense":
            with pytest.raises(tf.errors.InvalidArgumentError):
                session.run(element, {handle: wrong})


def test_reinitializing_a_shared_iterator(shared_server):
    iterator = tf.data.Iterator.from_structure(tf.int64, [], shared_name="shared_iterator")
    element, optional = iterator.get_next(), iterator.get_next_as_optional()
    with shared_server.session() as session, shared_server.session() as other:
        with pytest.raises(tf.errors.FailedPreconditionError, match="iterator has not been initialized"):
            session.run(element)
        for dataset, expected in (R(3), [0, 1, 2]), (R(9).skip(7), [7, 8]):
            session.run(iterator.make_initializer(dataset))
            assert [session.run(optional.get_value()), *drain(other, element)] == expected
        assert not session.run(optional.has_value())


def test_an_iterator_outlives_its_session(shared_server):
    """Its datasets were made by a function, and go on making others."""
    dataset = R(4).flat_map(lambda x: R(x).batch(2)).repeat(2)
    with tf.Graph().as_default():
        factory = tf.function(lambda: R(4).flat_map(lambda x: R(x).batch(2)).repeat(2)._variant_tensor)
        handle = tf.raw_ops.OneShotIterator(
            dataset_factory=factory.get_concrete_function(), shared_name="lasting", **dataset._flat_structure
        )
        with shared_server.session() as session:
            session.run(handle.op)
    element = tf.data.Iterator.from_structure(tf.int64, [None], shared_name="lasting").get_next()
    with shared_server.session() as session:
        assert [batch.tolist() for batch in drain(session, element)] == [[0], [0, 1], [0, 1], [2]] * 2


def test_loops_in_functions(compare):
    @tf.function
    def total(count):
        result, iterator = np.int64(0), iter(R(count).map(lambda x: x * x))
        for value in iterator:
            result += value
        for value in R(count):
            result -= value
        return result

    assert compare(total, np.int64(300)) == sum(x * x - x for x in range(300))


def test_concurrent_steps_get_each_element_once(shared_server):
    element = tf.data.make_one_shot_iterator(R(300).map(slow, AUTOTUNE).prefetch(4)).get_next()
    with shared_server.session() as session, concurrent.futures.ThreadPoolExecutor(4) as pool:
        shares = list(pool.map(lambda _: drain(session, element, 999), range(4)))
    assert sorted(sum(shares, [])) == list(range(300))


def test_multi_device_iterator(tmp_path):
    iterator = multi_device_iterator_ops.MultiDeviceIterator(R(7), ["/cpu:0", "/cpu:1"])
    first, second = iterator.get_next()
    with Flowd(tmp_path, "--cpu-devices=2") as server, server.session() as session:
        for _ in range(2):
            session.run(iterator.initializer)
            assert (drain(session, second), drain(session, first)) == ([1, 3, 5], [0, 2, 4, 6])


def input_threads(server):
    return read_threads(server.process.pid, "comm").count("flowd-input\n")


def test_parallel_calls_overlap(shared_server):
    """No call can end before all three have begun."""
    arrived, leave = tf.FIFOQueue(9, tf.int64, ()), tf.FIFOQueue(9, tf.int64, ())

    def meet(x):
        with tf.control_dependencies([arrived.enqueue(x)]):
            return x + leave.dequeue()

    for dataset in R(3).map(meet, 3), R(3).interleave(lambda x: Dataset.from_tensors(x).map(meet), 3, 1, 3):
        iterator = tf.data.make_initializable_iterator(dataset.batch(3))
        with tf.control_dependencies([arrived.dequeue_many(3)]):
            release = leave.enqueue_many([[10] * 3])
        with shared_server.session(operation_timeout_in_ms=10_000) as session:
            session.run(iterator.initializer)
            assert session.run([iterator.get_next(), release])[0].tolist() == [10, 11, 12]


def test_order_gives_way_only_when_allowed(shared_server):
    def delayed(x):
        return Dataset.from_tensors(x).apply(testing.sleep(tf.where(tf.equal(x, 1), np.int64(200_000), 0)))

    for deterministic in True, False:
        mapped = R(6).map(lambda x: delayed(x).get_single_element(), 3, deterministic)
        for dataset in mapped, R(6).interleave(delayed, 3, 1, 3, deterministic):
            with shared_server.session() as session:
                order = drain(session, tf.data.make_one_shot_iterator(dataset).get_next())
            assert sorted(order) == list(range(6)) and (order == sorted(order)) == deterministic


def test_a_blocked_iterator_is_explained_and_loses_nothing(server):
    queue = tf.FIFOQueue(9, tf.int64, ())
    iterator = tf.data.make_initializable_iterator(R(9).map(lambda _: queue.dequeue()).batch(2), "starved")
    element, fill = iterator.get_next(), queue.enqueue(np.int64(5))
    session = server.session()
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        session.run([iterator.initializer, fill])
        with pytest.raises(tf.errors.DeadlineExceededError):
            session.run(element, options=tf.RunOptions(timeout_in_ms=50))
        waiting = pool.submit(session.run, element)
        wait_until(lambda: "the next element of iterator 'starved'" in str(server.json("step", "list")))
        session.run(queue.enqueue(np.int64(6)))
        assert waiting.result().tolist() == [5, 6]

        waiting = pool.submit(session.run, element)
        wait_until(lambda: "starved" in str(server.json("step", "list")))
        tf.Session.reset(server.target)
        with pytest.raises((tf.errors.CancelledError, tf.errors.AbortedError)):
            waiting.result()


def test_threads_end_with_their_iterator(server):
    """One pipeline is blocked and one never finds an element. The last is still there at the shutdown."""
    queue = tf.FIFOQueue(9, tf.int64, ())
    datasets = R(99).map(lambda _: queue.dequeue(), 8), R(2).repeat().filter(lambda x: x > 5).prefetch(1).batch(2)
    iterators = [tf.data.make_initializable_iterator(dataset) for dataset in datasets]
    elements = [iterator.get_next() for iterator in iterators]
    for last in False, True:
        session = server.session(isolate_session_state=True)
        session.run([iterator.initializer for iterator in iterators])
        with pytest.raises(tf.errors.DeadlineExceededError):
            session.run(elements, options=tf.RunOptions(timeout_in_ms=100))
        wait_until(lambda: input_threads(server) >= 9)
        if not last:
            session.close()
            wait_until(lambda: input_threads(server) <= 2)  # GLib keeps that many for a while.


class Saveable:
    def __init__(self, dataset):
        self.iterator = tf.data.make_initializable_iterator(dataset)
        self.element = self.iterator.get_next()
        self.saver = tf.train.Saver([tf.data.experimental.make_saveable_from_iterator(self.iterator)], max_to_keep=0)

    def start(self, session, path=None):
        session.run(self.iterator.initializer)
        if path:
            self.saver.restore(session, path)

    def save(self, session, path):
        return session.run(self.saver.saver_def.save_tensor_name, {self.saver.saver_def.filename_tensor_name: path})


def assert_resumes(server, dataset):
    """From any point, an iterator that is restored gives what the saved one went on to give."""
    saveable, path = Saveable(dataset), str(server.log.parent / "iterator")
    with server.session() as session:
        saveable.start(session)
        count = len(drain(session, saveable.element))
        for taken in count // 3, count + 1:
            saveable.start(session)
            drain(session, saveable.element, taken)
            saveable.save(session, path)
            expected = plain(drain(session, saveable.element))
            saveable.start(session, path)
            assert plain(drain(session, saveable.element)) == expected and len(expected) == max(count - taken, 0)


@pytest.mark.parametrize("name", PIPELINES)
def test_resuming(shared_server, name):
    assert_resumes(shared_server, PIPELINES[name]())


def test_resuming_in_files(shared_server):
    path = shared_server.log.parent / "resumed.gz"
    path.write_bytes(gzip.compress(b"".join(b"%d,%s\n" % (i, b"x" * 20_000) for i in range(10))))
    assert_resumes(shared_server, tf.data.TextLineDataset([str(path)] * 2, "GZIP"))
    assert_resumes(shared_server, tf.data.experimental.CsvDataset(str(path), [0, ""], "GZIP"))
    assert_resumes(shared_server, tf.data.FixedLengthRecordDataset(str(path), 20_003, 0, 20_003, None, "GZIP"))
    assert_resumes(shared_server, R(6).cache(f"{path}.cache").repeat(2))


def test_resuming_after_a_restart(tmp_path):
    """Even an order without a seed goes on, in this epoch and the next."""
    saveable = Saveable(R(40).shuffle(25).map(slow, AUTOTUNE).batch(6).repeat(3).prefetch(2))
    path = str(tmp_path / "model")
    with Flowd(tmp_path) as server, server.session() as session:
        saveable.start(session)
        drain(session, saveable.element, 3)
        saveable.save(session, path)
        expected = plain(drain(session, saveable.element))
    with Flowd(tmp_path) as server, server.session() as session:
        saveable.start(session, path)
        assert plain(drain(session, saveable.element)) == expected and len(expected) == 18
    assert tf.train.list_variables(path)[0][1] == [1]


def test_states_that_are_refused(shared_server):
    ours, other = Saveable(R(9).batch(2)), Saveable(R(9).take(4))
    random = Saveable(R(9).map(lambda _: tf.random.uniform([])))
    path = str(shared_server.log.parent / "refused")
    resource = ours.iterator._iterator_resource
    encoded = tf.io.serialize_tensor(tf.raw_ops.SerializeIterator(resource_handle=resource))
    restore = tf.raw_ops.DeserializeIterator(
        resource_handle=resource, serialized=tf.io.parse_tensor(encoded, tf.variant)
    )
    with tf.Session() as stock:
        ours.start(stock)
        ours.save(stock, path)
    with shared_server.session() as session:
        with pytest.raises(tf.errors.UnimplementedError, match="that TensorFlow has saved"):
            ours.start(session, path)
        random.start(session)
        with pytest.raises(tf.errors.FailedPreconditionError, match="stateful"):
            random.save(session, path)

        session.run(ours.element)
        state = session.run(encoded)
        version = state.index(np.int64(1).tobytes())
        with pytest.raises(tf.errors.FailedPreconditionError, match="saved in format 2"):
            session.run(restore, {encoded: state[:version] + b"\2" + state[version + 1 :]})
        other.start(session)
        foreign = tf.io.serialize_tensor(
            tf.raw_ops.SerializeIterator(resource_handle=other.iterator._iterator_resource)
        )
        with pytest.raises(tf.errors.NotFoundError, match="Take in place of Batch"):
            session.run(restore, {encoded: session.run(foreign)})
        assert session.run(ours.element).tolist() == [2, 3]


def test_damaged_states_do_no_harm(shared_server, rng):
    dataset = (
        R(30).shuffle(4).batch(3).unbatch().window(3, 2).interleave(lambda x: x.map(slow), 2, 2, 2).batch(2).cache()
    )
    iterator = tf.data.make_initializable_iterator(dataset)
    resource, element = iterator._iterator_resource, iterator.get_next()
    encoded = tf.io.serialize_tensor(tf.raw_ops.SerializeIterator(resource_handle=resource))
    restore = tf.raw_ops.DeserializeIterator(
        resource_handle=resource, serialized=tf.io.parse_tensor(encoded, tf.variant)
    )
    with shared_server.session() as session:
        session.run(iterator.initializer)
        session.run(element)
        state, refused = session.run(encoded), 0
        numbers = state.index(np.int64(1).tobytes())
        for _ in range(60):
            damaged = bytearray(state)
            damaged[numbers + 8 * rng.integers(100) + rng.choice([0, 7])] = rng.choice([0, 1, 2, 127, 255])
            try:
                session.run(restore, {encoded: bytes(damaged)})
                drain(session, element, 3)
            except tf.errors.OpError:
                refused += 1
    assert 0 < refused < 60
