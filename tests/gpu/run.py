"""Checks flowd's GPU against recorded results of stock TensorFlow, and against flowd's CPU. It needs only NumPy."""

import argparse
import contextlib
import fnmatch
import pathlib
import sys

import numpy as np

from bench.gpu.task import MODULE, Session, ask, flowd_task, gpus_of
from examples.local_cluster import BUILD, ClusterError, exit_on_signals
from tests.gpu.case import Case, difference
from tests.gpu.groups import GROUPS, check_group

TF32_TOLERANCE = 2e-2
SHOWN = 5
PIECES = 512


def run_steps(task, case):
    """flowd takes a slower way round what NVIDIA's libraries refuse. A model must need none, but for NaN's sake."""
    logged = len(task.log.read_text())
    with contextlib.closing(Session(task, case.graph)) as session:
        results = [session.run(list(step.expected), step.feeds, step.targets) for step in case.steps]
        if case.trains:
            listed = ask(task, "device", "list")
            assert listed["gpu_bytes"] > 0 or len(listed["devices"]) == 1, "the variables are not on the GPU"
    for line in task.log.read_text()[logged:].splitlines():
        if "cannot do some work" in line:
            assert not case.trains or "NaN" in line, line
            print(line)
    return results


def compare(case, actual, references, tolerance_of):
    found = [
        f"step {number}, {name}, against {source}: {how}"
        for source, reference in references.items()
        for number, step in enumerate(case.steps)
        for name, got, wanted in zip(step.expected, actual[number], reference[number], strict=True)
        if (tolerance := tolerance_of(name, wanted)) is not None and (how := difference(got, wanted, tolerance))
    ]
    assert not found, "\n".join([f"{len(found)} results differ", *found[:SHOWN]])


def stock_results(case):
    return [list(step.expected.values()) for step in case.steps]


def check_case(gpu, cpu, case):
    references = {"stock": stock_results(case), "flowd's CPU": run_steps(cpu, case)}
    compare(case, run_steps(gpu, case), references, lambda name, _: case.tolerances[name])


def check_losses(gpu, case):
    def tolerance_of(name, value):
        return max(case.tolerances[name], TF32_TOLERANCE) if value.ndim == 0 else None

    compare(case, run_steps(gpu, case), {"stock": stock_results(case)}, tolerance_of)


def check_copies(gpu, probes, card):
    """On a card of real size, the last goes round the ring of pinned buffers more than once."""
    with contextlib.closing(Session(gpu, probes)) as session:
        for count in 1, 16_385, 300_001, min(9_000_001, card // 64):
            x = np.arange(count, dtype=np.float32)
            assert not (how := difference(session.run(["doubled"], {"x": x})[0], 2 * x, 0)), how


def check_mean(session, count):
    (mean,) = session.run(["mean"], {"size": np.int64([count])})
    assert abs(mean - 0.5) < 2 / count**0.5 + 1e-4, f"the mean of {count} uniform numbers is {mean}"


def check_exhaustion(gpu, probes, size, cause):
    """In pieces smaller than what the context itself takes, so that the card refuses before flowd's own limit does."""
    with contextlib.closing(Session(gpu, probes)) as session:
        try:
            session.run(["sum_of_pieces"], {"size": np.int64([size // 4 // PIECES]), "values": np.ones(PIECES, "f")})
        except ClusterError as error:
            assert "No GPU memory" in str(error) and cause in str(error), error
        else:
            raise AssertionError(f"{size} bytes were had")
        check_mean(session, 10_000)


def check_full_card(flags, probes, card):
    with flowd_task(*flags) as task:
        check_exhaustion(task, probes, card, "cudaErrorMemoryAllocation")


def check_cap(flags, probes, card):
    with flowd_task(*flags, "--gpu-memory-fraction=0.01") as task:
        assert ask(task, "device", "list")["gpu_bytes"] == 0, "an idle task holds memory"
        check_exhaustion(task, probes, card // 50, "memory_fraction")


def check_long_tensor(gpu, probes):
    with contextlib.closing(Session(gpu, probes)) as session:
        check_mean(session, 2**32 + 1000)


class Report:
    def __init__(self, pattern):
        self.pattern, self.passed, self.failed = pattern, 0, []

    def check(self, name, function, *arguments):
        if not fnmatch.fnmatchcase(name, self.pattern):
            return
        try:
            function(*arguments)
            self.passed += 1
        except (AssertionError, ClusterError) as error:
            self.failed.append(name)
            print(f"FAILED {name}: {error}", flush=True)


class Restarting(contextlib.ExitStack):
    """A flowd that is replaced once it has died or lost a card, so that one failure does not hide the others."""

    def __init__(self, *flags):
        super().__init__()
        self.flags, self.task = flags, None

    def __call__(self):
        if self.task and (self.task.process.poll() is not None or ask(self.task, "device", "list")["no_gpu"]):
            print(f"Restarting flowd, whose log ends:\n{self.task.log.read_text()[-1000:]}")
            self.close()
            self.task = None
        self.task = self.task or self.enter_context(flowd_task(*self.flags))
        return self.task


def check_all(directory, module, pattern="*"):
    report, flags = Report(pattern), ["--gpus=all", f"--gpu-module={module}"]
    # Two tasks share the cards throughout.
    with Restarting(*flags, "--tf32=no") as exact, Restarting(*flags) as default, flowd_task("--soft-placement") as cpu:
        gpus = gpus_of(exact())
        print(*(f"{gpu['name']}: {gpu['description']}" for gpu in gpus), sep="\n")
        card, probes = gpus[0]["memory_limit_bytes"], Case.load(directory / "probes.npz").graph
        report.check("copies", check_copies, exact(), probes, card)
        report.check("a full card", check_full_card, flags, probes, card)
        report.check("the memory fraction", check_cap, flags, probes, card)
        if card > 32 << 30:
            report.check("a tensor of 2^32 elements", check_long_tensor, exact(), probes)
        else:
            print("Skipped a tensor of 2^32 elements, which needs a larger card")

        for name, group in GROUPS.items():
            if group.cards > len(gpus):
                print(f"Skipped {name}, which needs {group.cards} cards")
            else:
                report.check(name, check_group, directory, module, group)

        for path in sorted(directory.glob("*.npz")):
            case = Case.load(path)
            if case.gpus > len(gpus):
                print(f"Skipped {path.stem}, which needs {case.gpus} cards")
            elif case.steps:
                report.check(path.stem, check_case, exact(), cpu, case)
                if case.trains:
                    report.check(f"{path.stem} with TF32", check_losses, default(), case)
    print(f"{report.passed} checks passed, and {len(report.failed)} failed")
    return report


def main():
    parser = argparse.ArgumentParser("python3 -m tests.gpu.run", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="*", help="of the checks' names, as in 'ops_math*'")
    parser.add_argument("--cases", type=pathlib.Path, default=BUILD / "gpu-kit/cases")
    parser.add_argument("--module", default=MODULE, help="flowd's --gpu-module")
    options = parser.parse_args()
    exit_on_signals()
    report = check_all(options.cases, options.module, options.pattern)
    sys.exit(bool(report.failed or not report.passed))


if __name__ == "__main__":
    main()
