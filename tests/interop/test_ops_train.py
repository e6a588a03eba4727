"""Ops that change variables: sums, scatters and optimisers."""

import concurrent.futures

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from harness import random_array
from op_cases import Case, check_cases, check_failures, int32, random_shape

X = np.arange(12, dtype=np.float32).reshape(3, 4)
OPTIMIZERS = [
    name for name in dir(tf.raw_ops) if name.removeprefix("Resource").removeprefix("Sparse").startswith("Apply")
]
POSITIVE_SLOTS = {"accum", "accum_update", "gradient_squared_accumulator", "v", "vhat", "ms"}
SCALARS = {"lr_power": -0.5, "l1": 0.125, "l2": 0.25, "l2_shrinkage": 0.0625, "epsilon": 0.03125, "beta2": 0.875}


def test_sums(compare, rng):
    cases = []
    for dtype in ("float16", "bfloat16", "float32", "float64", "int32", "int64", "uint8", "complex64"):
        for op in ("AssignAdd", "AssignSub", "AssignAddVariableOp", "AssignSubVariableOp"):
            shape = [300, 1001] if dtype == "float32" else random_shape(rng)
            cases.append(Case(op, random_array(rng, shape, dtype), random_array(rng, shape, dtype)))
    check_cases(compare, cases, steps=2)


@pytest.mark.parametrize("form", ["", "Resource"])
def test_scatters(compare, rng, form):
    cases = []
    for dtype in ("float16", "float32", "int32", "int64", "string"):
        for kind in ["Update"] * 4 if dtype == "string" else ["Update", "Add", "Sub", "Mul", "Div", "Min", "Max"]:
            shape = [5, *random_shape(rng, 0, 2)]
            x, indices = random_array(rng, shape, dtype), rng.integers(5, size=random_shape(rng, 0, 2))
            updates = random_array(rng, [*indices.shape, *shape[1:]], dtype)
            divisors = np.where(updates == 0, np.ones_like(updates), updates) if kind == "Div" else updates
            cases.append(Case(f"{form}Scatter{kind}", x, indices, divisors))
            if kind not in ("Mul", "Div") and x.size and indices.ndim:
                cases.append(Case(f"{form}ScatterNd{kind}", x, indices[..., None], updates))
    cases += [Case(f"{form}Scatter{kind}", X, int32(2, 0, 2), np.float32(3)) for kind in ("Update", "Mul")]
    cases.append(Case(f"{form}ScatterNdAdd", X, int32(2), X[:1]))
    many = random_array(rng, [5000, 40], "int32")
    cases.append(Case(f"{form}ScatterAdd", many[:100], rng.integers(100, size=5000), many))
    check_cases(compare, cases, steps=2)


