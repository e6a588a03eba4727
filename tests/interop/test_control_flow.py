"""Conditionals, loops and function calls within one task, in both of TensorFlow's styles and with gradients."""

import threading

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from harness import wait_until
from tensorflow.python.framework import function


@pytest.fixture(autouse=True, params=["switch-merge", "functional"])
def style(request):
    was_functional = tf.control_flow_v2_enabled()
    (tf.enable_control_flow_v2 if request.param == "functional" else tf.disable_control_flow_v2)()
    yield request.param
    (tf.enable_control_flow_v2 if was_functional else tf.disable_control_flow_v2)()


def with_gradients(result, *sources):
    return result, [tf.convert_to_tensor(gradient) for gradient in tf.gradients(result, sources)]


def repeat(count, body, start):
    return tf.while_loop(lambda i, _: i < count, lambda i, value: (i + 1, body(i, value)), [0, start])[1]


def scalar(tensor):
    return tf.reshape(tensor, [])


X = np.float32([0.5, -1.5, 0.25])


@pytest.mark.parametrize("outer", [False, True])
def test_nested_conditionals(compare, outer):
    def build(x, outer, inner):
        def branch():
            return tf.cond(scalar(inner), lambda: tf.sin(x) * x, lambda: tf.exp(x))

        y = tf.cond(scalar(outer), branch, lambda: x * x * x)
        first = tf.gradients(y, x)[0]
        return y, with_gradients(first, x), tf.cond(scalar(outer), lambda: 1, lambda: 2)

    compare(build, X, outer, not outer)


def test_case(compare):
    def build(x, indices):
        branches = [lambda: x * x, lambda: tf.tanh(x), lambda: tf.exp(x) * x]
        by_index = [with_gradients(tf.switch_case(scalar(indices[i]), branches), x) for i in range(4)]
        tests = [(scalar(indices[0]) > 0, branches[0]), (scalar(indices[1]) > 0, branches[1])]
        return by_index, with_gradients(tf.case(tests, default=branches[2]), x)

    compare(build, X, np.int32([0, 1, 7, -1]))


@pytest.mark.parametrize("count", [0, 1, 4])
def test_loops(compare, count):
    def build(x, n):
        n = scalar(n)
        simple = repeat(n, lambda _, y: tf.sin(y) * x, x)
        nested = repeat(n, lambda i, y: repeat(i, lambda _, z: tf.tanh(z * x + y), y), x)
        cond_inside = repeat(n, lambda i, y: tf.cond(i % 2 > 0, lambda: y * x, lambda: tf.cos(y)), x)
        cond_outside = tf.cond(n > 1, lambda: repeat(n, lambda _, y: y * x, x), lambda: x + 1)
        return [with_gradients(y, x) for y in (simple, nested, cond_inside, cond_outside)]

    compare(build, X, np.int32(count), steps=2)


def test_loop_in_a_branch_in_a_loop(compare):
    def build(x):
        def body(i, y):
            return tf.cond(i % 2 > 0, lambda: repeat(i, lambda _, z: tf.sin(z) * x, y), lambda: y + x)

        return with_gradients(repeat(5, body, x), x)

    compare(build, X)


def test_loop_whose_shape_grows(compare):
    def build(x):
        invariants = [tf.TensorShape([]), tf.TensorShape(None)]
        grown = tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, tf.concat([y, y * y], 0)), [0, x], invariants)
        limited = tf.while_loop(lambda _: True, lambda y: y * x, [x], maximum_iterations=3)
        return with_gradients(grown[1], x), with_gradients(limited, x)

    compare(build, X)


@pytest.mark.parametrize("taken", [False, True])
def test_side_effects(compare, taken):
    def build(condition):
        counter = tf.Variable(0, use_resource=True)

        def add(amount, result):
            with tf.control_dependencies([counter.assign_add(amount)]):
                return tf.identity(result)

        chosen = tf.cond(scalar(condition), lambda: add(100, 1), lambda: add(1000, 2))
        with tf.control_dependencies([tf.while_loop(lambda i: i < 6, lambda i: add(i, i + 1), [chosen])]):
            return counter.read_value()

    assert compare(build, taken, steps=2) == (230 if taken else 2028)


def test_effects_that_nothing_needs_do_not_happen(compare):
    def build(condition):
        variables = [tf.Variable(7, use_resource=True) for _ in range(3)]

        def body(i):
            variables[2].assign(3)
            return i + 1

        _, second = tf.cond(scalar(condition), lambda: [v.assign(1) for v in variables[:2]], lambda: [0, 0])
        with tf.control_dependencies([tf.while_loop(lambda i: i < 3, body, [second])]):
            return [variable.read_value() for variable in variables]

    assert compare(build, True) == [7, 1, 7]


def test_gradient_of_variables_read_in_a_loop(compare):
    def build(x):
        dense = tf.Variable(X, use_resource=True)
        table = tf.Variable(np.arange(12, dtype=np.float32).reshape(4, 3) / 9, use_resource=True)
        return with_gradients(repeat(3, lambda i, y: tf.tanh(y * dense + tf.gather(table, i)), x), dense, table)

    compare(build, X)


