"""flowd on simulated graphics cards, whose memory the host cannot touch; see tests/gpu/simulated."""

import pathlib
import runpy

import pytest
from harness import BUILD, Flowd

SimulatedDevice = runpy.run_path(pathlib.Path(__file__).parents[1] / "gpu/simulated/state.py")["SimulatedDevice"]

needs_simulated_gpus = pytest.mark.skipif(not (BUILD / "tests/gpu/simulated.so").exists(), reason="built without CUDA")


class GpuFlowd(Flowd):
    """Leaving the `with` block also checks that the module refused no more work than expected."""

    def __init__(self, directory, *flags, cards=1, memory_mib=1024, job="local", task=0, **options):
        self.cards = SimulatedDevice(BUILD, directory / f"cards-{job}-{task}", cards, memory_mib)
        self.expected_refusals = 0
        gpu_flags = "--gpus=all", f"--gpu-module={self.cards.module}", "--tf32=no"
        wrapper = ["env", *map("=".join, self.cards.environment.items())]
        super().__init__(directory, *gpu_flags, *flags, job=job, task=task, wrapper=wrapper, **options)

    def __exit__(self, *error):
        super().__exit__(*error)
        assert self.log.read_text().count("cannot do some work") == self.expected_refusals, self.log.read_text()

    def counted(self, action):
        """What the action returns, and by how much it changes each of the cards' counts."""
        before = self.cards.counts()
        result = action()
        return result, {name: count - before[name] for name, count in self.cards.counts().items()}
