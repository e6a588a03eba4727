"""Collectives among simulated GPUs."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from gpus import GpuFlowd, needs_simulated_gpus
from harness import assert_same
from tensorflow.python.ops import nccl_ops
from test_collectives import Workers, assert_all_fail, check_every_op, reduce, task_name

pytestmark = needs_simulated_gpus


class GpuWorkers(Workers):
    device_type = "GPU"

    def __init__(self, directory, tasks, *flags, devices=1):
        super().__init__(directory, ["flowd"] * tasks, *flags, devices=devices)

    def start(self, kind, job, task):
        place = {"cluster": self.spec, "job": job, "task": task, "port": int(self.addresses[job][task].split(":")[1])}
        return self.enter_context(GpuFlowd(self.directory, *self.flags, cards=self.devices, **place))


@pytest.mark.parametrize(("tasks", "devices"), [(1, 3), (2, 2)])
def test_every_op(tmp_path, rng, tasks, devices):
    with GpuWorkers(tmp_path, tasks, devices=devices) as workers:
        check_every_op(workers, rng, [0, 3, 40_001])
        assert workers.pending() == []


def test_a_group_cannot_mix_cpus_and_gpus(tmp_path):
    def build(rank):
        with tf.device(f"/device:{['CPU', 'GPU'][rank]}:0"):
            return reduce(1.0, 2, 1)

    with GpuWorkers(tmp_path, 2) as workers:
        assert_all_fail(workers.errors(build), tf.errors.InvalidArgumentError, "must be of one type", task_name(1))


def test_nccl_all_reduce_pairs_its_members_by_name(tmp_path, rng):
    values = rng.standard_normal((3, 50), np.float32)
    merges = {nccl_ops.all_sum: np.sum, nccl_ops.all_prod: np.prod, nccl_ops.all_min: np.min, nccl_ops.all_max: np.max}
    with GpuWorkers(tmp_path, 2, devices=3) as workers:
        inputs = workers.build(lambda rank: tf.identity(values[rank % 3]), [1])[1]
        cases = [(op, picked) for op in merges for picked in ([0, 1, 2], [0, 1], [2, 1])]
        fetches = [op([inputs[i] for i in picked]) for op, picked in cases]
        expected = [[merges[op](values[picked], 0)] * len(picked) for op, picked in cases]
        assert_same(workers.run(0, fetches, alone=False), expected)
        workers.worker[0].kill()  # The leader has no part in it.
        assert_same(workers.run(1, fetches), expected)
        with pytest.raises(tf.errors.InvalidArgumentError, match="Mismatch"):
            workers.run(1, nccl_ops.all_sum([inputs[0], workers.build(lambda _: tf.ones(7), [1])[1][1]]))
