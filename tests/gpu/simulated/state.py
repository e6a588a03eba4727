"""A simulated device as a test sees it: the environment that selects it, and its counts and switches."""

import mmap
import os
import struct

FIELD = struct.Struct("24sq")


class SimulatedDevice:
    """A state file is for one flowd, which creates it on counting its cards. simulator.h lists the fields."""

    def __init__(self, build_dir, state_path, cards=1, memory_mib=1024):
        self._path = state_path
        self.module = os.path.join(build_dir, "tests/gpu/simulated.so")
        self.environment = {
            "SIMULATED_GPU_CARDS": str(cards),
            "SIMULATED_GPU_MEMORY": str(memory_mib),
            "SIMULATED_GPU_CACHE": os.path.join(build_dir, "tests/gpu/cache"),
        }
        if state_path:
            self.environment["SIMULATED_GPU_STATE"] = str(state_path)

    def counts(self):
        with open(self._path, "rb") as file:
            return {label.rstrip(b"\0").decode(): value for label, value in FIELD.iter_unpack(file.read())}

    def set(self, name, value):
        end = (list(self.counts()).index(name) + 1) * FIELD.size
        with open(self._path, "r+b") as file, mmap.mmap(file.fileno(), 0) as state:
            struct.pack_into("q", state, end - 8, value)
