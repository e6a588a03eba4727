"""Times a whole Adam training step on flowd, PyTorch and JAX, and prints a Markdown table.

Products may use TF32, the inputs are on the card, and a step ends when its loss is on the host. Each figure comes from
a process of its own. All start from the same weights and data, and a row fails if their first losses disagree.
"""

import argparse
import concurrent.futures
import multiprocessing
import pathlib
import sys

import numpy as np

from bench.gpu.contestants import CONTESTANTS, measure
from bench.gpu.models import MODELS, TINY_MODELS
from bench.gpu.task import MODULE
from bench.gpu.timing import Measurement
from examples.local_cluster import BUILD

TOLERANCE = 0.02


def measure_row(name: str, options: argparse.Namespace) -> dict[str, Measurement]:
    """Leaves out those that fail."""
    results = {}
    for contestant in options.contestants:
        with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            future = process.submit(measure, contestant, name, options)
            if error := future.exception():
                print(f"{CONTESTANTS[contestant]} failed on {name}: {error!r}", file=sys.stderr)
            else:
                results[contestant] = future.result()
    losses = {contestant: result.losses for contestant, result in results.items()}
    if all(np.allclose(each, next(iter(losses.values())), rtol=TOLERANCE) for each in losses.values()):
        return results
    print(f"The losses of {name} disagree: {losses}", file=sys.stderr)
    return {}


def cells(results: dict[str, Measurement], contestants: list[str]) -> list[str]:
    times = [f"{results[each].seconds * 1e3:.3g} ms" if each in results else "failed" for each in contestants]
    peers = [result.seconds for contestant, result in results.items() if contestant != "flowd"]
    return [*times, f"{min(peers) / results['flowd'].seconds:.2f}×" if peers and "flowd" in results else ""]


def main() -> None:
    parser = argparse.ArgumentParser("python3 -m bench.gpu", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=[*MODELS, *TINY_MODELS], default=[*MODELS])
    parser.add_argument("--contestants", nargs="+", choices=[*CONTESTANTS], default=[*CONTESTANTS])
    parser.add_argument("--seconds", type=float, default=2, help="for each figure")
    parser.add_argument("--graphs", type=pathlib.Path, default=BUILD / "gpu-kit/graphs")
    parser.add_argument("--module", default=str(MODULE), help="flowd's --gpu-module")
    parser.add_argument("--peers-on-cpu", action="store_true", help="to try the benchmark without a card")
    options = parser.parse_args()

    headings = ["Model", *(CONTESTANTS[each] for each in options.contestants), "Best peer ÷ flowd"]
    print(f"| {' | '.join(headings)} |\n|---{'|--:' * (len(headings) - 1)}|")
    complete = True
    for name in options.models:
        results = measure_row(name, options)
        complete &= len(results) == len(options.contestants)
        print(
            f"| {(MODELS | TINY_MODELS)[name].title} | {' | '.join(cells(results, options.contestants))} |", flush=True
        )
    sys.exit(not complete)


if __name__ == "__main__":
    main()
