"""Tensor arrays, stacks, lists and optionals."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from harness import Flowd, assert_same, free_port, random_array
from tensorflow.python.ops import list_ops as lists
from tensorflow.python.ops import map_ops as maps

raw = tf.raw_ops
F = tf.float32
ROWS = np.arange(12, dtype=np.float32).reshape(4, 3)


@pytest.fixture(autouse=True)
def arrays_are_resources():
    was_functional = tf.control_flow_v2_enabled()
    tf.disable_control_flow_v2()
    yield
    if was_functional:
        tf.enable_control_flow_v2()


def array(dtype=F, size=4, **options):
    return tf.TensorArray(dtype, size, infer_shape=False, **options)


def with_gaps(x, shape=-1):
    return raw.TensorListScatterV2(tensor=x, indices=[5, 0, 3, 1], element_shape=shape, num_elements=7)


def as_list(x, shape=None):
    return lists.tensor_list_from_tensor(x, shape)


def stacked(handle, dtype=F):
    return lists.tensor_list_stack(handle, dtype)


def after(first, build):
    with tf.control_dependencies([first]):
        return build()


@pytest.mark.parametrize("dtype", [tf.float32, tf.half, tf.int64, tf.bool, tf.string, tf.complex128])
def test_moving_elements(compare, rng, dtype):
    def build(x):
        whole = as_list(x)
        sparse = with_gaps(x)
        rest, last = lists.tensor_list_pop_back(whole, dtype)
        parts = lists.tensor_list_split(x, None, [1, 0, 3])
        results = [
            stacked(handle, dtype)
            for handle in (
                whole,
                sparse,
                rest,
                lists.tensor_list_push_back(whole, last),
                lists.tensor_list_set_item(whole, 1, last),
                lists.tensor_list_set_item(whole, 6, last, resize_if_index_out_of_bounds=True),
                raw.TensorListResize(input_handle=whole, size=2),
                raw.TensorListScatter(tensor=x, indices=[2, 1, 4, 0], element_shape=-1),
                lists.tensor_list_scatter(x, [5, 2, 3, 4], input_handle=whole),
                lists.tensor_list_concat_lists(whole, rest, dtype),
                lists.tensor_list_push_back_batch(tf.stack([whole, rest, whole, rest]), x)[1],
                lists.tensor_list_reserve([2], 3, dtype),
            )
        ]
        return results + [
            lists.tensor_list_get_item(sparse, 2, dtype),
            lists.tensor_list_gather(sparse, [3, 4, 3], dtype),
            lists.tensor_list_length(sparse),
            lists.tensor_list_element_shape(whole, tf.int32),
            lists.tensor_list_element_shape(as_list(x, [-1]), tf.int64),
            lists.tensor_list_concat(sparse, dtype),
            raw.TensorListConcat(input_handle=parts, element_dtype=dtype),
            array(dtype).unstack(x).gather([3, 0]),
            array(dtype, 3).split(x, [1, 0, 3]).concat(),
            array(dtype, 0, dynamic_size=True).scatter([4, 1, 2, 0], x).size(),
            array(element_shape=[3]).write(2, ROWS[1]).stack(),
            array(dtype, 0, element_shape=[3]).stack(),
        ]

    compare(build, random_array(rng, (4, 3), dtype), steps=2)


def test_gradients(compare):
    def build(x):
        x = tf.reshape(x, [4, 3])
        whole, kept = as_list(x, [3]), array(clear_after_read=False).unstack(x)
        results = [
            lists.tensor_list_get_item(whole, 1, F) * lists.tensor_list_pop_back(whole, F)[1],
            stacked(lists.tensor_list_set_item(lists.tensor_list_push_back(whole, x[0]), 2, x[3])),
            lists.tensor_list_gather(lists.tensor_list_scatter(x, [3, 1, 0, 2], [3]), [2, 0], F),
            lists.tensor_list_concat(lists.tensor_list_split(x, [-1, 3], [3, 1]), F),
            kept.read(1) * kept.read(1) + kept.gather([1, 3]),
            array(size=2).split(x, [3, 1]).read(0),
            array(size=2).write(0, x).write(1, x[:2]).concat(),
        ]
        return [tf.convert_to_tensor(tf.gradients(tf.square(y), x)[0]) for y in results]

    compare(build, ROWS)


def test_gradient_array_with_a_leading_shape(compare):
    def build(x):
        forward = array(size=2).write(0, x)
        handle, flow = raw.TensorArrayGradWithShape(
            handle=forward.handle, flow_in=forward.flow, shape_to_prepend=[2], source="gradients"
        )
        return raw.TensorArrayReadV3(handle=handle, index=0, flow_in=flow, dtype=F)

    assert compare(build, ROWS).shape == (2, 4, 3)


def test_sums_and_zeros_of_variants(compare):
    def build(x):
        whole, partial = as_list(x), lists.tensor_list_set_item(lists.tensor_list_reserve(None, 4, F), 1, x[0])
        optional = raw.OptionalFromValue(components=[x, whole])
        results = [stacked(tf.add_n([partial, whole, partial])), stacked(raw.ZerosLike(x=partial)), stacked(whole)]
        for each in (optional, tf.add_n([optional, optional]), raw.ZerosLike(x=optional)):
            value, inner = raw.OptionalGetValue(optional=each, output_types=[F, tf.variant], output_shapes=[None, []])
            results += [value, stacked(inner), raw.OptionalHasValue(optional=each)]
        return results, raw.OptionalHasValue(optional=raw.ZerosLike(x=raw.OptionalNone()))

    compare(build, ROWS, steps=2)


def push(stack, value):
    return raw.StackPushV2(handle=stack, elem=value)


def pop(stack):
    return raw.StackPopV2(handle=stack, elem_type=F)


def test_stack_and_temporary_variable(compare):
    def build(x):
        stack = raw.StackV2(max_size=-1, elem_type=F)
        top = after(after(push(stack, x), lambda: push(stack, x + 1)), lambda: pop(stack))
        temporary = raw.TemporaryVariable(shape=[4, 3], dtype=F, var_name="sum")
        total = raw.DestroyTemporaryVariable(ref=tf.assign_add(tf.assign(temporary, x), x), var_name="sum")
        return top, after(top, lambda: pop(stack)), total

    compare(build, ROWS, steps=2)


def read_twice(x):
    filled = array().unstack(x)
    return after(filled.read(0), lambda: filled.read(0))


MISUSES = {
    "pop from an empty list": lambda x: lists.tensor_list_pop_back(as_list(x[:0]), F)[1],
    "full list": lambda x: stacked(lists.tensor_list_push_back(lists.empty_tensor_list(None, F, 0), x)),
    "index": lambda x: lists.tensor_list_get_item(as_list(x), 4, F),
    "item shape": lambda x: stacked(lists.tensor_list_set_item(as_list(x, [3]), 0, x)),
    "uneven items": lambda x: stacked(lists.tensor_list_push_back(as_list(x), x)),
    "unknown shape": lambda x: stacked(lists.tensor_list_reserve(None, tf.size(x), F)),
    "negative size": lambda x: stacked(lists.tensor_list_reserve([], -tf.size(x), F)),
    "lengths": lambda x: stacked(lists.tensor_list_split(x, None, [2, 3])),
    "negative index": lambda x: stacked(lists.tensor_list_scatter(x, [0, 1, 2, -1])),
    "unequal lists": lambda x: stacked(tf.add_n([as_list(x), as_list(x[1:])])),
    "no value": lambda _: raw.OptionalGetValue(optional=raw.OptionalNone(), output_types=[F], output_shapes=[[]]),
    "written twice": lambda x: array().write(0, x).write(0, x).flow,
    "read twice": read_twice,
    "fixed size": lambda x: array().write(4, x).flow,
    "never written": lambda x: array().write(0, x).read(1),
    "empty array": lambda _: array(size=0).stack(),
    "empty stack": lambda _: pop(raw.StackV2(max_size=-1, elem_type=F)),
    "full stack": lambda x: push(raw.StackV2(max_size=0, elem_type=F), x),
}


@pytest.mark.parametrize("misuse", MISUSES)
def test_misuse(compare, misuse):
    compare.fails(MISUSES[misuse], ROWS)


def loop(count, body, start):
    shapes = [tf.TensorShape([]), tf.TensorShape(None)]
    return tf.while_loop(lambda i, _: i < count, lambda i, value: (i + 1, body(i, value)), [0, start], shapes)[1]


def test_long_list(compare):
    def build():
        pushed = loop(200_000, lambda i, so_far: lists.tensor_list_push_back(so_far, i), as_list([0]))
        return stacked(pushed, tf.int32)

    assert_same(compare.on_flowd(build), np.int32([0, *range(200_000)]))


def test_deep_nesting(compare):
    def nested():
        return loop(200_000, lambda _, inner: raw.OptionalFromValue(components=[inner]), raw.OptionalNone())

    assert compare.on_flowd(lambda: raw.OptionalHasValue(optional=nested()))
    with pytest.raises(tf.errors.InvalidArgumentError, match="nested more than"):
        compare.on_flowd(lambda: raw.OptionalHasValue(optional=raw.ZerosLike(x=nested())))


def test_stack_that_holds_itself_ends_with_the_step(shared_server):
    stack = raw.StackV2(max_size=-1, elem_type=tf.resource)
    queue = tf.FIFOQueue(1, tf.resource)
    escape = queue.enqueue(push(stack, stack))
    late = raw.StackPopV2(handle=queue.dequeue(), elem_type=tf.resource)
    with shared_server.session(isolate_session_state=True) as session:
        session.run(escape)
        with pytest.raises(tf.errors.InvalidArgumentError, match="closed"):
            session.run(late.op)


def test_variants_cross_to_stock_and_back(tmp_path):
    ours, theirs = free_port(), free_port()
    cluster = {"ps": [f"127.0.0.1:{ours}"], "worker": [f"127.0.0.1:{theirs}"]}
    spec = ",".join(f"{job}|{tasks[0]}" for job, tasks in cluster.items())
    stock = tf.train.Server(cluster, job_name="worker")
    x = tf.placeholder(F)
    results = []
    for there, here in (("/job:ps", "/job:worker"), ("/job:worker", "/job:ps")):
        with tf.device(there):
            gaps = with_gaps(x, [-1])
            both = raw.OptionalFromValue(components=[gaps, as_list(x), raw.OptionalNone()])
        with tf.device(here):
            gaps, whole, none = raw.OptionalGetValue(
                optional=both, output_types=[tf.variant] * 3, output_shapes=[[]] * 3
            )
            shapes = [lists.tensor_list_element_shape(each, tf.int32) for each in (gaps, whole)]
            results.append([stacked(gaps), stacked(whole), raw.OptionalHasValue(optional=none), *shapes])
    scattered = np.zeros((7, 3), np.float32)
    scattered[[5, 0, 3, 1]] = ROWS
    config = tf.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with Flowd(tmp_path, cluster=spec, job="ps", port=ours), tf.Session(stock.target, config=config) as session:
        assert_same(session.run(results, {x: ROWS}), [[scattered, ROWS, False, np.int32([-1]), np.int32(-1)]] * 2)


def test_maps_and_their_gradients(compare):
    def build(x, keys):
        first = maps.tensor_map_insert(maps.empty_tensor_map(), keys[0], x)
        both = maps.tensor_map_insert(maps.tensor_map_insert(first, keys[1], x), keys[1], x * x)
        second = maps.tensor_map_erase(both, keys[0], F)
        total = sum(maps.tensor_map_lookup(*pair, F) for pair in [(both, keys[0]), (both, keys[1]), (second, keys[1])])
        return [
            [maps.tensor_map_size(each) for each in (first, both, second, tf.zeros_like(both))],
            [maps.tensor_map_has_key(each, keys[0]) for each in (both, second)],
            maps.tensor_map_stack_keys(second, tf.string),
            total,
            tf.gradients(total, x),
        ]

    compare(build, np.float32([2, 3]), np.array([b"a", b"b"], object))
    compare.fails(lambda key: maps.tensor_map_lookup(maps.empty_tensor_map(), key, F), np.int32(1))


def test_a_temporary_variable_is_destroyed_once_and_by_its_name(compare):
    def build(x, names):
        ref = tf.assign(tf.raw_ops.TemporaryVariable(shape=[], dtype=F, var_name="sum"), x)
        return [tf.raw_ops.DestroyTemporaryVariable(ref=ref, var_name=name) for name in names]

    for names in ["other"], ["sum", "sum"]:
        with pytest.raises(tf.errors.NotFoundError):
            compare.on_flowd(lambda x, names=names: build(x, names), np.float32(1))
