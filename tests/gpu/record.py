"""Turns graphs into cases, by running them on stock TensorFlow in this process."""

import numpy as np
import tensorflow.compat.v1 as tf

from tests.gpu.case import TOLERANCES, Case, Step

# The types that a .npy file can carry, and a GPU has to do with.
PORTABLE = {"bool", "int32", "int64", *TOLERANCES}


def portable(array):
    array = np.asarray(array)
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def feed_bits(graph_def, placeholder):
    """NumPy has no bfloat16, so the placeholder becomes a view of another, of 16-bit integers."""
    node = next(node for node in graph_def.node if node.name == placeholder.op.name)
    bits = graph_def.node.add(name=f"{node.name}_bits", op="Placeholder")
    node.op = "Bitcast"
    node.input.append(bits.name)
    node.ClearField("attr")
    bits.attr["dtype"].type = node.attr["T"].type = tf.uint16.as_datatype_enum
    node.attr["type"].type = tf.bfloat16.as_datatype_enum
    return f"{bits.name}:0"


def make_case(graph, steps, tolerance=0, **options):
    """Each step is its feeds, its targets and the values of its fetches, by the graph's own tensors and operations."""
    graph_def = graph.as_graph_def()
    fed = {placeholder for feeds, _, _ in steps for placeholder in feeds}
    bits = {placeholder: feed_bits(graph_def, placeholder) for placeholder in fed if placeholder.dtype == tf.bfloat16}

    def feed(placeholder, value):
        array = np.asarray(value, placeholder.dtype.as_numpy_dtype)
        return (bits[placeholder], array.view(np.uint16)) if placeholder in bits else (placeholder.name, array)

    recorded = [
        Step(
            dict(feed(*item) for item in feeds.items()),
            [target.name for target in targets],
            {tensor.name: portable(value) for tensor, value in values.items()},
        )
        for feeds, targets, values in steps
    ]
    tolerances = {
        tensor.name: max(TOLERANCES.get(tensor.dtype.base_dtype.name, 0), tolerance)
        for _, _, values in steps
        for tensor in values
    }
    return Case(graph_def.SerializeToString(), recorded, tolerances, **options)


def record(steps, **options):
    """Runs steps of the default graph, each as its feeds, targets and fetches, once its variables are initialised."""
    if tf.global_variables():
        steps = [({}, [tf.global_variables_initializer()], []), *steps]
    config = tf.ConfigProto(allow_soft_placement=True)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.Session(config=config) as session:
        results = [
            (feeds, targets, dict(zip(fetches, session.run([fetches, targets], feeds)[0], strict=True)))
            for feeds, targets, fetches in steps
        ]
    return make_case(tf.get_default_graph(), results, **options)
