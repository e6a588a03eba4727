"""How every contestant is measured."""

import dataclasses
import statistics
import time
from collections.abc import Callable

# The first losses show that all train the same model. These steps also let each compile and tune.
CHECKED_STEPS = 3
ROUNDS = 5


@dataclasses.dataclass(frozen=True)
class Measurement:
    losses: list[float]
    seconds: float  # For a step: the median of the rounds' means.


def median_round(mean_of: Callable[[int], float], seconds: float) -> float:
    """`mean_of` makes so many steps, and returns their mean time."""
    mean_of(5)
    steps = max(round(seconds / ROUNDS / mean_of(5)), 1)
    return statistics.median(mean_of(steps) for _ in range(ROUNDS))


def measure_in_process(step: Callable[[], float], seconds: float) -> Measurement:
    """`step` returns the loss, and so waits for it."""

    def mean_of(steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            step()
        return (time.perf_counter() - start) / steps

    return Measurement([step() for _ in range(CHECKED_STEPS)], median_round(mean_of, seconds))
