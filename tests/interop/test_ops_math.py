"""Elementwise ops against TensorFlow's own."""

import itertools
import math

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from harness import assert_same, random_array
from tensorflow.core.framework import attr_value_pb2
from tensorflow.python.framework import kernels, op_def_registry

ops = tf.raw_ops

FLOATS = [tf.float32, tf.float64, tf.float16, tf.bfloat16]
INTEGERS = [tf.int8, tf.int16, tf.int32, tf.int64, tf.uint8, tf.uint16, tf.uint32, tf.uint64]
NUMBERS = [*FLOATS, *INTEGERS, tf.complex64, tf.complex128]
EDGES = [0.0, -0.0, 0.5, -0.5, 1, -1, 2, -2, 2.5, 3, -3, 6, 7, 1e-10, 80, -80, 1e15, -1e15, np.inf, -np.inf, np.nan]

UNARY = """Abs Neg Sign Square Floor Ceil Rint Round Inv Reciprocal Sqrt Rsqrt Exp Expm1 Log Log1p Sin Cos Tan Asin Acos
    Atan Sinh Cosh Tanh Asinh Acosh Atanh Sigmoid Erf Erfc IsNan IsInf IsFinite Invert PopulationCount Conj Relu Relu6
    LeakyRelu Elu Selu Softplus Softsign"""
BINARY = """Add AddV2 Sub Mul Div RealDiv TruncateDiv FloorDiv Mod TruncateMod FloorMod Minimum Maximum
    SquaredDifference MulNoNan DivNoNan Xdivy Xlogy Xlog1py Atan2 NextAfter Equal NotEqual ApproximateEqual Less
    LessEqual Greater GreaterEqual BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift InvGrad ReciprocalGrad
    SqrtGrad RsqrtGrad TanhGrad SigmoidGrad ReluGrad Relu6Grad LeakyReluGrad EluGrad SeluGrad SoftplusGrad
    SoftsignGrad"""


def apply(name, *inputs, **attrs):
    return tf.get_default_graph().create_op(name, list(inputs), name="made", attrs=attrs).outputs[0]


def call(name, *inputs):
    """The op of that name, with its inputs by position."""
    arguments = op_def_registry.get(name).input_arg
    return getattr(ops, name)(**{argument.name: x for argument, x in zip(arguments, inputs, strict=True)})


def served(names, dtype):
    """Those of the ops that TensorFlow has a CPU kernel for."""

    def has_kernel(name):
        allowed = next(a for a in op_def_registry.get(name).attr if a.name == "T").allowed_values.list.type
        return (not allowed or dtype.as_datatype_enum in allowed) and any(
            constraint.name == "T" and dtype.as_datatype_enum in constraint.allowed_values.list.type
            for kernel in kernels.get_registered_kernels_for_op(name).kernel
            if kernel.device_type == "CPU"
            for constraint in kernel.constraint
        )

    return [name for name in names.split() if has_kernel(name)]


def each(names):
    return lambda *inputs: {name: call(name, *inputs) for name in names}


def by_name(dtype):
    return dtype.name


@pytest.mark.parametrize("dtype", NUMBERS, ids=by_name)
def test_unary(compare, rng, dtype):
    # TensorFlow's Round turns every integer into 0.
    build = each([name for name in served(UNARY, dtype) if name != "Round" or dtype.is_floating])
    compare(lambda *xs: [build(x) for x in xs], *(random_array(rng, s, dtype) for s in [(), (0, 3), (7, 159)]))


@pytest.mark.parametrize("dtype", NUMBERS, ids=by_name)
def test_binary(compare, rng, dtype):
    x, y = (random_array(rng, (7, 159), dtype) for _ in range(2))
    if dtype.is_integer:
        y[y == 0] = 100
    names = served(BINARY, dtype)
    if dtype.size == 2 and dtype.is_floating:
        # TensorFlow rounds the quotient to 16 bits first, which can carry it past a whole number.
        names = [name for name in names if name not in ("FloorDiv", "TruncateDiv")]
    compare(each(names), x, y)
    if served("Pow", dtype):
        compare(each(["Pow"]), x, np.abs(y) if dtype.is_integer else y)


@pytest.mark.parametrize("dtype", [tf.float32, tf.float64], ids=by_name)
def test_zeros_infinities_and_nans(compare, dtype):
    x, y = (grid.ravel().astype(dtype.as_numpy_dtype) for grid in np.meshgrid(EDGES, EDGES))
    # TensorFlow's Erf of an infinite double is NaN.
    compare(each([name for name in served(UNARY, dtype) if name != "Erf" or dtype == tf.float32]), x)
    compare(each(served(BINARY + " Pow", dtype)), x, y)


