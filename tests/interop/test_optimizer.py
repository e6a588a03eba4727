"""The graph optimiser changes no result: random graphs run with it on and off. And it does what it is there for."""

import pathlib
import time

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
import tf_keras
from harness import assert_same, wait_until

UNARY = [tf.negative, tf.abs, tf.square, tf.sqrt, tf.tanh, tf.sigmoid, tf.nn.relu, tf.nn.leaky_relu, tf.identity]
BINARY = [tf.add, tf.subtract, tf.multiply, tf.realdiv, tf.maximum, tf.minimum, tf.math.squared_difference]
TESTS = [tf.less, tf.greater_equal, tf.equal, tf.not_equal]
SIZES = [(1, 1, 1), (2, 3, 4), (3, 1, 5), (0, 2, 3), (5, 7, 67), (2, 3, 2500), (300, 40, 3)]


def open_session(server, optimized):
    level = tf.OptimizerOptions.L1 if optimized else tf.OptimizerOptions.L0
    options = tf.GraphOptions(optimizer_options=tf.OptimizerOptions(opt_level=level))
    return server.session(graph_options=options, isolate_session_state=True)


def planned_ops(session, fetches, feeds=None):
    metadata = tf.RunMetadata()
    session.run(fetches, feeds, tf.RunOptions(output_partition_graphs=True), metadata)
    return [node.op for part in metadata.partition_graphs for node in part.node]


def is_running(pid):
    def ticks():
        return sum(map(int, pathlib.Path(f"/proc/{pid}/stat").read_text().split()[13:15]))

    before = ticks()
    time.sleep(0.1)
    return ticks() > before


