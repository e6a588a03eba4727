"""Starts one ps and two workers, runs fashion_mnist.py on them, and looks at the live session with flowctl."""

import json
import pathlib
import subprocess
import sys
import threading

from examples.local_cluster import Cluster, ClusterError, Task, child, exit_on_signals, local_cluster

TRAINER = pathlib.Path(__file__).with_name("fashion_mnist.py")
LOOK_AFTER_LINES = 3


def show(task: Task, *arguments: str) -> None:
    print(f"\n$ flowctl --host {task.address} {' '.join(arguments)}\n{task.flowctl(*arguments)}", end="")


def look_inside(cluster: Cluster) -> None:
    task = cluster.chief
    show(task, "status")
    for session in json.loads(task.flowctl("--json", "session", "list"))["sessions"]:
        show(task, "session", "show", session["handle"])
    show(cluster.jobs["ps"][0], "container", "list")
    print(flush=True)


def stop_with(task: Task, trainer: subprocess.Popen[bytes]) -> None:
    """TensorFlow would wait for ever for a server that has gone."""
    task.process.wait()
    trainer.terminate()


def train(cluster: Cluster) -> None:
    targets = [task.target for task in cluster.jobs["worker"]]
    print(f"$ python examples/{TRAINER.name} {' '.join(targets)}", flush=True)
    with child([sys.executable, str(TRAINER), *targets], stdout=subprocess.PIPE) as trainer:
        for task in cluster.tasks:
            threading.Thread(target=stop_with, args=(task, trainer), daemon=True).start()
        assert trainer.stdout
        for count, line in enumerate(trainer.stdout, 1):
            print(line.decode(), end="", flush=True)
            if count == LOOK_AFTER_LINES:
                look_inside(cluster)
        if trainer.wait() != 0:
            raise ClusterError(
                "Training failed. flowd's logs:\n" + "".join(task.log.read_text() for task in cluster.tasks)
            )


def main() -> None:
    exit_on_signals()
    try:
        with local_cluster({"ps": 1, "worker": 2}) as cluster:
            print(f"Started a ps and two workers on {', '.join(task.address for task in cluster.tasks)}.\n")
            train(cluster)
    except ClusterError as error:
        sys.exit(str(error))
    print("\nStopped flowd.")


if __name__ == "__main__":
    main()