def test_integer_extremes(compare):
    for dtype in INTEGERS:
        values = np.array([dtype.min, dtype.min + 1, 1, 2, 63, 64, dtype.max - 1, dtype.max], dtype.as_numpy_dtype)
        x, y = np.meshgrid(values, values[values != 0])
        names = served("AddV2 Sub Mul Div FloorMod Maximum Less LeftShift RightShift", dtype)
        compare(lambda x, y, names=names: [each(names)(x, y), ops.PopulationCount(x=x)], x, y)
    # The processor traps on this quotient.
    lowest = np.int64([np.iinfo(np.int64).min])
    got = compare.on_flowd(each(["Div", "FloorDiv", "Mod", "FloorMod"]), lowest, np.int64(-1))
    assert_same(got, {"Div": lowest, "FloorDiv": lowest, "Mod": lowest * 0, "FloorMod": lowest * 0})


def test_tanh_keeps_its_digits_and_its_range(compare):
    x = np.geomspace(1e-30, 12, 50_000).astype(np.float32)
    got = compare.on_flowd(tf.tanh, x)
    np.testing.assert_allclose(got, np.tanh(x.astype(np.float64)), rtol=5e-7)
    assert got.max() == 1


@pytest.mark.parametrize("dtype", [tf.float32, tf.int8, tf.float16, tf.complex64], ids=by_name)
def test_broadcasting(compare, rng, dtype):
    pairs = [
        ((), (5000,)), ((1, 1), (1,)), ((0, 3), (1, 3)), ((2, 1), (0,)), ((300, 10), (10,)), ((300, 10), (300, 1)),
        ((3, 1), (1, 2500)), ((2, 9000), (9000,)), ((4, 600), (4, 1)), ((5, 1, 7), (400, 1)), ((600, 500), (500,)),
    ]  # fmt: skip
    for _ in range(20):
        shape = rng.choice([1, 2, 3, 5, 17], rng.integers(1, 5))
        pairs.append([np.where(rng.random(len(shape)) < 0.4, 1, shape)[skip:] for skip in (0, rng.integers(2))])

    def build(*xs):
        return [(x - y, y - x, tf.equal(x, y)) for x, y in zip(xs[::2], xs[1::2], strict=True)]

    compare(build, *(random_array(rng, shape, dtype) for pair in pairs for shape in pair))


def test_reusing_an_input_spares_its_other_readers(compare, rng):
    def build(x):
        shared, last = x + 1, x + 2
        return -shared, shared * shared, shared, tf.add_n([last, x, last, last])

    compare(build, random_array(rng, (3000,), tf.float32), steps=2)


def test_bools_and_strings(compare, rng):
    for dtype, names in [(tf.bool, ["LogicalAnd", "LogicalOr"]), (tf.string, ["Add"])]:
        x, y = random_array(rng, (30, 1), dtype), random_array(rng, (50,), dtype)
        x[:9, 0] = y[:9]
        compare(each([*names, "Equal", "NotEqual"]), x, y)
    compare(tf.logical_not, random_array(rng, (99,), tf.bool))


def test_equality_of_shapes_that_do_not_fit(compare):
    def build(x, y):
        return [op(x=x, y=y, incompatible_shape_error=False) for op in (ops.Equal, ops.NotEqual)]

    assert compare(build, [1, 2], [1, 2, 3]) == [False, True]


def test_complex_parts(compare, rng):
    def build(z, x):
        return tf.real(z), tf.imag(z), tf.angle(z), tf.abs(z), tf.complex(x, tf.real(z))

    for dtype in (tf.complex64, tf.complex128):
        compare(build, random_array(rng, (9, 40), dtype), random_array(rng, (40,), dtype.real_dtype))


def test_cast(compare, rng):
    types = [*NUMBERS, tf.bool]

    def build(*xs):
        return {f"{x.dtype.name} {to.name}": ops.Cast(x=x, DstT=to) for x in xs for to in types}

    # A negative float has no defined value as an unsigned integer.
    values = rng.random(700) * rng.choice([0, 1, 120], 700)
    compare(
        build,
        *(
            (values if t.is_floating or t.is_complex else values - 60)
            .astype(np.int64 if t.is_integer else float)
            .astype(t.as_numpy_dtype)
            for t in types
        ),
        tolerance=0,
    )
    compare(
        lambda x: [tf.cast(x, to) for to in [*FLOATS, tf.bool]], np.float32([*EDGES, 65519, 65520, 1e-7]), tolerance=0
    )
    compare(
        lambda x: [tf.cast(x, to) for to in types if to != tf.float16],
        np.uint64([2**63 + 5, 2**32, 2**64 - 1]),
        tolerance=0,
    )
    compare(lambda x: tf.cast(x, tf.bool), np.complex64([0, 1, 1j]))


