"""Clusters on loopback in which each task is flowd or stock TensorFlow."""

import contextlib
import json
import os
import subprocess
import sys

import tensorflow.compat.v1 as tf
import wire
from harness import Flowd, free_port, wait_until

STOCK_SERVER = """
import json, sys, tensorflow as tf
tf.distribute.Server(json.loads(sys.argv[1]), job_name=sys.argv[2], task_index=int(sys.argv[3])).join()
"""


class StockProcess:
    """For what a server in this process cannot do: be stopped, or have another environment."""

    def __init__(self, addresses, job, task, **environment):
        self.address = addresses[job][task]
        self.target = f"grpc://{self.address}"
        command = [sys.executable, "-c", STOCK_SERVER, json.dumps(addresses), job, str(task)]
        self.process = subprocess.Popen(command, env={**os.environ, **environment}, stderr=subprocess.DEVNULL)

    def __enter__(self):
        def answers():
            with wire.worker(self.address) as worker:
                return worker.error("GetStatus")[0] == "OK"

        wait_until(answers, 90)
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __exit__(self, *_):
        self.kill()


class Cluster(contextlib.ExitStack):
    """Cluster(directory, ps=["stock"], worker=["flowd", "flowd"]). A task of kind None is not started."""

    def __init__(self, directory, *flags, wrapper=(), **kinds):
        super().__init__()
        self.directory, self.flags, self.wrapper = directory, flags, wrapper
        self.addresses = {job: [f"127.0.0.1:{free_port()}" for _ in tasks] for job, tasks in kinds.items()}
        self.spec = ",".join(f"{job}|{';'.join(tasks)}" for job, tasks in self.addresses.items())
        with contextlib.ExitStack() as on_failure:
            on_failure.push(self)
            for job, tasks in kinds.items():
                setattr(self, job, [kind and self.start(kind, job, task) for task, kind in enumerate(tasks)])
            on_failure.pop_all()

    def start(self, kind, job, task):
        if kind == "stock":
            return tf.distribute.Server(self.addresses, job, task)
        if kind == "flowd":
            port = int(self.addresses[job][task].split(":")[1])
            return self.enter_context(
                Flowd(
                    self.directory, *self.flags, cluster=self.spec, job=job, task=task, port=port, wrapper=self.wrapper
                )
            )
        onednn = {"stock-process": "0", "stock-onednn": "1"}[kind]
        return self.enter_context(StockProcess(self.addresses, job, task, TF_ENABLE_ONEDNN_OPTS=onednn))

    def device_setter(self, worker=0):
        return tf.train.replica_device_setter(len(self.addresses["ps"]), worker_device=f"/job:worker/task:{worker}")


@contextlib.contextmanager
def control_flow(version):
    """1 builds Switch and Merge; 2 builds If and While."""
    was_enabled = tf.control_flow_v2_enabled()
    (tf.enable_control_flow_v2 if version == 2 else tf.disable_control_flow_v2)()
    try:
        yield
    finally:
        (tf.enable_control_flow_v2 if was_enabled else tf.disable_control_flow_v2)()
