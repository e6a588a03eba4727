"""Grappler's fused ops, against the ops that they stand for."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from harness import assert_same, random_array


def fused(op, inputs, fused_ops, **attrs):
    """Grappler's ops have no Python wrappers."""
    values = {name: tf.AttrValue(**value) for name, value in attrs.items()}
    values["T"] = tf.AttrValue(type=inputs[0].dtype.as_datatype_enum)
    values["num_args"] = tf.AttrValue(i=len(inputs) - 2)
    values["fused_ops"] = tf.AttrValue(list={"s": [name.encode() for name in fused_ops]})
    return tf.get_default_graph().create_op(op, list(inputs), name="fused", attrs=values).outputs[0]


ACTIVATIONS = {
    "Relu": tf.nn.relu,
    "Relu6": tf.nn.relu6,
    "Elu": tf.nn.elu,
    "LeakyRelu": tf.nn.leaky_relu,
    "Tanh": tf.tanh,
    "Sigmoid": tf.sigmoid,
    "GeluExact": lambda x: x * (1 + tf.erf(x / np.sqrt(2))) / 2,
    "GeluApproximate": lambda x: x * (1 + tf.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2,
    "Mish": lambda x: x * tf.tanh(tf.nn.softplus(x)),
    "_MklSwish": lambda x: x * tf.sigmoid(x),
    "_FusedHardSwish": lambda x: x * tf.nn.relu6(x + 3) / 6,
}


def in_process(build, *inputs):
    with tf.Graph().as_default(), tf.Session() as session:
        return session.run(build(*map(tf.constant, inputs)))


def test_fused_matmul_equals_its_parts_even_on_nan(compare, rng):
    shapes = [(150, 9), (9, 37), (37,), (150, 37)]
    inputs = [random_array(rng, shape, "float32") for shape in shapes]
    inputs[0][3, 2] = inputs[2][5] = np.nan

    def together(a, b, bias, addend):
        tails = [fused("_FusedMatMul", [a, b, bias], ["BiasAdd", name]) for name in ACTIVATIONS]
        return [*tails, fused("_FusedMatMul", [a, b, bias, addend], ["BiasAdd", "Add"])]

    def apart(a, b, bias, addend):
        return [*(activation(a @ b + bias) for activation in ACTIVATIONS.values()), a @ b + bias + addend]

    actual = compare.on_flowd(together, *inputs)
    assert np.isnan(actual[0][3]).all()
    assert_same(actual, in_process(apart, *inputs))


def test_fused_batch_matmul_scales_and_masks(compare, rng):
    inputs = [random_array(rng, shape, "float32") for shape in [(2, 3, 5, 4), (2, 3, 6, 4), (), (2, 1, 1, 6)]]
    actual = compare.on_flowd(lambda *x: fused("_MklFusedBatchMatMulV2", x, ["Mul", "Add"], adj_y={"b": True}), *inputs)
    assert_same(actual, inputs[0] @ inputs[1].swapaxes(2, 3) * inputs[2] + inputs[3])


@pytest.mark.parametrize(
    ("fused_ops", "bias", "error"),
    [
        (["BiasAdd"], 4, tf.errors.InvalidArgumentError),
        (["BiasAdd", "Add"], 3, tf.errors.InvalidArgumentError),
        (["BiasAdd", "Cosine"], 3, tf.errors.UnimplementedError),
    ],
)
def test_bad_fusions_are_refused(compare, fused_ops, bias, error):
    inputs = [np.ones(shape, "float32") for shape in [(2, 2), (2, 3), bias]]
    with pytest.raises(error):
        compare.on_flowd(lambda *x: fused("_FusedMatMul", x, fused_ops), *inputs)


def fused_conv(inputs, fused_ops, data_format="NHWC"):
    types = {"list": {"type": [tensor.dtype.as_datatype_enum for tensor in inputs[2:]]}}
    attrs = {"strides": {"list": {"i": [1] * 4}}, "padding": {"s": b"SAME"}, "data_format": {"s": data_format.encode()}}
    return fused("_FusedConv2D", inputs, fused_ops, TArgs=types, num_host_args={"i": 0}, **attrs)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_fused_convolution_equals_its_parts_even_on_nan(compare, rng, dtype):
    shapes = [(3, 9, 8, 4), (3, 3, 4, 10), (3, 9, 8, 10), *[(10,)] * 4]
    inputs = [random_array(rng, shape, dtype) for shape in shapes]
    inputs[0][1, 4, 4, 0] = np.nan
    inputs[-1] = np.abs(inputs[-1])

    def together(x, w, side, bias, scale, mean, variance):
        x_first, side_first = (tf.transpose(tensor, [0, 3, 1, 2]) for tensor in (x, side))
        return [
            fused_conv([x, w, bias], ["BiasAdd", "Relu"]),
            fused_conv([x, w, scale, bias, mean, variance], ["FusedBatchNorm", "Relu6"]),
            fused_conv([x_first, w, bias, side_first], ["BiasAdd", "Add", "Elu"], "NCHW"),
        ]

    def apart(x, w, side, bias, scale, mean, variance):
        y = tf.nn.conv2d(x, w, 1, "SAME")
        return [
            tf.nn.relu(y + bias),
            tf.nn.relu6((y - mean) * scale / tf.sqrt(variance + float(np.float32(1e-4))) + bias),
            tf.transpose(tf.nn.elu(y + bias + side), [0, 3, 1, 2]),
        ]

    actual = compare.on_flowd(together, *inputs)
    assert np.isnan(actual[0][1, 3:6, 3:6]).all()
    assert_same(actual, in_process(apart, *inputs), 1e-4 if dtype == "float32" else None)


def test_fused_batch_norm_adds_a_side_input_before_relu(compare, rng):
    inputs = [random_array(rng, shape, "float32") for shape in [(2, 3, 4, 5), (5,), (5,), (0,), (0,), (2, 3, 4, 5)]]
    single = {"type": tf.float32.as_datatype_enum}
    attrs = {"T": single, "U": single, "num_side_inputs": {"i": 1}, "activation_mode": {"s": b"Relu"}}

    def together(*tensors):
        values = {name: tf.AttrValue(**value) for name, value in attrs.items()}
        return (
            tf.get_default_graph().create_op("_FusedBatchNormEx", list(tensors), name="fused", attrs=values).outputs[:3]
        )

    def apart(x, scale, offset, mean, variance, side):
        y, *statistics = tf.raw_ops.FusedBatchNormV3(x=x, scale=scale, offset=offset, mean=mean, variance=variance)
        return [tf.nn.relu(y + side), *statistics[:2]]

    assert_same(compare.on_flowd(together, *inputs), in_process(apart, *inputs))
