"""The programs that test_coordination_jobs.py runs. Each evaluates its input line by line, and prints the results."""

import json
import os
import sys


def jax_process(address, count, index, timeout):
    import jax
    import numpy as np
    from jax._src.distributed import global_state
    from jax.experimental import multihost_utils

    jax.distributed.initialize(
        address,
        int(count),
        int(index),
        cluster_detection_method="deactivate",
        heartbeat_timeout_seconds=2,
        initialization_timeout=int(timeout),
    )
    return {
        "jax": jax,
        "client": global_state.client,
        "total": lambda number: int(multihost_utils.process_allgather(np.int32(number)).sum()),
    }


def tensorflow_process(cluster, index):
    os.environ["TF_CONFIG"] = json.dumps({"cluster": json.loads(cluster), "task": {"type": "worker", "index": index}})
    import tensorflow as tf
    from tensorflow.python.eager import context

    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    return {
        "context": context.context(),
        "total": lambda number: int(strategy.reduce("SUM", strategy.run(lambda: tf.constant(number)), None)),
    }


if __name__ == "__main__":
    names = {"jax": jax_process, "tensorflow": tensorflow_process}[sys.argv[1]](*sys.argv[2:])
    for line in sys.stdin:
        try:
            result = eval(line, names)
        except Exception as error:
            result = f"{type(error).__name__}: {error}"
        print("=", repr(result), flush=True)
