"""Packs all that the GPU checks and the benchmark need into a directory, for a host with a card and no TensorFlow."""

import os
import pathlib
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile

os.environ["NO_GCE_CHECK"] = "true"  # Or TensorFlow probes a cloud metadata address.
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import pytest

from bench.gpu.graphs import write_graphs
from examples.local_cluster import BUILD
from tests.gpu.op_recorder import OpRecorder
from tests.gpu.scenarios import ALL, write_scenarios

SOURCE = pathlib.Path(__file__).parents[2]
PROGRAMS = ["flowd", "flowctl", "flowd-cuda.so"]
SCRIPTS = [
    "bench/gpu/*.py",
    "examples/local_cluster.py",
    "tests/gpu/case.py",
    "tests/gpu/groups.py",
    "tests/gpu/run.py",
]
OP_TESTS = ["array*", "collections", "dnn_*", "math", "nn", "random", "reduce", "train"]
# cuDNN promises neither the exactness of flowd's Winograd convolution, nor a maximum of nothing but NaN and -inf.
BEYOND_CUDNN = "winograd or max_pool_special_cases"
# The other host has these: NVIDIA's, and those that must match its loader and its driver.
NOT_PACKED = re.compile(r"lib(cu(dart|dnn|blas)|nv|nccl|(c|m|mvec|dl|rt|pthread|resolv|gcc_s|stdc\+\+)\.so)")
MOST_BYTES = 64_000_000


def record_cases(directory):
    directory.mkdir(parents=True)
    tests = [str(path) for name in OP_TESTS for path in sorted(SOURCE.glob(f"tests/interop/test_ops_{name}.py"))]
    if pytest.main(["--quiet", "-k", f"not ({BEYOND_CUDNN})", *tests], plugins=[OpRecorder(directory)]) != 0:
        sys.exit("The op tests fail on the CPU")
    write_scenarios(directory, ALL)


def pack_programs(archive):
    with tarfile.open(archive, "w:gz", compresslevel=6, dereference=True) as tar, tempfile.TemporaryDirectory() as bare:
        for name in PROGRAMS:
            subprocess.run(["strip", "--strip-debug", "-o", f"{bare}/{name}", BUILD / name], check=True)
            tar.add(f"{bare}/{name}", name)
        listed = subprocess.check_output(["ldd", *(BUILD / name for name in PROGRAMS)], text=True)
        for name, path in sorted(set(re.findall(r"(\S+) => (/\S+)", listed))):
            if not NOT_PACKED.match(name):
                tar.add(path, f"lib/{name}")


def main():
    kit = BUILD / "gpu-kit"
    shutil.rmtree(kit, ignore_errors=True)
    record_cases(kit / "cases")
    write_graphs(kit / "graphs")
    pack_programs(kit / "programs.tar.gz")
    for path in (path for pattern in SCRIPTS for path in SOURCE.glob(pattern)):
        (folder := kit / path.parent.relative_to(SOURCE)).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder)
        # Or an installed package of the same name would win.
        for package in folder, kit / path.relative_to(SOURCE).parts[0]:
            (package / "__init__.py").touch()
    shutil.copy(SOURCE / "tests/gpu/check", kit)

    size = sum(path.stat().st_size for path in kit.rglob("*"))
    print(f"{kit} has {size / 1e6:.0f} MB. Copy it to a host with a card, and run its ./check")
    sys.exit(size > MOST_BYTES and f"That is more than {MOST_BYTES / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
