"""Convolutions and their gradients, against TensorFlow's kernels."""

import concurrent.futures
import dataclasses

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from harness import assert_same

raw = tf.raw_ops


@dataclasses.dataclass
class Case:
    input: list
    filter: list
    output: list
    attrs: dict


def random_case(rng, spatial=2, groups=1, depthwise=False, exotic=True):
    channels, outputs = (int(rng.choice([1, 3, 8, 16, 20, 32, 40])) for _ in range(2))
    sizes = rng.choice([1, 2, 3, 3, 5], spatial)
    strides = rng.choice([1, 1, 2, 3], spatial)
    dilations = rng.choice([1, 1, 2], spatial) if exotic else np.ones(spatial, int)
    if spatial == 3 and not exotic:
        strides = np.minimum(strides, sizes)  # Past that, TensorFlow's Conv3D on a CPU pads by a negative amount.
    if depthwise:
        strides[:], outputs = strides[0], int(rng.choice([1, 1, 3]))
    spans = (sizes - 1) * dilations + 1
    padding = str(rng.choice(["SAME", "VALID", "EXPLICIT"][: 5 - spatial]))
    pads = rng.integers(0, 4, (spatial, 2)) * (padding == "EXPLICIT")
    extent = rng.integers(1, 30 // spatial, spatial) + (spans - 1) * (padding != "SAME")
    result = -(-extent // strides) if padding == "SAME" else (extent + pads.sum(1) - spans) // strides + 1
    attrs = {"strides": [1, *strides, 1], "dilations": [1, *dilations, 1], "padding": padding}
    if padding == "EXPLICIT":
        attrs["explicit_paddings"] = [0, 0, *pads.flat, 0, 0]
    batch = int(rng.integers(1, 6))
    return Case(
        [batch, *extent, channels * groups],
        [*sizes, channels, outputs * groups],
        [batch, *result, outputs * (channels if depthwise else groups)],
        attrs,
    )


PLANAR = raw.Conv2D, raw.Conv2DBackpropInput, raw.Conv2DBackpropFilter
DEPTHWISE = (
    raw.DepthwiseConv2dNative,
    raw.DepthwiseConv2dNativeBackpropInput,
    raw.DepthwiseConv2dNativeBackpropFilter,
)
SOLID = raw.Conv3D, raw.Conv3DBackpropInputV2, raw.Conv3DBackpropFilterV2


def three_passes(ops, cases):
    def build(*tensors):
        results = []
        for i, case in enumerate(cases):
            x, w, dy = tensors[3 * i : 3 * i + 3]
            results += [
                ops[0](input=x, filter=w, **case.attrs),
                ops[1](input_sizes=np.int32(case.input), filter=w, out_backprop=dy, **case.attrs),
                ops[2](input=x, filter_sizes=np.int32(case.filter), out_backprop=dy, **case.attrs),
            ]
        return results

    return build


def operands(rng, cases, dtype):
    """Small whole numbers, whose sums are exact in any order."""
    shapes = [shape for case in cases for shape in (case.input, case.filter, case.output)]
    return [rng.integers(-2, 3, shape).astype(tf.as_dtype(dtype).as_numpy_dtype) for shape in shapes]


def by_definition(case, x, w, dy, depthwise=False):
    """The three passes in NumPy, for the forms that TensorFlow's CPU kernels lack."""
    strides, dilations = (case.attrs[name][1:-1] for name in ("strides", "dilations"))
    reach = (np.array(case.output[1:-1]) - 1) * strides + (np.array(case.filter[:-2]) - 1) * dilations + 1
    missing = np.maximum(reach - case.input[1:-1], 0)
    before = missing // 2 if case.attrs["padding"] == "SAME" else case.attrs.get("explicit_paddings", [0] * 10)[2:-2:2]
    before = list(before)[: len(strides)]
    padded = np.pad(x, [(0, 0), *zip(before, missing, strict=True), (0, 0)])
    group_in = 1 if depthwise else case.filter[-2]
    groups = case.input[-1] // group_in
    weights = w.reshape(*case.filter[:-2], group_in, groups, -1)
    gradient = dy.reshape(-1, groups, weights.shape[-1])
    y, dx, dw = np.zeros_like(gradient), np.zeros_like(padded), np.zeros_like(weights)
    for tap in np.ndindex(*case.filter[:-2]):
        axes = zip(tap, dilations, strides, case.output[1:-1], strict=True)
        under = (slice(None), *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, s, n in axes))
        pixels = padded[under].reshape(-1, groups, group_in)
        y += np.einsum("pgi,igo->pgo", pixels, weights[tap])
        dx[under] += np.einsum("pgo,igo->pgi", gradient, weights[tap]).reshape(dx[under].shape)
        dw[tap] = np.einsum("pgi,pgo->igo", pixels, gradient)
    inside = (slice(None), *(slice(b, b + n) for b, n in zip(before, case.input[1:-1], strict=True)))
    return [y.reshape(dy.shape), dx[inside], dw.reshape(w.shape)]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("ops", "options"),
    [(PLANAR, {}), (DEPTHWISE, {"depthwise": True}), (SOLID, {"spatial": 3})],
    ids=["2d", "dw", "3d"],
)
def test_against_tensorflow(compare, rng, dtype, ops, options):
    cases = [random_case(rng, exotic=False, **options) for _ in range(40 if ops is PLANAR else 10)]
    compare(three_passes(ops, cases), *operands(rng, cases, dtype), tolerance=0)


