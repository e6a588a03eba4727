"""One flowd, driven through flowctl with NumPy arrays, for hosts that have no TensorFlow."""

import contextlib
import json
import pathlib
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from examples.local_cluster import BUILD, Addresses, Task, flowd_command, local_cluster

MODULE = BUILD / "flowd-cuda.so"


@contextlib.contextmanager
def flowd_task(*flags: str) -> Iterator[Task]:
    def command(addresses: Addresses, job: str, index: int, directory: pathlib.Path) -> list[str]:
        return [*flowd_command(addresses, job, index, directory), "--isolate-sessions", *flags]

    with local_cluster({"worker": 1}, command) as cluster:
        yield cluster.chief


def ask(task: Task, *words: str) -> Any:  # noqa: ANN401
    return json.loads(task.flowctl("--json", *words) or "{}")


def gpus_of(task: Task) -> list[dict[str, Any]]:
    """Ends the program if there are none, since flowd would carry on with its CPU."""
    listed = ask(task, "device", "list")
    if gpus := [device for device in listed["devices"] if device["type"] == "GPU"]:
        return gpus
    raise SystemExit(f"flowd has no GPU: {'; '.join(listed['no_gpu'])}")


class Session:
    def __init__(self, task: Task, graph: bytes) -> None:
        self.task = task
        with tempfile.NamedTemporaryFile() as file:
            file.write(graph)
            file.flush()
            self.handle = ask(task, "session", "create", "--graph", file.name)["session_handle"]

    def close(self) -> None:
        self.task.flowctl("session", "close", self.handle)

    def run(self, fetches: Sequence[str], feeds: Mapping[str, Any], targets: Sequence[str] = ()) -> list[Any]:
        with tempfile.TemporaryDirectory() as directory:
            words = [f"--target={target}" for target in targets]
            for number, (name, array) in enumerate(feeds.items()):
                np.save(f"{directory}/in{number}.npy", array)
                words.append(f"--feed={name}={directory}/in{number}.npy")
            words += [f"--fetch={name}={directory}/{number}.npy" for number, name in enumerate(fetches)]
            self.task.flowctl("session", "run", self.handle, *words)
            return [np.load(f"{directory}/{number}.npy") for number in range(len(fetches))]