def test_function_calls(compare):
    @function.Defun(tf.float32, python_grad_func=lambda op, gradient: 3 * tf.square(op.inputs[0]) * gradient)
    def cube(x):
        return x * x * x

    @tf.function(autograph=False)
    def power(x, n):
        return repeat(n, lambda _, y: y * x, x)

    @tf.function(autograph=False)
    def choose(x, n):
        return tf.cond(n > 2, lambda: power(x, n), lambda: tf.sin(x))

    def build(x):
        in_loop = repeat(2, lambda i, y: choose(y, i + 2), x)
        return [with_gradients(y, x) for y in (cube(x), power(x, tf.constant(3)), in_loop)]

    compare(build, X)


def test_higher_order_functions(compare, rng):
    def build(x):
        x = tf.reshape(x, [-1, 3])
        results = [
            tf.map_fn(lambda row: row * tf.reduce_sum(row), x),
            tf.map_fn(lambda row: tf.map_fn(tf.square, row), x),
            tf.scan(lambda total, row: tf.tanh(total) * row, x),
            tf.scan(lambda total, row: total + row, x, reverse=True),
            tf.foldl(lambda total, row: total * row, x),
            tf.foldr(lambda total, row: tf.sin(total) - row, x),
        ]
        return [with_gradients(y, x) for y in results]

    compare(build, rng.standard_normal((5, 3), np.float32))


def test_recurrent_network(compare, rng):
    def build(x, lengths, weights):
        x, weights = tf.reshape(x, [-1, 2, 3]), tf.reshape(weights, [7, 4])
        inputs = tf.TensorArray(tf.float32, tf.shape(x)[0]).unstack(x)

        def step(time, state, outputs):
            updated = tf.tanh(tf.concat([inputs.read(time), state], 1) @ weights)
            state = tf.where_v2(tf.reshape(time < lengths, [2, 1]), updated, state)
            return time + 1, state, outputs.write(time, state)

        start = 0, tf.zeros([2, 4]), tf.TensorArray(tf.float32, 0, dynamic_size=True)
        outputs = tf.while_loop(lambda time, *_: time < tf.reduce_max(lengths), step, start)[2]
        return with_gradients(tf.square(outputs.stack()), x, weights)

    compare(build, rng.standard_normal((6, 2, 3), np.float32), np.int32([5, 2]), rng.standard_normal(28, np.float32))


def test_failure_in_a_loop(compare):
    error = compare.fails(lambda x: repeat(9, lambda i, y: y + tf.gather(x, i), x), X)
    assert "Gather" in error.message


def test_endless_loop_can_be_stopped(server):
    turns = tf.Variable(0, dtype=tf.int64, use_resource=True)
    endless = tf.while_loop(lambda i: i >= 0, lambda _: turns.assign_add(1), [tf.constant(0, tf.int64)])
    errors = []

    def run(session):
        with pytest.raises(tf.errors.CancelledError) as error:
            session.run(endless)
        errors.append(error)

    with server.session() as watcher, server.session() as session:
        session.run(turns.initializer)
        with pytest.raises(tf.errors.DeadlineExceededError):
            session.run(endless, options=tf.RunOptions(timeout_in_ms=100))
        wait_until(lambda: watcher.run(turns) == watcher.run(turns))
        before = watcher.run(turns)
        thread = threading.Thread(target=run, args=[session])
        thread.start()
        wait_until(lambda: watcher.run(turns) > before)
        session.close()
        thread.join()
        wait_until(lambda: watcher.run(turns) == watcher.run(turns))
    assert errors


def test_a_counted_loop(compare):
    @function.Defun(tf.int32, tf.float32)
    def body(i, total):
        return total * 2 + tf.cast(i, tf.float32)

    def build(bounds):
        return tf.raw_ops.For(start=bounds[0], limit=bounds[1], delta=bounds[2], input=[0.5], body=body)

    for bounds in (0, 7, 2), (5, -3, -3), (4, 4, 0):
        compare(build, np.int32(bounds))
    compare.fails(build, np.int32([0, 1, -1]))


def test_recursion(compare, style):
    if style != "functional":
        pytest.skip("only functional control flow can stop a recursion")

    def build(n):
        # The client cannot trace a recursion, so the inner calls are pointed at the outer function afterwards.
        with tf.Graph().as_default() as draft:
            inner = tf.function(lambda n: n + 0, autograph=False).get_concrete_function(tf.TensorSpec([], tf.int32))
            outer = tf.function(
                lambda n: tf.cond(n < 2, lambda: n, lambda: inner(n - 1) + inner(n - 2)), autograph=False
            )
            result = outer(tf.placeholder(tf.int32, [], "n"))
        definition = draft.as_graph_def()
        for node in (node for each in definition.library.function for node in each.node_def):
            if "f" in node.attr:
                node.attr["f"].func.name = result.op.get_attr("f").name
        return tf.import_graph_def(definition, {"n": n}, [result.name])[0]

    assert compare.on_flowd(build, np.int32(15)) == 610
    with pytest.raises(tf.errors.ResourceExhaustedError, match="nested"):
        compare.on_flowd(build, np.int32(1 << 30))
