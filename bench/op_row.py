"""What a file bench/ops_*.py lists in its ROWS, for `python -m bench.ops`."""

import dataclasses
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import tensorflow.compat.v1 as tf

Rng: TypeAlias = np.random.Generator


@dataclasses.dataclass(frozen=True)
class Row:
    """Row("Relu 4M", lambda x: tf.nn.relu(x), lambda rng: [floats(rng, 4 << 20)])

    `build` gets a resource variable for each input, and returns tensors or operations in any nest. Only those run.
    """

    title: str
    build: Callable[..., Any]
    inputs: Callable[[Rng], Sequence[Any]]
    tolerance: float | None = 1e-4  # None compares only types and shapes, for results that are random.


def raw_row(
    op: str, detail: str, inputs: Callable[[Rng], Sequence[Any]], tolerance: float | None = 1e-4, **attributes: object
) -> Row:
    """One of tf.raw_ops, with its inputs in order."""
    function = getattr(tf.raw_ops, op)
    names = inspect.signature(function).parameters
    return Row(
        f"{op} {detail}",
        lambda *given: function(**dict(zip(names, given, strict=False)), **attributes),
        inputs,
        tolerance,
    )


def floats(rng: Rng, *shape: int) -> np.ndarray:
    return rng.standard_normal(shape, np.float32)
