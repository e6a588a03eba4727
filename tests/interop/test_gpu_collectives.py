"""Collectives among simulated GPUs, through the host and on the stand-in for NCCL."""

import concurrent.futures
import contextlib
import os
import unittest.mock

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
import test_tls
from gpus import GpuFlowd, needs_simulated_gpus
from harness import assert_same, frozen, random_array, wait_until
from tensorflow.python.ops import nccl_ops
from test_collectives import UNOPTIMIZED, Workers, assert_all_fail, check_every_op, keys, ops, reduce, task_name

pytestmark = needs_simulated_gpus
pki = test_tls.pki


class GpuWorkers(Workers):
    """Tasks with the same number in `hosts` share their cards."""

    device_type = "GPU"

    def __init__(self, directory, tasks, *flags, devices=1, hosts=None):
        self.hosts = hosts or range(tasks)
        super().__init__(directory, ["flowd"] * tasks, *flags, devices=devices)

    def start(self, kind, job, task):
        place = {"cluster": self.spec, "job": job, "task": task, "port": int(self.addresses[job][task].split(":")[1])}
        with unittest.mock.patch.dict(os.environ, SIMULATED_GPU_HOST=str(self.hosts[task])):
            return self.enter_context(GpuFlowd(self.directory, *self.flags, cards=self.devices, **place))

    def counts(self, name):
        return [worker.cards.counts()[name] for worker in self.worker]

    def sum_ranks(self, rank, **attributes):
        return reduce(on_card([rank + 1.0] * 2), len(self.worker) * self.devices, 1, **attributes)

    def assert_works(self, on_nccl=True, **attributes):
        size, before = len(self.worker) * self.devices, self.counts("nccl_operations")
        results = self.results(lambda rank: self.sum_ranks(rank, **attributes))
        assert np.array_equal(results, np.full((size, 2), size * (size + 1) / 2))
        assert self.counts("nccl_operations") == [count + on_nccl * self.devices for count in before]


def on_card(value):
    """The result of a kernel, which flowd cannot work out beforehand."""
    value = tf.convert_to_tensor(value, dtype_hint=tf.float32)
    return tf.negative(tf.placeholder_with_default(-value, None))


@pytest.mark.parametrize(("tasks", "devices", "hosts"), [(1, 3, None), (2, 2, None), (2, 2, [0, 0])])
def test_every_op(tmp_path, rng, tasks, devices, hosts):
    with GpuWorkers(tmp_path, tasks, devices=devices, hosts=hosts) as workers:
        check_every_op(workers, rng, [0, 3, 40_001])
        assert workers.counts("nccl_operations") == [0 if hosts else 14 * devices] * tasks
        assert workers.counts("nccl_exposed") == [0] * tasks
        assert workers.pending() == []


def test_types_and_merges(tmp_path, rng):
    on_nccl = [(dtype, "Add", "Div") for dtype in (tf.half, tf.bfloat16, tf.double)] + [(tf.float32, "Mul", "Id")]
    on_host = [(tf.int32, "Add", "Id"), (tf.float32, "Mul", "Div"), (tf.float32, "Max", "Id")]
    values = [random_array(rng, (3, 6), dtype) for dtype, *_ in on_nccl + on_host]
    values[-1][1, 0] = np.nan
    flags, scattered = random_array(rng, 5, tf.bool), random_array(rng, (3, 6, 2), tf.float32)

    def build(rank):
        merging = {"ordering_token": [], "merge_op": "Add", "final_op": "Id"}
        return (
            [reduce(values[i][rank], 3, i, *how) for i, (_, *how) in enumerate(on_nccl + on_host)],
            ops.CollectiveReduceScatterV2(input=on_card(scattered[rank]), **keys(3, 20), **merging),
            ops.CollectiveBcastSendV2(input=flags, **keys(3, 21))
            if rank == 2
            else ops.CollectiveBcastRecvV2(T=tf.bool, **keys(3, 21), shape=[5]),
            ops.CollectiveAllToAllV2(input=on_card(scattered[rank]), **keys(3, 22), ordering_token=[]),
        )

    merged = [
        ({"Add": np.sum, "Mul": np.prod, "Max": np.max}[merge](v.astype(float), 0) / (3 if final == "Div" else 1))
        for v, (_, merge, final) in zip(values, on_nccl + on_host, strict=True)
    ]
    merged = [result.astype(v.dtype) for result, v in zip(merged, values, strict=True)]
    with GpuWorkers(tmp_path, 3) as workers:
        for rank, result in enumerate(workers.results(build)):
            own = scattered[:, 2 * rank : 2 * rank + 2]
            assert_same(result, (merged, own.sum(0), flags, own.reshape(6, 2)))
        assert workers.counts("nccl_operations") == [len(on_nccl) + 2] * 3


