"""What a file bench/ops_*.py lists in its ROWS, for `python -m bench.ops`."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Rng = np.random.Generator


@dataclasses.dataclass(frozen=True)
class Row:
    """Row("Relu 4M", lambda x: tf.nn.relu(x), lambda rng: [floats(rng, 4 << 20)])

    `build` gets a resource variable for each input, and returns tensors or operations in any nest. Only those run.
    """

    title: str
    build: Callable[..., Any]
    inputs: Callable[[Rng], Sequence[Any]]
    tolerance: float | None = 1e-4  # None compares only types and shapes, for results that are random.


def floats(rng: Rng, *shape: int) -> np.ndarray:
    return rng.standard_normal(shape, np.float32)