class RandomGraph:
    """Every value broadcasts to `sizes`, which only the feeds reveal. Each variable's uses are in a fixed order."""

    def __init__(self, rng):
        self.rng = rng
        self.dtype, self.sizes = self.pick([np.float32, np.float64]), self.pick(SIZES)
        self.feeds = {}
        self.values = [self.feed(self.some_shape()) for _ in range(4)]
        self.full = self.feed(self.sizes)
        self.variables = [tf.Variable(self.array(self.sizes), use_resource=kind) for kind in (True, True, False)]
        self.uses = {variable: [] for variable in self.variables}
        self.last_write = {variable: [] for variable in self.variables}
        plain = [self.unary] * 4 + [self.binary] * 8 + [self.choice, self.cast, self.regular, self.twins]
        self.pure = [*plain, self.reduction, self.product, self.gradient, self.reshaped, self.pooled]
        makers = [*self.pure, self.read, self.read, self.write, self.write, self.branch, self.loop, self.ordered]
        for _ in range(40):
            self.values.append(self.pick(makers)())
        self.fetches = [*self.values[-3:], *(self.pick(self.values) for _ in range(3))]
        self.targets = [op for ops in self.last_write.values() for op in ops]

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def some_shape(self):
        return [size if self.rng.random() < 0.6 else 1 for size in self.sizes][self.rng.integers(4) :]

    def array(self, shape):
        values = self.rng.standard_normal(shape)
        special = self.rng.choice([np.nan, np.inf, -np.inf, 0.0, -0.0], shape)
        return np.where(self.rng.random(shape) < 0.02, special, values).astype(self.dtype)

    def feed(self, shape):
        placeholder = tf.placeholder(self.dtype)
        self.feeds[placeholder] = self.array(shape)
        return placeholder

    def value(self):
        """Mostly a recent one, which makes chains."""
        if self.rng.random() < 0.15:
            return tf.constant(self.pick([0, 1, 2, -0.5]), self.dtype)
        return self.values[-min(self.rng.geometric(0.4), len(self.values))]

    def full_value(self):
        return self.value() + self.full

    def unary(self):
        return self.pick(UNARY)(self.value())

    def binary(self):
        return self.pick(BINARY)(self.value(), self.value())

    def choice(self):
        test = self.pick(TESTS)(self.value(), self.value()) | tf.is_nan(self.value())
        return tf.where_v2(test, self.value(), self.value())

    def cast(self):
        if self.rng.random() < 0.5:
            return tf.cast(tf.cast(self.value() > 0, tf.int32) * 3 - 1, self.dtype)
        return tf.cast(tf.cast(self.value(), self.pick([tf.float32, tf.float64])), self.dtype)

    def regular(self):
        """The ops that have shape rules of their own."""
        x, y = self.full_value(), self.full_value()
        return self.pick(
            [
                lambda: tf.nn.bias_add(x, self.feed(self.sizes[-1:]) * 2),
                lambda: tf.add_n([x, y, self.full, x, -y][: self.rng.integers(2, 6)]),
                lambda: tf.raw_ops.ClipByValue(t=x, clip_value_min=self.dtype(-1), clip_value_max=tf.abs(y)),
                lambda: tf.raw_ops.ReluGrad(gradients=x, features=y),
                lambda: tf.where(x < y, x, self.full),
                lambda: tf.where(self.feed(self.sizes[:1]) > 0, x, y),
            ]
        )()

    def twins(self):
        x = self.value()
        return tf.nn.leaky_relu(x, 0.5) * 3 + tf.nn.leaky_relu(x, self.pick([0.5, 0.25])) * 3

    def reduction(self):
        return self.pick([tf.reduce_sum, tf.reduce_max])(self.full_value(), self.rng.integers(3), keepdims=True)

    def reshaped(self):
        x = self.value()
        return tf.reshape(tf.reshape(x, [-1]) * 2, tf.shape(x))

    def product(self):
        """Of small whole numbers, so that the order of a sum does not matter."""
        x = tf.reshape(tf.round(tf.tanh(self.full_value())), [self.sizes[0] * self.sizes[1], self.sizes[2]])
        thin = tf.placeholder_with_default(self.rng.integers(-1, 2, [self.sizes[2], 2]).astype(self.dtype), None)
        inner = tf.matmul(tf.transpose(x), thin, transpose_a=True)
        addend = self.pick([x, -x])
        return tf.reshape(tf.add_n([addend, tf.matmul(inner, tf.transpose(thin + self.feed([]) // 4))]), self.sizes)

    def gradient(self):
        x, y = tf.identity(self.value()), tf.identity(self.value())
        return self.pick(tf.gradients(tf.tanh(x * y) + y, [x, y], gate_gradients=self.rng.random() < 0.7))

    def pooled(self):
        images = tf.nn.relu(self.full_value()[None]) if all(self.sizes) else self.feed([1, 1, 1, 1])
        pooled = tf.nn.max_pool2d(images, self.pick([2, 3]), 2, "SAME")
        spread = tf.gradients(pooled, images, pooled - 0.5)[0]
        return tf.raw_ops.ReluGrad(gradients=spread, features=self.pick([images, images, images - 1]))[0]

    def ordered(self):
        with tf.control_dependencies([self.value()]):
            return self.binary()

    def read(self, variable=None):
        variable = self.pick(self.variables) if variable is None else variable
        with tf.control_dependencies(self.last_write[variable]):
            value = variable.read_value()
            if variable is self.variables[-1]:
                value = value * self.value()  # A ref variable is read by the kernel that needs its value.
        self.uses[variable].append(value)
        return value

    def write(self):
        variable = self.pick(self.variables)
        change = (self.full_value() - self.read(variable)) * self.value()
        with tf.control_dependencies(self.uses[variable] + self.last_write[variable]):
            update = self.pick([variable.assign, variable.assign_add, variable.assign_sub])(change, read_value=False)
        self.last_write[variable], self.uses[variable] = [update], []
        return self.read(variable)

    def nested(self, *arguments):
        outer = self.values
        self.values = [*outer, *arguments]
        for _ in range(5):
            self.values.append(
                self.pick([self.unary, self.binary, self.binary, self.choice, self.twins, self.ordered])()
            )
        result, self.values = self.values[-1], outer
        return tf.placeholder_with_default(result, None)

    def branch(self):
        return tf.cond(self.feed([]) > 0, self.nested, self.nested)

    def loop(self):
        count = self.rng.integers(6)
        start = (0, *(tf.placeholder_with_default(self.value(), None) for _ in range(2)))
        _, x, y = tf.while_loop(lambda i, *_: i < count, lambda i, x, y: (i + 1, self.nested(y, x), x), start)
        with tf.control_dependencies([y]):
            return x - self.pick([y, self.value()])


@pytest.fixture(params=[False, True], ids=["switches", "functions"])
def control_flow(request):
    was_enabled = tf.control_flow_v2_enabled()
    (tf.enable_control_flow_v2 if request.param else tf.disable_control_flow_v2)()
    yield
    (tf.enable_control_flow_v2 if was_enabled else tf.disable_control_flow_v2)()


def test_random_graphs(shared_server, rng, control_flow):
    seen = {False: set(), True: set()}
    for number in range(20):
        with tf.Graph().as_default():
            graph = RandomGraph(rng)
            initializer, results = tf.global_variables_initializer(), {}
            for optimized in False, True:
                with open_session(shared_server, optimized) as session:
                    session.run(initializer)
                    step = [graph.fetches, graph.targets]
                    results[optimized] = [session.run(step, graph.feeds)[0] for _ in range(2)]
                    seen[optimized].update(planned_ops(session, step, graph.feeds))
                    results[optimized].append(session.run(graph.variables))
            assert_same(results[True], results[False], what=f"graph {number}")
    assert {"_FusedElementwise", "_FusedUpdate", "_FusedIterations"} <= seen[True] - seen[False]


def test_a_fused_node_names_the_one_that_failed(shared_server):
    x, y = tf.placeholder(tf.float32), tf.placeholder(tf.float32)
    variable = tf.Variable([1.0, 2.0], use_resource=True)
    update = tf.raw_ops.AssignAddVariableOp(resource=variable.handle, value=-tf.add(x * 2, y, "inner"), name="outer")
    with open_session(shared_server, True) as session:
        with pytest.raises(tf.errors.FailedPreconditionError, match="node outer"):
            session.run(update, {x: [1, 2], y: 1})
        session.run(variable.initializer)
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"(?s)Incompatible shapes.*node inner"):
            session.run(update, {x: [1, 2], y: [1, 2, 3]})
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"(?s)Cannot update.*node outer"):
            session.run(update, {x: 1, y: 1})
        assert "_FusedUpdate" in planned_ops(session, update, {x: [1, 2], y: 1})
        assert_same(session.run(variable), np.float32([-2, -3]))


@pytest.mark.parametrize("add", [tf.nn.bias_add, lambda *terms, name: tf.add_n(terms, name)], ids=["bias", "sum"])
@pytest.mark.parametrize(
    "shapes",
    [[(2, 2), (2, 2), (1,)], [(2, 2), (2, 2), (1, 2)], [(0, 2), (2, 2), (3,)], [(2, 2), (2, 0), (1,)]],
    ids=str,
)
def test_a_fused_product_names_the_addition_that_failed(shared_server, add, shapes):
    a, b, addend = inputs = [tf.placeholder(tf.float32) for _ in shapes]
    result = add(tf.matmul(a, b), addend, name="addition")
    with pytest.raises(tf.errors.InvalidArgumentError, match="node addition"):
        shared_server.session().run(result, dict(zip(inputs, map(np.ones, shapes), strict=True)))


def test_a_loop_variable_that_is_only_waited_for_is_not_computed(shared_server, control_flow):
    x, calls = tf.placeholder(tf.float32, [2, 2]), tf.Variable(0, use_resource=True)

    def body(i, unread):
        return i + 1, unread @ x + tf.cast(calls.assign_add(1), tf.float32)

    count, unread = tf.while_loop(lambda i, _: i < 3, body, (0, x))
    with tf.control_dependencies([unread]):
        result = count + calls.read_value()
    with open_session(shared_server, True) as session:
        session.run(calls.initializer)
        assert session.run(result, {x: np.eye(2)}) == 6
        assert tf.control_flow_v2_enabled() or "MatMul" not in planned_ops(session, result, {x: np.eye(2)})


def test_gated_gradients_are_fused(shared_server):
    x, y = tf.placeholder(tf.float32, [5]), tf.placeholder(tf.float32, [5])
    gradient = tf.gradients(tf.tanh((x * y) * (x + y)) * x, x, y, gate_gradients=True)
    with open_session(shared_server, True) as session:
        ops = planned_ops(session, gradient, {x: np.ones(5), y: np.ones(5)})
    assert "AddN" not in ops and "TanhGrad" not in ops


def test_a_layer_is_fused_and_its_weights_gradient_made_before_the_next(shared_server):
    images = features = tf.placeholder(tf.float32, [1, 4, 4, 2])
    for _ in range(2):
        features = tf.nn.conv2d(features, tf.Variable(tf.ones([1, 1, 2, 2]), use_resource=True), 1, "SAME")
        features = tf.nn.relu(tf.nn.bias_add(features, tf.Variable(tf.ones([2]), use_resource=True)))
        features = tf.nn.max_pool2d(features, 2, 2, "VALID")
    train, metadata = tf.train.GradientDescentOptimizer(1).minimize(features), tf.RunMetadata()
    with open_session(shared_server, True) as session:
        session.run(tf.global_variables_initializer())
        session.run(
            train, {images: np.ones(images.shape)}, tf.RunOptions(trace_level=tf.RunOptions.FULL_TRACE), metadata
        )
    timeline = sorted(metadata.step_stats.dev_stats[0].node_stats, key=lambda node: node.all_start_micros)
    ops = [node.timeline_label.split()[-1][:-2] for node in timeline]
    assert ops.count("_FusedConv2D") == 2 and "ReluGrad" not in ops
    assert ops.index("Conv2DBackpropFilter") < ops.index("Conv2DBackpropInput")


def test_waiting_for_arithmetic_keeps_its_deadness_and_the_effects_before_it(shared_server):
    taken, x = tf.placeholder(tf.bool, []), tf.placeholder(tf.float32, [])
    counter, seen = (tf.Variable(0.0, use_resource=True) for _ in range(2))
    count = counter.assign_add(1)
    updates = []
    for weight, edge in zip([10, 20], tf.raw_ops.Switch(data=x, pred=taken), strict=True):
        arithmetic = -(edge * 2 + count)
        with tf.control_dependencies([arithmetic]):
            updates.append(seen.assign_add(counter.read_value() * weight) + arithmetic)
    result = tf.raw_ops.Merge(inputs=updates).output
    with open_session(shared_server, True) as session:
        for choice, expected in (False, 10), (True, 20):
            session.run(tf.global_variables_initializer())
            assert (session.run(result, {taken: choice, x: 1}), session.run(seen)) == (expected - 3, expected)


def test_a_relu_gradient_rides_on_the_pooling_gradient(compare, shared_server, rng):
    def build(x, gradient):
        result = tf.gradients(tf.nn.max_pool2d(tf.nn.relu(x), 3, 2, "SAME"), x, gradient)[0]
        return result, tf.sign(1 / result)  # Which tells the two zeros apart.

    inputs = [rng.integers(-9, 4, shape).astype("f") for shape in ([2, 8, 7, 37], [2, 4, 4, 37])]
    compare(build, *inputs, tolerance=0)
    feeds = {tf.placeholder(tf.float32): value for value in inputs}
    with open_session(shared_server, True) as session:
        assert "ReluGrad" not in planned_ops(session, build(*feeds), feeds)


def test_an_update_leaves_a_fetched_read_alone(shared_server):
    variable = tf.Variable(tf.range(5000.0), use_resource=True)
    before = variable.read_value()
    with open_session(shared_server, True) as session:
        session.run(variable.initializer)
        fetched, _ = session.run([before, variable.assign_add(before * 2, read_value=False)])
        assert_same([fetched, session.run(variable)], [np.arange(5000, dtype=np.float32) * k for k in (1, 3)])


def test_long_chains_and_wide_trees(compare, rng):
    def build(x, scale):
        chain = x
        for step in range(150):
            chain = chain * 0.99 + (scale + step)
        terms = [x * (scale + step) for step in range(40)]
        while len(terms) > 1:
            terms = [terms[0] - terms[-1], *terms[-2:0:-1]]
        return chain, terms[0]

    for shape in [], [7], [3, 3000]:
        compare(build, rng.standard_normal(shape), rng.standard_normal(()))


@pytest.mark.parametrize("shape", [[], [1], [0], [37], [3, 5], [5000]])
def test_elementwise_loops(compare, rng, control_flow, shape):
    def build(x, rate, number):
        def body(n, steps, a, b):
            following = tf.where_v2(tf.equal(tf.bitwise.bitwise_and(n, 1), 0), tf.bitwise.right_shift(n, 1), 3 * n + 1)
            return following, steps + 1, b, a * rate + x * tf.cast(steps, x.dtype)

        collatz = tf.while_loop(lambda n, *_: tf.not_equal(n, 1), body, (number, 0, x, x * 2))
        growing = tf.while_loop(lambda i, _: i < 900, lambda i, y: (i + 1, y * rate + x), (0, rate))
        once = tf.while_loop(lambda go: go, lambda _: tf.constant(False), (tf.constant(True),))
        return collatz, growing, once

    compare(build, rng.standard_normal(shape), 0.75, np.int64(837799))


@pytest.mark.parametrize("start", [1.0, [1.0] * 9])
@pytest.mark.parametrize("body", [lambda x: x * 1.0, lambda x: tf.reverse(x[None], [0])[0]], ids=["fused", "unfused"])
def test_an_endless_loop_ends_when_its_caller_gives_up(shared_server, body, start):
    _, endless = tf.while_loop(lambda go, _: go > 0, lambda go, x: (go * 1, body(x)), (1, tf.constant(start)))
    session = shared_server.session()
    with pytest.raises(tf.errors.DeadlineExceededError):
        session.run(endless, options=tf.RunOptions(timeout_in_ms=100))
    wait_until(lambda: not is_running(shared_server.process.pid))


def test_keras_adam_takes_three_passes_for_each_variable(shared_server):
    variables = [tf.Variable(tf.ones([size]), use_resource=True) for size in (3, 4)]
    gradients = [tf.placeholder(tf.float32) for _ in variables]
    optimizer = tf_keras.optimizers.Adam(jit_compile=False)
    optimizer.build(variables)
    step = tf.function(lambda: optimizer.apply_gradients(zip(gradients, variables, strict=True)) is None)
    with tf.control_dependencies([step()]):
        train = tf.no_op()
    with open_session(shared_server, True) as session:
        session.run(tf.global_variables_initializer())
        ops = planned_ops(session, train, {gradients[0]: [1, 2, 3], gradients[1]: [1, 2, 3, 4]})
    assert ops.count("_FusedUpdate") == 6 and not {"Mul", "Sub", "Square", "Sqrt", "RealDiv"} & set(ops)
