"""Short runs of the tests in tests/stress."""

import os
import pathlib
import subprocess
import sys

import pytest
from harness import BUILD

ROOT = pathlib.Path(__file__).parents[2]


@pytest.mark.timeout(400)
def test_each_kind_of_fault_and_a_round_of_the_soak():
    """Side by side, since both mostly wait."""
    if os.geteuid() != 0 or subprocess.run(["unshare", "--net", "--pid", "--fork", "true"]).returncode != 0:
        pytest.skip("making network namespaces needs root")
    command = [sys.executable, "-m", "tests.stress"]
    with (
        subprocess.Popen([*command, "faults", "--count=10"], cwd=ROOT) as faults,
        subprocess.Popen([*command, "soak", "--rounds=1", "--minutes=0"], cwd=ROOT) as soak,
    ):
        assert (faults.wait(), soak.wait()) == (0, 0)


@pytest.mark.parametrize("unguarded", [[], ["counter"], ["table"]])
def test_thread_sanitizer_reports_races_and_nothing_else(unguarded):
    program = "tests/stress/race-check"
    subprocess.run(["make", "--silent", "-C", BUILD, program], check=True)
    environment = {"G_SLICE": "always-malloc", "TSAN_OPTIONS": f"suppressions={ROOT}/tests/stress/races.supp"}
    done = subprocess.run(
        ["setarch", "-R", BUILD / program, *unguarded], env=os.environ | environment, capture_output=True, text=True
    )
    assert (done.returncode, "data race" in done.stderr) == ((66, True) if unguarded else (0, False)), done.stderr
