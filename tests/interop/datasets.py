"""Runs input pipelines in-process and on flowd."""

import tensorflow.compat.v1 as tf

Dataset = tf.data.Dataset
AUTOTUNE = tf.data.AUTOTUNE
LONGEST = 100


def drain(session, element, limit=LONGEST):
    """The elements, with the name of its error in place of one that fails."""
    results = []
    while len(results) < limit:
        try:
            results.append(session.run(element))
        except tf.errors.OutOfRangeError:
            break
        except tf.errors.OpError as error:
            results.append(type(error).__name__)
    return results


def plain(results):
    """Comparable with ==."""

    def convert(value):
        if isinstance(value, tf.ragged.RaggedTensorValue):
            return value.to_list()
        return (value.dtype.name, value.shape, value.tolist()) if hasattr(value, "dtype") else value

    return tf.nest.map_structure(convert, results)


def read(target, make):
    """The cardinality and the elements of the dataset that `make` returns."""
    config = tf.ConfigProto(isolate_session_state=True, operation_timeout_in_ms=20_000)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = tf.OptimizerOptions.L0
    with tf.Graph().as_default(), tf.Session(target, config=config) as session:
        dataset = make()
        iterator = tf.data.make_initializable_iterator(dataset)
        element, cardinality = iterator.get_next(), dataset.cardinality()
        session.run([tf.global_variables_initializer(), tf.tables_initializer()])
        try:
            count, _ = session.run([cardinality, iterator.initializer])
        except tf.errors.OpError as error:
            return type(error).__name__
        return count, plain(drain(session, element))


def assert_reads_like_stock(server, make):
    expected = read("", make)
    actual = read(server.target, make)
    assert actual == expected, f"{actual} != {expected}"
    return expected


def checked(values):
    """Fails for each NaN."""
    return Dataset.from_tensor_slices(values).map(lambda x: tf.check_numerics(x, "bad"))


def slow(x):
    """The same number, after enough work to be worth a thread."""
    return x + tf.cast(tf.reduce_min(tf.range(x + 40_000)), x.dtype)


def uneven(count):
    return Dataset.range(count).map(lambda x: tf.fill([x % 4], x))


def nested(x):
    return Dataset.range(10 * x, 10 * x + x % 5)


def sum_reducer():
    return tf.data.experimental.Reducer(lambda key: key, lambda total, x: total + x, lambda total: -total)


def windows_as_batches(dataset):
    return dataset.flat_map(lambda window: window.batch(100))


NAN = float("nan")
R = Dataset.range

# Each can also be saved and restored.
PIPELINES = {
    "range": lambda: R(20, -7, -3, output_type=tf.float32),
    "slices": lambda: Dataset.from_tensor_slices({"a": [[1, 2], [3, 4], [5, 6]], "b": ["x", "", "z"]}),
    "sparse slices": lambda: Dataset.from_sparse_tensor_slices(
        tf.SparseTensor([[0, 1], [0, 2], [3, 0]], ["a", "b", "c"], [5, 3])
    ),
    "list": lambda: tf.data.experimental.from_list([(1, "a"), (2, "b"), (3, "c")]),
    "random": lambda: Dataset.random(3, rerandomize_each_iteration=True).take(66).repeat(2).batch(9),
    "map": lambda: R(30).map(lambda x: (x * x, tf.strings.as_string(x))),
    "slow map": lambda: R(30).map(slow).map(slow, AUTOTUNE).prefetch(3).map(slow, 5),
    "map with control flow": lambda: R(9).map(
        lambda x: tf.cond(x > 3, lambda: tf.while_loop(lambda i: i < 50, lambda i: i * 2, [x]), lambda: -x)
    ),
    "map that fails": lambda: checked([1.0, NAN, 2.0, NAN, NAN, 3.0]).prefetch(2).map(lambda x: x + 1, 2),
    "ignore errors": lambda: checked([1.0, NAN, 2.0, NAN, NAN, 3.0]).ignore_errors(),
    "map and batch": lambda: R(23).apply(
        tf.data.experimental.map_and_batch(lambda x: [x, -x], 4, num_parallel_calls=3)
    ),
    "filter, take while": lambda: R(50).filter(lambda x: tf.equal(x % 3, 0)).take_while(lambda x: x < 40),
    "enumerate": lambda: R(5, 9).enumerate(2),
    "scan": lambda: R(12).scan(tf.constant(1, tf.int64), lambda total, x: (total + x, (total, x))),
    "batch": lambda: R(23).batch(4).batch(2, drop_remainder=True, num_parallel_calls=2),
    "padded batch": lambda: (
        uneven(11)
        .map(lambda x: (x, tf.strings.as_string(x)))
        .padded_batch(3, ([None], [5]), (tf.constant(-1, tf.int64), "pad"))
    ),
    "sparse batch": lambda: uneven(11).sparse_batch(4, [5]),
    "ragged batch": lambda: uneven(11).ragged_batch(4),
    "unbatch": lambda: uneven(11).unbatch(),
    "rebatch": lambda: R(29).batch(6).rebatch([4, 9, 1]),
    "take, skip, shard": lambda: R(100).skip(7).take(60).shard(7, 2),
    "repeat": lambda: R(3).repeat(2).concatenate(R(0).repeat()).concatenate(R(4).repeat().take(9)),
    "zip": lambda: Dataset.zip((R(9), checked([1.0, NAN, 2.0, 3.0]), R(99).batch(2))),
    "shuffle": lambda: R(35).shuffle(17, seed=5).repeat(2),
    "shuffle alike": lambda: R(9).shuffle(20, seed=5, reshuffle_each_iteration=False).repeat(2),
    "shuffle, batch, repeat": lambda: R(7).shuffle(tf.data.UNKNOWN_CARDINALITY, seed=1).batch(4).repeat(2).repeat(3),
    "shuffle and repeat": lambda: R(9).apply(tf.data.experimental.shuffle_and_repeat(4, 3, seed=8)),
    "cache": lambda: R(6).shuffle(6, seed=2).cache().repeat(3),
    "flat map": lambda: R(12).flat_map(nested),
    "interleave": lambda: R(14).interleave(nested, 3, 2),
    "parallel interleave": lambda: R(24).interleave(lambda x: nested(x).map(slow), 4, 3, num_parallel_calls=2),
    "datasets as elements": lambda: Dataset.from_tensor_slices([R(3).map(slow), R(5, 9)]).interleave(lambda x: x, 2),
    "choose": lambda: Dataset.choose_from_datasets([R(2), R(10, 19)], R(2).repeat(), stop_on_empty_dataset=False),
    "sample": lambda: Dataset.sample_from_datasets([R(20), R(50, 60)], [0.7, 0.3], seed=4),
    "window": lambda: windows_as_batches(R(20).window(3, 2, 2).concatenate(R(20).window(2, 5, drop_remainder=True))),
    "window that fails": lambda: windows_as_batches(checked([1.0, NAN, 2.0, NAN, 3.0, 4.0]).window(2, 1, 2)),
    "group by window": lambda: R(25).group_by_window(lambda x: -x % 3, lambda _, group: group.batch(2), 5),
    "group by reducer": lambda: R(25).apply(tf.data.experimental.group_by_reducer(lambda x: -x % 4, sum_reducer())),
    "unique": lambda: R(300).map(lambda x: tf.strings.as_string(x * x % 53)).unique(),
    "cardinality": lambda: R(6).filter(lambda x: x > 1).apply(tf.data.experimental.assert_cardinality(4)),
}