def optimizer_case(rng, op, dtype, shape, flip_flags=False, **given):
    """Inputs by their names in the op's signature."""
    signature = tf.get_default_graph().op_def_for_type(op)
    indices = rng.permutation(shape[0])[: shape[0] // 2 + 1] if "Sparse" in op else None
    inputs = []
    for argument in signature.input_arg:
        if argument.name in given:
            value = given[argument.name]
        elif argument.name in ("indices", "global_step"):
            value = indices if argument.name == "indices" else np.int64(3)
        elif argument.name in ("grad", "delta"):
            value = rng.uniform(-1, 1, shape if indices is None else [len(indices), *shape[1:]])
        elif argument.is_ref or argument.type == tf.resource.as_datatype_enum:
            value = rng.uniform(-1, 1, shape) + (3 if argument.name in POSITIVE_SLOTS else 0)
        else:
            value = SCALARS.get(argument.name, rng.uniform(0.3, 0.7))
        value = np.asarray(value)
        inputs.append(value.astype(tf.as_dtype(dtype).as_numpy_dtype) if value.dtype.kind == "f" else value)
    flags = {attr.name: attr.default_value.b != flip_flags for attr in signature.attr if attr.type == "bool"}
    return Case(op, *inputs, **flags)


def test_optimizers_in_every_form(compare, rng):
    check_cases(compare, [optimizer_case(rng, op, "float32", [7, 19]) for op in OPTIMIZERS], None, steps=3)


def test_optimizers_with_other_settings(compare, rng):
    ops = [op for op in OPTIMIZERS if op.startswith("Resource")]
    cases = [optimizer_case(rng, op, "float64", [9], True, lr_power=-0.3, l1=0.0) for op in ops]
    check_cases(compare, cases, None, steps=3)


def test_optimizers_on_narrow_large_and_empty_variables(compare, rng):
    cases = []
    for op in ("ResourceApplyAdam", "ApplyMomentum", "ResourceSparseApplyAdagrad"):
        cases += [optimizer_case(rng, op, dtype, [3, 1100]) for dtype in ("float16", "bfloat16")]
        cases.append(optimizer_case(rng, op, "float32", [2001, 67]))
    cases += [optimizer_case(rng, "ResourceApplyAdam", "float32", shape) for shape in ([], [0, 3])]
    cases.append(optimizer_case(rng, "SparseApplyMomentum", "float32", [4, 2], indices=int32(1, 3, 1)))
    check_cases(compare, cases, None)


def test_bad_input(compare, rng):
    check_failures(
        compare,
        [
            Case("AssignAdd", X, X[0]),
            Case("AssignSubVariableOp", X, X.T),
            Case("ScatterAdd", X, int32(0), X),
            Case("ResourceScatterUpdate", X, int32(3), X[:1]),
            Case("ResourceScatterNdAdd", X, int32([0, 4]), X[0, :1]),
            optimizer_case(rng, "ApplyAdam", "float32", [3], lr=[0.1, 0.2]),
            optimizer_case(rng, "ResourceApplyAdam", "float32", [3], m=[0.1]),
            optimizer_case(rng, "ResourceApplyMomentum", "float32", [3], grad=[0.1]),
            optimizer_case(rng, "SparseApplyAdagrad", "float32", [3, 2], indices=int32(0, -1)),
            optimizer_case(rng, "SparseApplyAdagrad", "float32", [3, 2], indices=int32(0)),
            optimizer_case(rng, "ResourceSparseApplyFtrl", "float32", [3], lr=0.0),
            optimizer_case(rng, "ResourceSparseApplyFtrl", "float32", [3], lr_power=0.5),
            optimizer_case(rng, "ApplyProximalAdagrad", "float32", [3], l1=-1.0),
        ],
    )


def test_integer_division_by_zero(compare):
    """This crashes TensorFlow."""
    case = Case("ScatterDiv", int32(1, 2), int32(0), int32(0))
    with pytest.raises(tf.errors.InvalidArgumentError, match="division by zero"):
        compare.on_flowd(case, *case.arrays)


def test_a_bad_index_changes_nothing(shared_server):
    weights, slot = tf.Variable(X), tf.Variable(X + 1)
    bad = tf.placeholder_with_default([0, 1, 3], None)
    updates = [
        tf.scatter_add(weights, bad, X),
        tf.scatter_nd_update(weights, bad[:, None], X + 1),
        tf.raw_ops.ResourceSparseApplyAdagrad(var=weights.handle, accum=slot.handle, lr=1.0, grad=X, indices=bad),
    ]
    with shared_server.session(isolate_session_state=True) as session:
        session.run(tf.global_variables_initializer())
        for update in updates:
            with pytest.raises(tf.errors.InvalidArgumentError, match=r"indices\[2\]"):
                session.run(update)
        np.testing.assert_array_equal(session.run([weights, slot]), [X, X + 1])


def test_an_uninitialized_variable_is_not_updated(shared_server):
    updates = [tf.assign_add(tf.Variable(X, use_resource=resource), X) for resource in (False, True)]
    with shared_server.session(isolate_session_state=True) as session:
        for update in updates:
            with pytest.raises(tf.errors.FailedPreconditionError, match="uninitialized"):
                session.run(update)


def test_concurrent_updates_are_all_kept_and_look_ups_see_whole_ones(shared_server):
    table = tf.Variable(tf.zeros([100, 64]))
    rows = np.arange(100)
    update, look_up = tf.scatter_add(table, rows, 1.0).op, tf.gather(table, rows)
    with shared_server.session(isolate_session_state=True) as session:
        session.run(table.initializer)
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            seen = list(pool.map(lambda _: session.run([update, look_up])[1], range(200)))
        assert all(np.ptp(values) == 0 for values in seen)
        np.testing.assert_array_equal(session.run(table), 200)


@pytest.mark.parametrize("width", [1, 3])
def test_many_narrow_rows_with_repeats(compare, rng, width):
    weights, gradient = random_array(rng, (900, width), "float32"), random_array(rng, (5000, width), "float32")
    rows = np.concatenate([rng.permutation(900), rng.integers(900, size=4100)])
    check_cases(
        compare,
        [Case("SparseApplyMomentum", weights, weights / 2, np.float32(0.1), gradient, rows, np.float32(0.9))],
        None,
    )
