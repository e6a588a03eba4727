"""Collectives among flowds, and in groups with stock tasks. In most tests each task has its own client."""

import concurrent.futures
import contextlib
import functools
import subprocess
import sys
import time

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from clusters import Cluster, control_flow
from harness import BUILD, assert_same, frozen, random_array, wait_until

ops = tf.raw_ops
MERGES = {"Add": np.add, "Mul": np.multiply, "Min": np.minimum, "Max": np.maximum}
TYPES = [tf.half, tf.bfloat16, tf.float32, tf.float64, tf.int32, tf.int64]
UNOPTIMIZED = {"rewrite_options": {"disable_meta_optimizer": True}}


def task_name(index):
    return f"/job:worker/replica:0/task:{index}"


class Workers(Cluster):
    device_type = "CPU"

    def __init__(self, directory, kinds, *flags, devices=1):
        self.devices = devices
        super().__init__(directory, f"--cpu-devices={devices}", *flags, worker=kinds)

    def start(self, kind, job, task):
        if kind != "stock":
            return super().start(kind, job, task)
        config = tf.ConfigProto(device_count={"CPU": self.devices})
        config.experimental.collective_group_leader = task_name(0)
        return tf.distribute.Server(self.addresses, job, task, config=config)

    def run(self, task, fetches, alone=True):
        config = tf.ConfigProto(graph_options=UNOPTIMIZED, operation_timeout_in_ms=60000)
        config.device_filters.extend([task_name(task)] if alone else [])
        with tf.Session(self.worker[task].target, tf.nest.flatten(fetches)[0].graph, config) as session:
            return session.run(fetches)

    def build(self, build, tasks=None):
        """The fetches of each task. `build` gets a rank, which follows the order of the tasks' numbers."""

        def on_device(task, device):
            with tf.device(f"{task_name(task)}/device:{self.device_type}:{device}"):
                return build(task * self.devices + device)

        return {task: [on_device(task, i) for i in range(self.devices)] for task in tasks or range(len(self.worker))}

    @contextlib.contextmanager
    def started(self, build, tasks=None):
        graphs = {}
        for task in tasks or range(len(self.worker)):
            with tf.Graph().as_default():
                graphs |= self.build(build, [task])
        with concurrent.futures.ThreadPoolExecutor(len(self.worker)) as pool:
            yield [pool.submit(self.run, task, fetches) for task, fetches in graphs.items()]

    def results(self, build, tasks=None):
        with self.started(build, tasks) as runs:
            return [result for run in runs for result in run.result()]

    def errors(self, build, tasks=None):
        with self.started(build, tasks) as runs:
            return [run.exception() for run in runs]

    def pending(self, task=0):
        return self.worker[task].json("collective", "list")["pending"]

    def assert_works(self, instance=1):
        size = len(self.worker)
        assert self.results(lambda rank: reduce(rank + 1, size, instance)) == [size * (size + 1) // 2] * size


def keys(size, instance, group=1):
    return {"group_size": size, "group_key": group, "instance_key": instance}


def reduce(value, size, instance, merge="Add", final="Id", group=1, **attributes):
    return ops.CollectiveReduceV2(
        input=value, **keys(size, instance, group), ordering_token=[], merge_op=merge, final_op=final, **attributes
    )


def assert_all_fail(errors, kind, *fragments):
    for error in errors:
        assert isinstance(error, kind), error
        assert all(fragment in error.message for fragment in fragments), error.message


def assert_identical(results):
    assert len({b"".join(np.asarray(part).tobytes() for part in tf.nest.flatten(result)) for result in results}) == 1


def check_every_op(workers, rng, lengths):
    size = len(workers.worker) * workers.devices
    order = sorted(range(size), key=lambda rank: (str(rank // workers.devices), rank))
    cases = []

    def case(build, expected):
        cases.append((functools.partial(build, keys(size, len(cases) + 1)), expected))

    def add_cases(values):
        shape, dtype, total = values.shape[1:], values.dtype, values.sum(0)
        gathered = np.concatenate(values[order])
        merging = {"merge_op": "Add", "final_op": "Id"}
        case(lambda k, r: ops.CollectiveReduce(input=values[r], **k, **merging, subdiv_offsets=[0, -1, 1]), total)
        case(lambda k, r: reduce(values[r], size, k["instance_key"], final="Div"), total / size)
        case(lambda k, r: ops.CollectiveGather(input=values[r], **k, shape=shape), gathered)
        case(lambda k, r: ops.CollectiveGatherV2(input=values[r], **k, ordering_token=[]), gathered)

        def broadcast_v1(source, k, rank):
            if rank == source:
                return ops.CollectiveBcastSend(input=values[rank], **k, shape=shape)
            return ops.CollectiveBcastRecv(T=dtype, **k, shape=shape)

        def broadcast_v2(source, k, rank):
            if rank == source:
                return ops.CollectiveBcastSendV2(input=values[rank], **k)
            return ops.CollectiveBcastRecvV2(T=dtype, **k, shape=shape)

        for source, broadcast in (0, broadcast_v1), (1, broadcast_v2), (size - 1, broadcast_v2):
            case(functools.partial(broadcast, source), values[source])

    for length in lengths:
        add_cases(rng.standard_normal((size, length), np.float32))
    results = workers.results(lambda rank: [build(rank) for build, _ in cases])
    assert_same(results[0], [expected for _, expected in cases])
    assert_identical(results)
    return results[0]


@pytest.mark.parametrize(("tasks", "devices"), [(2, 1), (3, 2), (11, 1)])
def test_every_op_among_flowds(tmp_path, rng, tasks, devices):
    with Workers(tmp_path, ["flowd"] * tasks, devices=devices) as workers:
        check_every_op(workers, rng, [0, 3, 40_001] if tasks < 11 else [4001])
        assert workers.pending() == []


@pytest.mark.parametrize(
    ("kinds", "devices"),
    [(["flowd", "stock"], 1), (["stock", "flowd", "flowd"], 2), (["flowd", "flowd", "stock"] + ["flowd"] * 8, 1)],
)
def test_every_op_with_stock_members(tmp_path, rng, kinds, devices):
    with Workers(tmp_path, kinds, devices=devices) as workers:
        check_every_op(workers, rng, [1, 256, 5001] if len(kinds) < 11 else [501])


@pytest.mark.parametrize("kinds", [["flowd"] * 3, ["stock", "flowd"]])
def test_every_type_merge_and_final_op(tmp_path, rng, kinds):
    size = len(kinds)
    cases = [
        (random_array(rng, (size, 70), dtype), merge, final)
        for dtype in TYPES
        for merge in MERGES
        for final in ["Id", "Div"]
        if dtype != tf.bfloat16 or "stock" not in kinds or merge == "Add"
    ]
    with Workers(tmp_path, kinds) as workers:
        results = workers.results(lambda rank: [reduce(v[rank], size, i, *how) for i, (v, *how) in enumerate(cases)])
    assert_identical(results)
    for result, (values, merge, final) in zip(results[0], cases, strict=True):
        merged = MERGES[merge].reduce(values.astype(np.float64)) / (size if final == "Div" else 1)
        assert_same(result, merged.astype(values.dtype), what=f"{values.dtype} {merge} {final}")


@pytest.mark.parametrize(("kinds", "side"), [(["flowd"] * 3, 5001), (["flowd", "stock"], 2301)])
def test_large_tensors_are_exact_and_repeatable(tmp_path, rng, kinds, side):
    rows, columns = rng.random((len(kinds), side, 1), np.float32), rng.random((len(kinds), side), np.float32)

    def build(rank):
        total = reduce(tf.add(rows[rank], columns[rank]), len(kinds), 1, max_subdivs_per_device=0)
        error = tf.reduce_max(tf.abs(total - rows.sum(0) - columns.sum(0)))
        return error, tf.reduce_sum(tf.bitcast(total, tf.int32))

    with Workers(tmp_path, kinds) as workers:
        results = workers.results(build) + workers.results(build)
    assert results[0][0] < 1e-5
    assert len({checksum for _, checksum in results}) == 1


def test_an_input_that_others_read_is_not_overwritten(tmp_path):
    def build(rank):
        shared = tf.random.stateless_uniform([100_000], [0, 0])
        return reduce(shared, 2, 1) - shared, shared

    with Workers(tmp_path, ["flowd"] * 2) as workers:
        for difference, shared in workers.results(build):
            assert np.array_equal(difference, shared) and shared.max() < 1


@pytest.mark.parametrize("kinds", [["flowd"] * 3, ["flowd", "stock"]])
def test_all_to_all(tmp_path, rng, kinds):
    size = len(kinds)
    values = random_array(rng, (size, size, 5), tf.int64)

    def build(rank):
        # Stock gives a step its collective id only if it has one of the older ops.
        return ops.CollectiveAllToAllV2(input=values[rank], **keys(size, 1), ordering_token=[]), reduce(1, size, 2)

    with Workers(tmp_path, kinds) as workers:
        assert_same([result for result, _ in workers.results(build)], list(values.swapaxes(0, 1)))


def test_reduce_scatter_communicators_and_assigned_groups(tmp_path, rng):
    values = random_array(rng, (4, 4, 3), tf.int32)

    def build(rank):
        scattered = ops.CollectiveReduceScatterV2(
            input=values[rank], **keys(4, 1), ordering_token=[], merge_op="Max", final_op="Id"
        )
        communicator = ops.CollectiveInitializeCommunicator(group_key=2, rank=3 - rank, group_size=4)
        arguments = {"input": values[rank], "communicator": communicator, "group_assignment": tf.zeros([0], tf.int32)}
        total = ops.CollectiveReduceV3(**arguments, reduction="Add")
        with tf.control_dependencies([total]):
            exchanged = ops.CollectiveAllToAllV3(**arguments)
        size, key = ops.CollectiveAssignGroupV2(group_assignment=[[0, 2], [1, 3]], device_index=rank, base_key=10)
        return scattered, total, exchanged, reduce(values[rank], size, 1, group=key)

    with Workers(tmp_path, ["flowd"] * 2, devices=2) as workers:
        for rank, result in enumerate(workers.results(build)):
            total, pair = values.sum(0, np.int32), values[rank] + values[rank ^ 2]
            assert_same(result, (values.max(0)[rank : rank + 1], total, values[::-1, rank], pair))


@pytest.mark.parametrize("kinds", [["flowd", "flowd"], ["stock", "flowd"]])
def test_in_loops_and_functions(tmp_path, kinds):
    def in_loop(rank):
        return tf.while_loop(lambda i, _: i < 4, lambda i, x: (i + 1, reduce(x + rank, 2, 1)), [0, 1.0])[1]

    with Workers(tmp_path, kinds) as workers:
        for version in 1, 2:
            with control_flow(version):
                assert workers.results(in_loop) == [31, 31]
        # A stock master does not look into a call for collectives, so the step has one outside too.
        results = workers.results(lambda rank: tf.function(lambda x: reduce(x, 2, 2))(reduce(rank + 1, 2, 3)))
        assert results == [6, 6]


@pytest.mark.parametrize(("kinds", "master"), [(["flowd"] * 3, 1), (["flowd", "stock"], 0), (["flowd", "stock"], 1)])
def test_one_client_for_all_tasks(tmp_path, kinds, master):
    with Workers(tmp_path, kinds) as workers:
        fetches = list(workers.build(lambda rank: reduce(rank + 1, len(kinds), 1, "Max")).values())
        for _ in range(3):
            assert workers.run(master, fetches, alone=False) == [[len(kinds)]] * len(kinds)


def test_the_leader_is_a_setting(tmp_path):
    with Workers(tmp_path, [None, "flowd", "flowd"], "--collective-leader=worker-2") as workers:
        assert workers.results(lambda rank: reduce(rank, 2, 1), [1, 2]) == [3, 3]
    command = [BUILD / "flowd", "--check-config", "--cluster_spec=a|a:1", "--job_name=a", "--collective-leader=b-0"]
    assert "has no task 'b-0'" in subprocess.run(command, capture_output=True, text=True).stderr


def test_a_time_out_names_the_absent_task(tmp_path):
    with Workers(tmp_path, ["flowd"] * 3) as workers:
        for _ in "while the group forms", "once it has formed":
            errors = workers.errors(lambda rank: reduce(1, 3, 1, timeout_seconds=0.4 if rank else 0), [0, 1])
            assert_all_fail(errors, tf.errors.DeadlineExceededError, task_name(2))
            workers.assert_works()
        errors = workers.errors(lambda rank: reduce(1, 3, 1, timeout_seconds=0.3), [0, 2])
        assert_all_fail(errors, tf.errors.DeadlineExceededError, f"no sign of {task_name(1)}/device:CPU:0\n")
        workers.assert_works()


def test_a_time_out_names_an_absent_stock_task(tmp_path):
    with Workers(tmp_path, ["flowd", "stock"]) as workers:
        errors = workers.errors(lambda _: reduce(1, 2, 1, timeout_seconds=0.1), [0])
        workers.assert_works()
        # Stock never forgets a cancelled RecvBuf, so this one is beyond recovery.
        errors += workers.errors(lambda _: reduce(1, 2, 1, timeout_seconds=0.1), [0])
        assert_all_fail(errors, tf.errors.DeadlineExceededError, task_name(1))


def test_a_cancelled_step_fails_the_others(tmp_path):
    with Workers(tmp_path, ["flowd"] * 3) as workers:
        workers.assert_works()
        with workers.started(lambda _: reduce(1, 3, 1), [0, 1]) as runs:
            wait_until(lambda: [row["joined"] for row in workers.pending()] == [2])
            steps = {step["master"]: step["id"] for step in workers.worker[1].json("step", "list")["running"]}
            workers.worker[1].ctl("step", "cancel", steps[task_name(1)])
            assert_all_fail([runs[0].exception()], tf.errors.AbortedError, f"{task_name(1)}/device:CPU:0 has left")
        workers.assert_works()


@pytest.mark.parametrize("odd", [np.ones(3, np.float32), np.ones(100_000, np.float32), np.ones(2, np.int32)])
def test_a_mismatch_fails_every_member(tmp_path, odd):
    with Workers(tmp_path, ["flowd"] * 3) as workers:

        def build(rank):
            return reduce(odd if rank == 1 else np.ones(2, np.float32), 3, 1)

        assert_all_fail(workers.errors(build), tf.errors.InvalidArgumentError, "Mismatch", task_name(1), "float[2]")
        workers.assert_works()
        errors = workers.errors(build, [0, 1]) + workers.errors(build, [2])
        assert_all_fail(errors, tf.errors.InvalidArgumentError, "Mismatch", task_name(1))
        workers.assert_works()


def test_a_mismatch_under_one_client_and_with_stock(tmp_path):
    def build(rank):
        return reduce(np.ones(rank + 1), 2, 1)

    with Workers(tmp_path, ["flowd"] * 2) as workers:
        with pytest.raises(tf.errors.InvalidArgumentError, match="Mismatch"):
            workers.run(0, workers.build(build), alone=False)
        assert workers.run(0, workers.build(lambda _: reduce(1, 2, 1)), alone=False) == {0: [2], 1: [2]}
    with Workers(tmp_path, ["flowd", "stock"]) as workers:
        assert_all_fail(workers.errors(build), tf.errors.InvalidArgumentError, "Mismatch", task_name(1))


def test_a_step_never_gets_the_buffers_of_a_failed_one(tmp_path):
    first, second, side = tf.placeholder(tf.float32, []), tf.placeholder(tf.float32, []), tf.placeholder(tf.int32, [])

    def square(size):
        return tf.matmul(*[tf.ones([size, size])] * 2)[0, 0]

    with tf.device(task_name(0)):
        total = reduce(tf.check_numerics(first + 0 * square(side // 4 + 1), "bad"), 2, 1)
    with tf.device(task_name(1)):
        other = reduce(second, 2, 1)
        busy = square(side + sum(side * 0 for _ in range(8)))
    with Workers(tmp_path, ["flowd"] * 2) as workers:
        session = workers.worker[0].session(operation_timeout_in_ms=30000)
        assert session.run([total, other, busy], {first: 1, second: 2, side: 1})[0] == 3
        with pytest.raises(tf.errors.InvalidArgumentError, match="bad"):
            session.run([total, other, busy], {first: np.nan, second: 20, side: 4000})

        def next_step():
            # It may still meet the end of the group's generation.
            with contextlib.suppress(tf.errors.AbortedError):
                return session.run([total, other, busy], {first: 100, second: 200, side: 1})

        assert wait_until(next_step)[:2] == [300, 300]


def test_overlapping_steps_with_a_stock_task(tmp_path):
    key, waits = tf.placeholder(tf.int32, []), tf.placeholder(tf.bool, [])
    with tf.device(task_name(0)):
        queue = tf.FIFOQueue(1, tf.int32, [[]])
        release, delay = queue.enqueue(0), tf.cond(waits, queue.dequeue, lambda: 0)
        alone, shared = reduce(key, 1, key, group=1) + delay, reduce(key, 2, key, group=2) + delay
    with tf.device(task_name(1)):
        as_bystander, as_member = tf.square(alone), reduce(key, 2, key, group=2) + shared
    with Workers(tmp_path, ["flowd", "stock"]) as workers, concurrent.futures.ThreadPoolExecutor() as pool:
        session = workers.worker[0].session(operation_timeout_in_ms=30000)

        @contextlib.contextmanager
        def while_waiting(fetch, expected):
            step = pool.submit(session.run, fetch, {key: 2, waits: True})
            wait_until(lambda: "elements in queue" in workers.worker[0].ctl("--json", "step", "list").stdout)
            yield
            session.run(release)
            assert step.result() == expected

        with while_waiting(as_bystander, 4):
            assert session.run(as_bystander, {key: 7, waits: False}) == 49
        with while_waiting(as_member, 8), pytest.raises(tf.errors.FailedPreconditionError, match="cannot overlap"):
            session.run(as_member, {key: 7, waits: False})


def test_an_absent_leader_is_named(tmp_path):
    with tf.device(task_name(1)):
        total = reduce(1, 2, 1)
    unreachable = pytest.raises(tf.errors.UnavailableError, match=f"Cannot reach {task_name(0)}")
    with Workers(tmp_path, [None, "flowd"], "--peer-timeout=1") as workers, unreachable:
        workers.run(1, total)


def test_bad_groups_and_broadcasts(tmp_path):
    with Workers(tmp_path, ["flowd"] * 2) as workers:
        for fragment, build in {
            "gives group 1 the size": lambda rank: reduce(1, rank + 2, 1),
            "group_size must be": lambda _: reduce(1, 0, 1),
            "No member sends": lambda _: ops.CollectiveBcastRecvV2(T=tf.int32, **keys(2, 1), shape=[1]),
            "Both": lambda _: ops.CollectiveBcastSendV2(input=1, **keys(2, 1)),
            "cannot be split": lambda _: ops.CollectiveAllToAllV2(input=[1, 2, 3], **keys(2, 1), ordering_token=[]),
        }.items():
            assert_all_fail(workers.errors(build), tf.errors.InvalidArgumentError, fragment)
        workers.assert_works()


@pytest.mark.parametrize("victim", [0, 2])
def test_a_dead_member_is_named_and_can_rejoin(tmp_path, victim):
    others = [task for task in range(3) if task != victim]
    with Workers(tmp_path, ["flowd"] * 3) as workers:
        workers.assert_works()
        with workers.started(lambda _: reduce(1, 3, 1), others) as runs:
            wait_until(lambda: [row["joined"] for row in workers.pending(1)] == [2])
            workers.worker[victim].kill()
            assert_all_fail([run.exception() for run in runs], tf.errors.UnavailableError, task_name(victim))
        workers.worker[victim] = workers.start("flowd", "worker", victim)
        workers.assert_works()


def test_a_member_that_restarts_between_steps(tmp_path):
    with Workers(tmp_path, ["flowd"] * 2) as workers:
        workers.assert_works()
        workers.worker[1].kill()
        workers.worker[1] = workers.start("flowd", "worker", 1)
        with workers.started(lambda _: reduce(1, 2, 1), [1]) as (run,):
            wait_until(workers.pending)
            assert workers.results(lambda _: reduce(2, 2, 1), [0]) == run.result() == [3]


def test_a_frozen_member_is_given_up_on(tmp_path):
    with Workers(tmp_path, ["flowd"] * 2, "--peer-timeout=1") as workers:
        workers.assert_works()
        with frozen(workers.worker[1]):
            assert_all_fail(workers.errors(lambda _: reduce(1, 2, 1), [0]), tf.errors.UnavailableError, task_name(1))
        workers.assert_works()


def test_flowctl_shows_who_is_missing(tmp_path):
    with Workers(tmp_path, ["flowd"] * 3) as workers:
        for absentee in task_name(2), f"{task_name(2)}/device:CPU:0":
            with workers.started(lambda _: reduce([1, 1], 3, 7), [0, 1]) as runs:
                wait_until(lambda: [row["joined"] for row in workers.pending(2)] == [2])
                time.sleep(0.1)
                shown = workers.worker[2].json("collective", "show", "1", "7")
                blocked = workers.worker[0].ctl("step", "list").stdout
                workers.results(lambda _: reduce([1, 1], 3, 7), [2])
                assert [list(run.result()[0]) for run in runs] == [[3, 3]] * 2
            assert shown["collective"]["work"] == "all-reduce of int32[2] by Add"
            assert shown["collective"]["cause"].endswith(absentee) and "collective 1:7" in blocked
            assert [member["state"] for member in shown["members"]] == ["joined", "joined", "missing"]
            assert shown["members"][2]["member"] == absentee and shown["members"][2]["seconds"] >= 0.1
        assert "Nothing waits" in workers.worker[0].ctl("collective", "show", "1", "7", check=False).stderr


def test_the_data_parallel_example(tmp_path, monkeypatch, capsys, request):
    monkeypatch.syspath_prepend(request.path.parents[2])
    from examples import data_parallel, fashion_mnist

    if not fashion_mnist.DATASET.exists():
        pytest.skip("needs dataset-fashion-mnist")
    with Workers(tmp_path, ["flowd"] * 2) as workers:
        monkeypatch.setattr(sys, "argv", ["data_parallel", *(task.target for task in workers.worker)])
        data_parallel.main()
    assert "all 2 workers have the same weights" in capsys.readouterr().out