@pytest.mark.parametrize("nccl", ["yes", "no"])
def test_only_the_host_path_moves_the_payload(tmp_path, nccl):
    count = 100_000

    def build(rank):
        kept = tf.fill(tf.placeholder_with_default([count], [1]), rank + 1.0)
        ends = [reduce(kept, 2, 1), reduce(tf.negative(kept), 2, 2), kept]
        return [tf.reduce_mean(tensor) for tensor in ends]

    with GpuWorkers(tmp_path, 2, f"--nccl={nccl}") as workers:
        assert workers.results(build) == [[3, -3, 1], [3, -3, 2]]
        for moved in workers.counts("bytes_downloaded") + workers.counts("bytes_uploaded"):
            assert moved < 1000 if nccl == "yes" else moved >= 2 * 4 * count


def test_instances_and_groups_may_come_in_any_order(tmp_path):
    """Task 0 starts each after the last has ended, and the others start all at once, in orders of their own."""
    groups = [(1, [0, 1, 2]), (2, [1, 2]), (3, [0, 2])]
    instances = [(key, *groups[key % 3]) for key in range(1, 19)]

    def build(rank):
        results = {}
        for key, group, members in [instances, instances[::-1], instances[7:] + instances[:7]][rank]:
            if rank in members:
                with tf.control_dependencies(list(results.values()) if rank == 0 else []):
                    results[key] = reduce(on_card([key * 10.0**rank] * (1 + key // 2)), len(members), key, group=group)
        return results

    with GpuWorkers(tmp_path, 3) as workers:
        for _ in range(3):
            for rank, results in enumerate(workers.results(build)):
                assert {key: set(result) for key, result in results.items()} == {
                    key: {key * sum(10**member for member in members)}
                    for key, _, members in instances
                    if rank in members
                }
        assert workers.counts("nccl_operations") == [36, 36, 54]


def test_a_task_that_is_behind_takes_its_groups_in_the_leaders_order(tmp_path):
    with GpuWorkers(tmp_path, 3) as workers, contextlib.ExitStack() as stack:

        def start(group, tasks):
            return stack.enter_context(workers.started(lambda _: reduce([1.0 * group], 2, group, group=group), tasks))

        def finish(runs):
            return [run.result()[0][0] for run in runs]

        for group, tasks in (1, [0, 1]), (2, [0, 1]), (3, [0, 2]):
            finish(start(group, tasks))
        workers.worker[2].cards.set("nccl_stalls", 1)
        runs = start(3, [0, 2])
        wait_until(lambda: workers.counts("nccl_launches") == [4, 2, 2])
        runs += start(2, [0, 1])
        wait_until(lambda: workers.counts("nccl_launches") == [4, 3, 2])
        runs += start(1, [0, 1])
        wait_until(lambda: [row["joined"] for row in workers.pending()] == [2] * 3)
        workers.worker[2].cards.set("nccl_stalls", 0)
        assert finish(runs) == [6, 6, 4, 4, 2, 2]


def test_nothing_is_launched_until_all_have_come_and_agree(tmp_path):
    with GpuWorkers(tmp_path, 2) as workers:
        workers.assert_works()
        errors = workers.errors(lambda rank: workers.sum_ranks(rank, timeout_seconds=0.2), [1])
        assert_all_fail(errors, tf.errors.DeadlineExceededError, f"no sign of {task_name(0)}/device:GPU:0")
        for odd in (np.ones(3, np.float32), "Add"), (np.ones(2, np.int32), "Add"), (np.ones(2, np.float32), "Mul"):
            parts = [(np.ones(2, np.float32), "Add"), odd]
            errors = workers.errors(lambda rank, parts=parts: reduce(parts[rank][0], 2, 1, parts[rank][1]))
            assert_all_fail(errors, tf.errors.InvalidArgumentError, "Mismatch", task_name(1), "float[2] by Add")
        assert workers.counts("nccl_launches") == [1, 1]
        workers.assert_works()


@pytest.mark.parametrize("unable", [0, 2])
def test_all_go_through_the_host_if_one_cannot_set_nccl_up(tmp_path, rng, unable):
    with GpuWorkers(tmp_path, 3) as workers:
        workers.worker[unable].cards.set("nccl_refuses", 1)
        check_every_op(workers, rng, [3])
        workers.assert_works(on_nccl=False)
        assert workers.counts("nccl_launches") == workers.counts("nccl_communicators") == [0] * 3
        for worker in workers.worker:
            assert f"NCCL cannot be set up on {task_name(unable)}" in worker.log.read_text()


def test_further_groups_go_through_the_host(tmp_path):
    with GpuWorkers(tmp_path, 1, devices=2) as workers:
        for group in range(1, 10):
            workers.assert_works(on_nccl=group <= 8, group=group)


def test_tls_rules_nccl_out(tmp_path, pki):
    with GpuWorkers(tmp_path, 2, *test_tls.flags(pki, "old-task")) as workers:
        workers.assert_works(on_nccl=False)


def stall(workers, task):
    """Returns a function that waits until all have launched the next collective, which cannot end."""
    workers.assert_works()
    workers.worker[task].cards.set("nccl_stalls", 1)
    return lambda: wait_until(lambda: min(workers.counts("nccl_launches")) == 2)


@pytest.mark.filterwarnings("ignore:Exception in thread SessionCloseThread")
@pytest.mark.parametrize("victim", [0, 2])
def test_a_member_dies_in_a_collective_and_the_group_forms_anew(tmp_path, victim):
    others = [task for task in range(3) if task != victim]
    with GpuWorkers(tmp_path, 3) as workers:
        all_launched = stall(workers, victim)
        # The client of the task that dies must be able to close its session in the end.
        with workers.started(workers.sum_ranks) as runs:
            all_launched()
            workers.worker[victim].kill()
            errors = [runs[task].exception() for task in others]
            workers.worker[victim] = workers.start("flowd", "worker", victim)
        assert_all_fail(errors, tf.errors.UnavailableError, task_name(victim))
        wait_until(lambda: workers.counts("nccl_communicators") == [0] * 3)
        workers.assert_works()


def test_a_frozen_member_holds_up_no_card_and_gets_no_wrong_result(tmp_path):
    with GpuWorkers(tmp_path, 2, "--peer-timeout=1") as workers:
        all_launched = stall(workers, 1)
        with workers.started(workers.sum_ranks) as runs:
            all_launched()
            with frozen(workers.worker[1]):
                assert_all_fail([runs[0].exception()], tf.errors.UnavailableError, task_name(1))
                wait_until(lambda: workers.counts("nccl_communicators")[0] == 0)
                workers.worker[1].cards.set("nccl_stalls", 0)
            assert isinstance(runs[1].exception(), tf.errors.OpError)
        wait_until(lambda: workers.counts("nccl_communicators") == [0] * 2)
        workers.assert_works()


def test_other_steps_run_beside_a_collective_and_an_error_in_nccl_fails_all(tmp_path):
    with GpuWorkers(tmp_path, 3) as workers:
        all_launched = stall(workers, 1)
        with workers.started(workers.sum_ranks) as runs:
            all_launched()
            assert list(workers.run(0, workers.build(lambda _: on_card([1.0, 2.0]), [0]))[0][0]) == [1, 2]
            workers.worker[1].cards.set("nccl_breaks", 1)
            assert_all_fail([run.exception() for run in runs], tf.errors.UnavailableError, "NCCL", task_name(1))
        for switch in "nccl_breaks", "nccl_stalls":
            workers.worker[1].cards.set(switch, 0)
        workers.assert_works()


def test_a_task_stops_cleanly_in_a_collective(tmp_path):
    with GpuWorkers(tmp_path, 2) as workers, concurrent.futures.ThreadPoolExecutor() as pool:
        all_launched = stall(workers, 0)
        run = pool.submit(workers.run, 0, workers.build(workers.sum_ranks), alone=False)
        all_launched()
        workers.worker[1].process.terminate()
        assert workers.worker[1].process.wait(30) == 0
        assert_all_fail([run.exception()], tf.errors.UnavailableError, task_name(1))


@pytest.mark.parametrize("reducer", [None, tf.distribute.NcclAllReduce])
def test_mirrored_strategy(tmp_path, rng, reducer):
    inputs = rng.standard_normal((2, 4), np.float32)
    strategy = tf.distribute.MirroredStrategy(
        [f"{task_name(0)}/device:GPU:{i}" for i in range(2)], reducer and reducer()
    )

    def step():
        own = inputs[tf.get_static_value(tf.distribute.get_replica_context().replica_id_in_sync_group)]
        return optimizer.minimize(tf.reduce_sum(tf.square(weights - own)))

    with strategy.scope():
        weights, optimizer = tf.Variable(tf.zeros(4), use_resource=True), tf.train.GradientDescentOptimizer(0.125)
        train = strategy.experimental_local_results(strategy.run(step))
    with GpuWorkers(tmp_path, 1, devices=2) as workers:
        session = workers.worker[0].session(allow_soft_placement=True, graph_options=UNOPTIMIZED)
        session.run(tf.global_variables_initializer())
        for _ in range(3):
            session.run(train)
        assert_same(session.run(list(weights.values)), [inputs.mean(0) * (1 - 0.5**3)] * 2)
        assert workers.counts("nccl_operations") == [6]


def test_without_a_device_floats_and_integers_share_a_group(tmp_path):
    def build(rank):
        with tf.device(None), tf.device(task_name(rank)):
            return reduce(rank + 1, 2, 1), reduce(rank + 1.0, 2, 2)

    with GpuWorkers(tmp_path, 2) as workers:
        assert workers.results(build) == [(3, 3)] * 2
        assert workers.counts("nccl_operations") == [1, 1]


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
