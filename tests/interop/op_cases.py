"""Many small calls of raw ops, compared in one graph."""

import inspect

import numpy as np
import tensorflow.compat.v1 as tf
from harness import assert_same


def int32(*values):
    return np.array(values, np.int32)


def random_shape(rng, low_rank=0, high_rank=4):
    """Now and then empty."""
    return [
        int(size) for size in rng.choice([0, 1, 1, 1, 2, 2, 2, 3, 3, 3, 4, 5], rng.integers(low_rank, high_rank + 1))
    ]


class Case:
    """One op. Arguments are its inputs in order, keywords its attributes.

    A tuple is a list of tensors, and a plain int an int32. Inputs that the op wants as variables become variables, and
    their values after the op are its result.
    """

    def __init__(self, op, *inputs, **attributes):
        self.op, self.inputs, self.attributes = op, inputs, attributes
        self.arrays = [
            np.asarray(value, np.int32 if type(value) is int else None)
            for argument in inputs
            for value in (argument if isinstance(argument, tuple) else [argument])
        ]

    def __repr__(self):
        shown = [array.tolist() if array.size < 7 else f"{array.dtype}{list(array.shape)}" for array in self.arrays]
        return f"{self.op}({shown}, {self.attributes})"

    def __call__(self, *tensors):
        tensors, arguments, variables = iter(tensors), [], []
        signature = tf.get_default_graph().op_def_for_type(self.op)
        for declared, given in zip(signature.input_arg, self.inputs, strict=True):
            value = [next(tensors) for _ in given] if isinstance(given, tuple) else next(tensors)
            if declared.is_ref or declared.type == tf.resource.as_datatype_enum:
                variables.append(tf.Variable(value, validate_shape=False, use_resource=not declared.is_ref))
                value = variables[-1] if declared.is_ref else variables[-1].handle
            if declared.name == "block_shape":  # The client insists on knowing its length.
                value.set_shape(given.shape)
            if self.op.endswith("PadConv2D") and declared.name in ("size", "paddings"):  # And on knowing these.
                value = tf.constant(given)
            arguments.append(value)
        function = getattr(tf.raw_ops, self.op)
        result = function(
            **dict(zip(inspect.signature(function).parameters, arguments, strict=False)), **self.attributes
        )
        outputs = [] if isinstance(result, tf.Operation) else tf.nest.flatten(result)
        with tf.control_dependencies(tf.nest.flatten(result)):
            return [tf.identity(output) for output in outputs] + [v.read_value() for v in variables] + [tf.constant(0)]


def check_cases(compare, cases, tolerance=0, steps=1):
    def build(*placeholders):
        rest = iter(placeholders)
        return [case(*(next(rest) for _ in case.arrays)) for case in cases]

    run = compare._runners(build, [array for case in cases for array in case.arrays])
    for expected, actual in zip(run("", steps), run(compare.server.target, steps), strict=True):
        for case, wanted, got in zip(cases, expected, actual, strict=True):
            assert_same(got, wanted, tolerance, repr(case))


def check_failures(compare, cases):
    for case in cases:
        try:
            compare.fails(case, *case.arrays)
        except BaseException as error:
            error.add_note(repr(case))
            raise