@pytest.mark.parametrize(
    ("ops", "options"),
    [(PLANAR, {}), (PLANAR, {"groups": 2}), (DEPTHWISE, {"depthwise": True}), (SOLID, {"spatial": 3})],
    ids=["2d", "grouped", "depthwise", "3d"],
)
def test_dilated_and_grouped(compare, rng, ops, options):
    cases = [random_case(rng, **options) for _ in range(6 if ops is SOLID else 25)]
    inputs = operands(rng, cases, "float32")
    actual = compare.on_flowd(three_passes(ops, cases), *inputs)
    for i, case in enumerate(cases):
        expected = by_definition(case, *inputs[3 * i : 3 * i + 3], ops is DEPTHWISE)
        assert_same(actual[3 * i : 3 * i + 3], expected, 0, str(case))


SMALL = Case([2, 5, 4, 3], [2, 3, 3, 4], [2, 3, 4, 4], {"strides": [1, 2, 1, 1], "padding": "SAME"})


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int32"])
def test_other_types(compare, rng, dtype):
    build = three_passes(PLANAR, [SMALL]) if dtype != "int32" else lambda x, w, _: tf.nn.conv2d(x, w, **SMALL.attrs)
    compare(build, *operands(rng, [SMALL], dtype), tolerance=0)


def test_channels_first(compare, rng):
    x, w, dy = operands(rng, [SMALL], "float32")
    y, dx, dw = compare(three_passes(PLANAR, [SMALL]), x, w, dy)
    attrs = {"strides": [1, 1, 2, 1], "padding": "SAME", "data_format": "NCHW"}
    x, dy, y, dx = (array.transpose(0, 3, 1, 2) for array in (x, dy, y, dx))
    actual = compare.on_flowd(three_passes(PLANAR, [Case(x.shape, w.shape, dy.shape, attrs)]), x, w, dy)
    assert_same(actual, [y, dx, dw], 0)


def test_empty_tensors_and_extreme_strides(compare, rng):
    valid = {"strides": [1] * 4, "padding": "VALID"}
    cases = [
        Case([0, 5, 5, 2], [3, 3, 2, 4], [0, 3, 3, 4], valid),
        Case([2, 5, 5, 2], [2, 2, 2, 4], [2, 1, 1, 4], {"strides": [1, 10000, 10000, 1], "padding": "SAME"}),
    ]
    compare(three_passes(PLANAR, cases), *operands(rng, cases, "float32"))
    # TensorFlow leaves the filter's gradient uninitialised here.
    short = [Case([2, 2, 5, 2], [3, 3, 2, 4], [2, 0, 3, 4], valid)]
    inputs = operands(rng, short, "float32")
    assert_same(compare.on_flowd(three_passes(PLANAR, short), *inputs), [0 * inputs[i] for i in (2, 0, 1)])


def test_input_sizes_may_be_height_and_width(compare, rng):
    _, w, dy = operands(rng, [SMALL], "float32")
    compare(lambda w, dy: raw.Conv2DBackpropInput(input_sizes=[5, 4], filter=w, out_backprop=dy, **SMALL.attrs), w, dy)


@pytest.mark.parametrize(
    ("x", "w"),
    [
        ((2, 5, 5), (3, 3, 2, 4)),
        ((2, 5, 5, 2), (3, 2, 4)),
        ((2, 5, 5, 3), (3, 3, 2, 4)),
        ((2, 5, 5, 4), (3, 3, 2, 3)),
        ((2, 5, 5, 2), (9, 3, 2, 4)),
        ((2, 5, 5, 2), (3, 3, 0, 4)),
    ],
)
def test_bad_shapes(compare, x, w):
    compare.fails(lambda x, w: raw.Conv2D(input=x, filter=w, strides=[1] * 4, padding="VALID"), np.ones(x), np.ones(w))


