"""The quick cases of the GPU kit, and its benchmark, on the simulated device."""

import subprocess
import sys

import pytest
from gpus import SimulatedDevice, needs_simulated_gpus
from harness import BUILD

from bench.gpu.graphs import build
from bench.gpu.models import TINY_MODELS
from tests.gpu.case import Case
from tests.gpu.run import check_all
from tests.gpu.scenarios import QUICK, write_scenarios

pytestmark = needs_simulated_gpus


@pytest.fixture
def module(monkeypatch):
    device = SimulatedDevice(BUILD, None, cards=2, memory_mib=48)
    for name, value in device.environment.items():
        monkeypatch.setenv(name, value)
    return device.module


@pytest.mark.timeout(600)
def test_the_checks_pass_and_can_fail(module, tmp_path, monkeypatch):
    monkeypatch.setenv("SIMULATED_GPU_NVRTC", "1")
    write_scenarios(tmp_path, QUICK)
    spoilt = Case.load(tmp_path / "replayed-randomness.npz")
    spoilt.steps[-1].expected = spoilt.steps[-2].expected
    spoilt.save(tmp_path / "spoilt.npz")
    assert check_all(tmp_path, module).failed == ["spoilt"]


def test_the_benchmark_trains_the_same_model_as_jax(module, graph, tmp_path):
    build(TINY_MODELS["tiny-mlp"])
    (tmp_path / "tiny-mlp.pb").write_bytes(graph.as_graph_def().SerializeToString())
    options = f"--models tiny-mlp --contestants jax flowd --seconds 0.01 --peers-on-cpu --graphs {tmp_path}".split()
    table = subprocess.check_output([sys.executable, "-m", "bench.gpu", *options, "--module", module], text=True)
    assert table.splitlines()[-1].count(" ms |") == 2
