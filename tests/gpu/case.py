"""A recorded case: a graph, and steps with their feeds and stock TensorFlow's results. It needs only NumPy."""

import dataclasses
import json

import numpy as np

TOLERANCES = {"float64": 1e-10, "float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}


@dataclasses.dataclass
class Step:
    feeds: dict
    targets: list
    expected: dict  # bfloat16 as float32, which is how flowctl saves it.


@dataclasses.dataclass
class Case:
    graph: bytes
    steps: list
    tolerances: dict  # Of each fetch.
    gpus: int = 1
    trains: bool = False  # Its scalars are losses, which TF32 changes only a little.

    def save(self, path):
        arrays = []

        def stow(array):
            arrays.append(np.asarray(array))
            return len(arrays) - 1

        steps = [
            [{k: stow(v) for k, v in step.feeds.items()}, step.targets, {k: stow(v) for k, v in step.expected.items()}]
            for step in self.steps
        ]
        # One member, since a zip entry costs more than most arrays hold.
        layouts = [(array.dtype.str, array.shape, array.nbytes) for array in arrays]
        index = json.dumps([layouts, steps, self.tolerances, self.gpus, self.trains]).encode()
        members = {"graph": self.graph, "index": index, "arrays": b"".join(array.tobytes() for array in arrays)}
        np.savez_compressed(path, **{name: np.frombuffer(data, np.uint8) for name, data in members.items()})

    @classmethod
    def load(cls, path):
        with np.load(path) as members:
            graph, index, data = (members[name].tobytes() for name in ("graph", "index", "arrays"))
        layouts, steps, *rest = json.loads(index)
        arrays, end = [], 0
        for dtype, shape, size in layouts:
            arrays.append(np.frombuffer(data[end : (end := end + size)], dtype).reshape(shape))
        steps = [
            Step({k: arrays[i] for k, i in feeds.items()}, targets, {k: arrays[i] for k, i in expected.items()})
            for feeds, targets, expected in steps
        ]
        return cls(graph, steps, *rest)


def difference(actual, expected, tolerance):
    """How they differ, or None. The error of a small element may be as large as that of a typical one."""
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"{actual.dtype}{list(actual.shape)} instead of {expected.dtype}{list(expected.shape)}"
    if expected.dtype.kind == "f":
        got, wanted = actual.astype(np.float64), expected.astype(np.float64)
        finite = np.abs(wanted[np.isfinite(wanted)])
        typical = np.sort(finite)[(finite.size - 1) // 2] if finite.size else 0
        wrong = ~np.isclose(got, wanted, tolerance, tolerance * max(typical, 1), equal_nan=True)
    else:
        wrong = actual != expected
    if not wrong.any():
        return None
    at = tuple(map(int, np.argwhere(wrong)[0]))
    return f"{wrong.sum()} of {wrong.size} elements, first {actual[at]} instead of {expected[at]} at {at}"
