"""Ends a benchmark that is interrupted."""

import os
import pathlib
import signal
import threading
import time

from examples import local_cluster

GRACE_SECONDS = 4


def exit_on_signals() -> None:
    """Ctrl-C also ends the servers. TensorFlow's client then waits for ever, where Python's handlers cannot run."""
    reading, writing = os.pipe2(os.O_CLOEXEC)
    os.set_blocking(writing, False)

    def exit_late() -> None:
        number = os.read(reading, 1)[0]
        time.sleep(GRACE_SECONDS)
        for children in pathlib.Path("/proc/self/task").glob("*/children"):
            for child in children.read_text().split():
                os.kill(int(child), signal.SIGKILL)
        os._exit(128 + number)

    local_cluster.exit_on_signals()
    signal.set_wakeup_fd(writing)
    threading.Thread(target=exit_late, daemon=True).start()