@pytest.mark.parametrize("sizes", [[2, 9, 4, 3], [3, 5, 4, 3], [2, -5, 4, 3], [2, 5, 4]])
def test_bad_input_sizes(compare, rng, sizes):
    _, w, dy = operands(rng, [SMALL], "float32")
    compare.fails(
        lambda sizes, w, dy: raw.Conv2DBackpropInput(input_sizes=sizes, filter=w, out_backprop=dy, **SMALL.attrs),
        np.int32(sizes),
        w,
        dy,
    )


def test_concurrent_steps_share_and_evict_primitives(shared_server, rng):
    """Three passes of 200 shapes are more than the cache holds."""
    case = Case([1, 6, 6, 8], [3, 3, 8, 8], [1, 6, 6, 8], {"strides": [1] * 4, "dilations": [1] * 4, "padding": "SAME"})
    x, w, dy = operands(rng, [case], "float32")
    y, dx, dw = by_definition(case, x, w, dy)
    images, gradient = tf.placeholder(tf.float32), tf.placeholder(tf.float32)
    weights = tf.constant(w)
    fetches = [
        raw.Conv2D(input=images, filter=weights, **case.attrs),
        raw.Conv2DBackpropInput(input_sizes=tf.shape(images), filter=weights, out_backprop=gradient, **case.attrs),
        raw.Conv2DBackpropFilter(input=images, filter_sizes=case.filter, out_backprop=gradient, **case.attrs),
    ]
    with shared_server.session() as session, concurrent.futures.ThreadPoolExecutor(4) as pool:

        def step(batch):
            actual = session.run(fetches, {images: x.repeat(batch, 0), gradient: dy.repeat(batch, 0)})
            assert_same(actual, [y.repeat(batch, 0), dx.repeat(batch, 0), dw * batch], 0)

        list(pool.map(step, [*[50] * 20, *range(1, 201), 50]))


def three_by_three(batch, extent, channels, outputs, pads):
    attrs = {"strides": [1] * 4, "dilations": [1] * 4, "padding": "EXPLICIT", "explicit_paddings": [0, 0, *pads, 0, 0]}
    result = np.add(extent, np.reshape(pads, (2, 2)).sum(1)) - 2
    return Case([batch, *extent, channels], [3, 3, channels, outputs], [batch, *result, outputs], attrs)


def test_winograd_tiles(compare, rng):
    cases = [
        three_by_three(5, (14, 14), 32, 64, (1, 1, 1, 1)),
        three_by_three(3, (17, 13), 19, 21, (0, 0, 0, 0)),
        three_by_three(130, (2, 5), 16, 17, (1, 1, 0, 1)),
        three_by_three(1, (21, 30), 70, 16, (3, 0, 2, 4)),
    ]
    compare(three_passes(PLANAR, cases), *operands(rng, cases, "float32"), tolerance=0)


def test_winograd_rounds_like_a_plain_sum(compare, rng):
    case = three_by_three(4, (15, 16), 48, 40, (1, 1, 1, 1))
    x, w, dy = (rng.standard_normal(shape, np.float32) for shape in (case.input, case.filter, case.output))
    x = np.maximum(x, 0)
    exact = by_definition(case, *(np.float64(array) for array in (x, w, dy)))
    scales = by_definition(case, *map(np.abs, (x, w, dy)))
    for actual, expected, scale in zip(
        compare.on_flowd(three_passes(PLANAR, [case]), x, w, dy), exact, scales, strict=True
    ):
        assert np.all(np.abs(actual - expected) <= 8 * np.finfo(np.float32).eps * scale)


@pytest.mark.parametrize("special", [np.inf, np.nan])
def test_winograd_keeps_infinity_and_nan_apart(compare, rng, special):
    case = three_by_three(4, (14, 14), 16, 16, (0, 0, 0, 0))
    x, w, dy = (np.abs(array) + 1 for array in operands(rng, [case], "float32"))
    x[3, 6, 7, 5] = dy[0, 3, 4, 2] = special
    compare(three_passes(PLANAR, [case]), x, w, dy, tolerance=0)


@pytest.mark.parametrize(("channels", "stride"), [(3, 2), (24, 1)])
def test_threads_finish_a_layer_in_parts(compare, rng, channels, stride):
    """The planner fuses the three ops, and the rows of the images are cut in the middle."""

    def build(x, w, bias):
        padding = [[0, 0], [1, 1], [1, 3], [0, 0]]  # oneDNN does not take so much.
        layer = tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(x, w, stride, padding), bias))
        return layer, tf.gradients(layer, w, layer)

    shapes = [3, 37, 29, channels], [3, 3, channels, 40], [40]
    compare(build, *(rng.integers(-2, 3, shape).astype("f") for shape in shapes), tolerance=0)
