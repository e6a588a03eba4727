"""Datasets give TensorFlow's elements, errors and cardinalities."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from datasets import AUTOTUNE, PIPELINES, Dataset, R, assert_reads_like_stock, nested, read, uneven
from tensorflow.core.framework import dataset_options_pb2
from tensorflow.python.data.experimental.ops import distribute, prefetching_ops


@pytest.mark.parametrize("name", PIPELINES)
def test_pipeline(shared_server, name):
    _, elements = assert_reads_like_stock(shared_server, PIPELINES[name])
    assert len(elements) > 1


def unknown(value):
    """Hides a parameter from the client's checks."""
    return tf.placeholder_with_default(np.int64(value), None)


def counting():
    counter = tf.get_variable("counter", initializer=0, use_resource=True)
    return R(5).map(lambda _: counter.assign_add(2))


def looking_up():
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "b"], [1, 2]), -1)
    return Dataset.from_tensor_slices(["b", "c", "a"]).map(table.lookup, AUTOTUNE)


OTHERS = {
    "variable": counting,
    "table": looking_up,
    "seeded op": lambda: R(4).map(lambda _: tf.random.uniform([2], 0, 99, tf.int32, seed=3)).repeat(2),
    "reduce inside": lambda: R(6).map(lambda x: R(x).reduce(np.int64(1), lambda total, y: total + y)),
    "single element inside": lambda: R(4).map(lambda x: R(x).get_single_element()),
    "copy to device": lambda: R(5).apply(prefetching_ops.copy_to_device("/cpu:0")),
    "endless": lambda: Dataset.counter(3, 2).enumerate(),
    "wrong cardinality": lambda: R(6).apply(tf.data.experimental.assert_cardinality(4)),
    "uneven batch": lambda: uneven(2).batch(2),
    "too long to pad": lambda: uneven(4).padded_batch(4, [2]),
    "no batch": lambda: R(4).batch(unknown(0)),
    "no shuffle buffer": lambda: R(4).shuffle(unknown(0)),
    "no step": lambda: R(1, 4, unknown(0)),
    "no such shard": lambda: R(4).shard(unknown(2), 2),
    "no cycle": lambda: R(4).interleave(nested, unknown(0)),
    "no window": lambda: R(4).window(unknown(-1)).flat_map(lambda x: x),
    "count is a vector": lambda: R(4).batch(unknown([1, 2])),
}


@pytest.mark.parametrize("name", OTHERS)
def test_state_and_errors(shared_server, name):
    assert_reads_like_stock(shared_server, OTHERS[name])


def test_unseeded_shuffles_differ(shared_server):
    first, second = (read(shared_server.target, lambda: R(50).shuffle(50))[1] for _ in range(2))
    assert first != second and sorted(first) == sorted(second) and len(set(first)) == 50


def test_huge_parameters_cost_nothing(shared_server):
    most = 2**63 - 1
    _, elements = read(
        shared_server.target, lambda: R(3).shuffle(most, seed=1).prefetch(most).batch(most).repeat(most).take(2)
    )
    assert [sorted(values) for _, _, values in elements] == [[0, 1, 2]] * 2
    assert read(shared_server.target, lambda: R(3).interleave(nested, most)) == "InvalidArgumentError"


def with_policy(dataset, policy):
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = getattr(tf.data.experimental.AutoShardPolicy, policy)
    return dataset.with_options(options)


@pytest.mark.parametrize("policy", ["AUTO", "FILE", "DATA", "HINT", "OFF"])
def test_auto_shard(shared_server, policy):
    shared_directory = shared_server.log.parent
    for number in range(5):
        (shared_directory / f"shard-{number}.txt").write_text(f"{number}a\n{number}b\n{number}c\n")

    def lines():
        return Dataset.list_files(str(shared_directory / "shard-*.txt"), seed=3).flat_map(tf.data.TextLineDataset)

    sources = [lambda: lines().batch(4).rebatch([3, 1]).prefetch(1), lambda: R(9).map(lambda x: -x)]
    if policy == "HINT":
        sources = [lambda: R(9).shard(tf.data.experimental.SHARD_HINT, tf.data.experimental.SHARD_HINT).batch(2)]
    for make in sources:
        for workers in 2, 7:
            assert_reads_like_stock(
                shared_server,
                lambda make=make, workers=workers: distribute._AutoShardDataset(
                    with_policy(make(), policy), workers, 1, 2
                ),
            )


@pytest.mark.parametrize("name", ["map with control flow", "datasets as elements", "shuffle", "cache", "table"])
def test_graphs_move_both_ways(shared_server, name):
    make = (PIPELINES | OTHERS)[name]
    with tf.Graph().as_default():
        dataset = make()
        serialized = dataset._as_serialized_graph(strip_device_assignment=True)
        with tf.Session() as local, shared_server.session() as remote:
            for session in local, remote:
                session.run(tf.tables_initializer())
            theirs, ours = local.run(serialized), remote.run(serialized)
    expected = read("", make)
    assert read(shared_server.target, lambda: distribute._RemoteDataset(theirs, "", dataset.element_spec)) == expected
    assert read("", lambda: distribute._RemoteDataset(ours, "", dataset.element_spec)) == expected
    damaged = read(shared_server.target, lambda: distribute._RemoteDataset(ours[:-9], "", dataset.element_spec))
    assert damaged == "InvalidArgumentError"


def test_a_graph_holds_a_copy_of_an_anonymous_variable(shared_server):
    anonymous = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"
    handle = tf.raw_ops.VarHandleOp(dtype=tf.int64, shape=[], shared_name=anonymous)
    with tf.control_dependencies([tf.raw_ops.AssignVariableOp(resource=handle, value=np.int64(40))]):
        dataset = R(2).map(lambda x: x + tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.int64))
        serialized = tf.raw_ops.DatasetToGraphV2(input_dataset=dataset._variant_tensor)
    with shared_server.session() as session:
        graph = session.run(serialized)
    for target in "", shared_server.target:
        _, elements = read(target, lambda: distribute._RemoteDataset(graph, "", dataset.element_spec))
        assert [value for _, _, value in elements] == [40, 41]


def test_options_and_batch_size(compare):
    def build():
        options = tf.data.Options()
        options.deterministic = False
        dataset = Dataset.zip((with_policy(R(9).batch(4), "DATA"), R(9).batch(4).with_options(options))).skip(1)
        serialized = tf.raw_ops.GetOptions(input_dataset=with_policy(dataset, "FILE")._variant_tensor)
        return serialized, distribute.compute_batch_size(dataset)

    serialized, size = compare.on_flowd(build)
    merged = dataset_options_pb2.Options.FromString(serialized)
    assert size == 4 and merged.HasField("deterministic")
    assert merged.distribute_options.auto_shard_policy == dataset_options_pb2.FILE