def test_truncating_cast(compare, rng):
    pairs = [(tf.float32, tf.bfloat16), (tf.float32, tf.half), (tf.float64, tf.float32), (tf.complex128, tf.complex64)]

    def build(*xs):
        return [ops.Cast(x=x, DstT=to, Truncate=True) for x, (_, to) in zip(xs, pairs, strict=True)]

    compare(build, *(random_array(rng, (600,), source) for source, _ in pairs), tolerance=0)


@pytest.mark.parametrize("dtype", [tf.bool, tf.float16, tf.float32, tf.string, tf.complex128], ids=by_name)
def test_select(compare, rng, dtype):
    def build(scalar, rows, full, x, y, row):
        old = [ops.Select(condition=c, x=x, y=y) for c in (scalar, rows, full)]
        return old, [tf.where_v2(c, x, other) for c in (scalar, full) for other in (y, row)]

    conditions = [random_array(rng, shape, tf.bool) for shape in [(), (90,), (90, 13)]]
    compare(build, *conditions, *(random_array(rng, shape, dtype) for shape in [(90, 13), (90, 13), (13,)]))


@pytest.mark.parametrize("dtype", [tf.float32, tf.float16, tf.int64, tf.uint8, tf.complex64], ids=by_name)
def test_clip_add_n_and_bias(compare, rng, dtype):
    def build(x, y, z, scalar, last, second):
        return {
            "clip": [call("ClipByValue", x, y, z), call("ClipByValue", x, scalar, z)],
            "sum": [ops.AddN(inputs=terms) for terms in ([x], [x, y], [x, y, z] * 2)],
            "bias": [call("BiasAdd", x, last), call("BiasAddV1", x, last)],
            "channels first": ops.BiasAdd(value=x, bias=second, data_format="NCHW"),
        }

    shapes = [(4, 3, 20, 11)] * 3 + [(), (11,), (3,)]
    compare(build, *(random_array(rng, shape, dtype) for shape in shapes))


def composition(x, *names):
    listed = attr_value_pb2.AttrValue(list={"s": [name.encode() for name in names]})
    return apply("_UnaryOpsComposition", x, op_names=listed, T=attr_value_pb2.AttrValue(type=x.dtype.as_datatype_enum))


def test_ops_that_grappler_makes(compare, rng):
    x = random_array(rng, (9000,), tf.float32)
    for dtype in (np.float32, np.float16):
        compare(lambda x: composition(x, "Abs", "Sqrt", "Neg", "Elu", "Tanh"), x.astype(dtype))
    typed = {"T": attr_value_pb2.AttrValue(type=tf.float32.as_datatype_enum)}
    got = compare.on_flowd(lambda x: [apply(name, x, **typed) for name in ("_MklSwish", "_MklFusedMish")], x)
    assert_same(got, [x / (1 + np.exp(-x)), x * np.tanh(np.log1p(np.exp(x)))])


POSITIVE_ONLY = "BesselY0 BesselY1 BesselK0 BesselK1 BesselK0e BesselK1e Expint Spence"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_special_functions(compare, rng, dtype):
    def build(x, unit, a, b, order):
        bessels = "BesselI0 BesselI1 BesselI0e BesselI1e BesselJ0 BesselJ1"
        return {
            "real": each(["Lgamma", "Digamma", "Dawsn", "FresnelCos", "FresnelSin", *bessels.split()])(x),
            "positive": [each(POSITIVE_ONLY.split())(values) for values in (a, a / 30, a * 3)],
            "slopes": each(["IgammaGradA", "RandomGammaGrad"])(tf.concat([a, order + 1], 0), tf.concat([b, b], 0)),
            "inverse": [ops.Erfinv(x=2 * unit - 1), ops.Ndtri(x=unit)],
            "binary": each(["Igamma", "Igammac", "Zeta"])(a, b),
            "polygamma": [call("Polygamma", order, b), call("Zeta", order + 2, x if dtype == np.float64 else a)],
            "beta": call("Betainc", a, b, unit),
        }

    x, unit = rng.uniform(-30, 30, 300), np.append(rng.random(296), [0, 1, 2, 1e-6])
    a, b = rng.uniform(0.1, 20, (2, 300))
    inputs = (values.astype(dtype) for values in (x, unit, a, b, rng.integers(0, 5, 300)))
    compare(build, *inputs, tolerance=2e-4 if dtype == np.float32 else 1e-10)


