"""Starts flowd, runs fashion_mnist.py against it, and looks at the live session with flowctl."""

import json
import pathlib
import subprocess
import sys
import threading

from examples.local_cluster import ClusterError, Task, child, exit_on_signals, local_cluster

TRAINER = pathlib.Path(__file__).with_name("fashion_mnist.py")
LOOK_AFTER_LINES = 3


def show(task: Task, *arguments: str) -> None:
    print(f"\n$ flowctl --host {task.address} {' '.join(arguments)}\n{task.flowctl(*arguments)}", end="")


def look_inside(task: Task) -> None:
    show(task, "status")
    for session in json.loads(task.flowctl("--json", "session", "list"))["sessions"]:
        show(task, "session", "show", session["handle"])
    show(task, "container", "list")
    print(flush=True)


def stop_with(task: Task, trainer: subprocess.Popen[bytes]) -> None:
    """TensorFlow would wait for ever for a server that has gone."""
    task.process.wait()
    trainer.terminate()


def train(task: Task) -> None:
    print(f"$ python examples/{TRAINER.name} {task.target}", flush=True)
    with child([sys.executable, str(TRAINER), task.target], stdout=subprocess.PIPE) as trainer:
        threading.Thread(target=stop_with, args=(task, trainer), daemon=True).start()
        assert trainer.stdout
        for count, line in enumerate(trainer.stdout, 1):
            print(line.decode(), end="", flush=True)
            if count == LOOK_AFTER_LINES:
                look_inside(task)
        if trainer.wait() != 0:
            raise ClusterError(f"Training failed. flowd's log:\n{task.log.read_text()}")


def main() -> None:
    exit_on_signals()
    try:
        with local_cluster({"worker": 1}) as cluster:
            print(f"Started flowd on {cluster.chief.address}.\n")
            train(cluster.chief)
    except ClusterError as error:
        sys.exit(str(error))
    print("\nStopped flowd.")


if __name__ == "__main__":
    main()