def test_special_functions_end_on_extreme_input(compare):
    x, y = (grid.ravel() for grid in np.meshgrid(*[[*EDGES, 1e300, -1e300, -1e15 + 0.5]] * 2))

    def build(x, y):
        unary = each(["Digamma", "Erfinv", "Ndtri", "BesselI0e", "BesselI1", "Dawsn", "FresnelSin"])(x)
        unary = unary, each(POSITIVE_ONLY.split())(x), each(["IgammaGradA", "RandomGammaGrad"])(x, y)
        return unary, each(["Igamma", "Igammac", "Zeta", "Polygamma"])(x, y), call("Betainc", x, y, 0 * x + 0.5)

    for result in tf.nest.flatten(compare.on_flowd(build, x, y)):
        assert np.isnan(result[np.isnan(x) & (y != 0)]).all()


@pytest.mark.parametrize("full", [False, True])
def test_qr(compare, rng, full):
    matrices = [rng.standard_normal(shape) for shape in [(1, 1), (2, 3, 5, 4), (3, 40), (70, 37), (0, 2, 2)]]
    matrices += [np.zeros((3, 2)), -np.eye(3)]
    compare(lambda *each: [tf.linalg.qr(x, full) for x in each], *matrices, tolerance=1e-10)
    compare(lambda x: tf.linalg.qr(x, full), np.float32(matrices[3]), tolerance=1e-4)
    compare.fails(tf.linalg.qr, np.ones(3))


def test_cross(compare, rng):
    pairs = [random_array(rng, (2, 300, 2, 3), dtype) for dtype in (tf.float32, tf.float64, tf.int16, tf.uint64)]
    compare(lambda *each: [tf.cross(pair[0], pair[1]) for pair in each], *pairs)
    compare.fails(tf.cross, np.ones(4), np.ones(4))
    compare.fails(tf.cross, np.ones(3), np.ones((1, 3)))


def test_check_numerics(compare):
    for op, values in itertools.product([ops.CheckNumerics, ops.CheckNumericsV2], [[np.nan], [-np.inf, np.nan]]):
        error = compare.fails(lambda x, op=op: op(tensor=x, message="loss"), np.float32([0] * 999 + values))
        assert "loss : Tensor had " in error.message
        assert ("Inf and NaN values" in error.message) == (len(values) == 2)
    compare(lambda x: tf.check_numerics(x, "loss"), np.float16([1, 65504]))


def ones(*shapes):
    return [np.ones(shape, np.float32) for shape in shapes]


@pytest.mark.parametrize(
    ("name", "inputs", "cause"),
    [
        ("AddV2", ones((2, 3), (4,)), "Incompatible shapes: [2,3] vs. [4]"),
        ("Equal", ones((0,), (2,)), "Incompatible shapes"),
        ("Div", [np.int8([1, 2]), np.int8([1, 0])], "division by zero"),
        ("FloorMod", [np.int64(1), np.int64(0)], "division by zero"),
        ("Pow", [np.int32(2), np.int32([1, -1])], "negative integer powers"),
        ("ReluGrad", ones((2, 3), (3,)), "same size"),
        ("BiasAdd", ones((3,), (3,)), "at least 2D"),
        ("BiasAdd", ones((2, 3), (1, 3)), "bias"),
        ("BiasAdd", ones((2, 3), (1,)), "as many biases"),
        ("ClipByValue", ones((2, 3), (3,), ()), "bound"),
        ("SelectV2", [[True, False], *ones((3,), ())], "Incompatible shapes"),
    ],
)
def test_bad_input(compare, name, inputs, cause):
    assert cause in compare.fails(lambda *xs: call(name, *xs), *inputs).message


def test_more_bad_input(compare):
    assert "condition" in compare.fails(tf.where, [True, False], *ones((3, 2), (3, 2))).message
    assert "same size" in compare.fails(tf.where, True, *ones((3, 2), (2,))).message
    assert "same size" in compare.fails(lambda *xs: ops.AddN(inputs=xs), *ones((2,), (2,), (1,))).message
    assert "not supported" in compare.fails(lambda x: ops.Cast(x=x, DstT=tf.string), 1).message
    assert "'Less'" in compare.fails(lambda x: composition(x, "Abs", "Less"), *ones(())).message


def test_fitted_functions_keep_their_digits(compare, rng):
    x = np.append(np.exp(rng.uniform(-8, 6, 3000)), [1, 2, 3])
    actual = compare.on_flowd(lambda x: [tf.lgamma(x), tf.lgamma(tf.cast(x, tf.float32))], x)
    np.testing.assert_allclose(actual[0], [math.lgamma(each) for each in x], rtol=1e-14, atol=2e-15)
    np.testing.assert_allclose(actual[1], [math.lgamma(each) for each in np.float32(x)], rtol=2e-7)
