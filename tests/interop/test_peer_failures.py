"""Peers that are down, restarted, frozen or only busy."""

import concurrent.futures

import pytest
import tensorflow.compat.v1 as tf
import wire
from clusters import Cluster
from harness import Flowd, frozen, wait_until

PS_NAME = "/job:ps/replica:0/task:0"


def counter_on_ps():
    with tf.device("/job:ps"):
        counter = tf.Variable(0)
        return counter, counter.assign_add(1)


def test_waiting_for_a_peer_is_explained_and_ends_when_it_comes(tmp_path):
    counter, _ = counter_on_ps()
    with Cluster(tmp_path, ps=[None], worker=["flowd"]) as cluster, concurrent.futures.ThreadPoolExecutor() as pool:
        worker, address = cluster.worker[0], cluster.addresses["ps"][0]
        session = worker.session()
        first_step = pool.submit(session.run, counter.initializer)
        (peer,) = wait_until(lambda: worker.json("status")["waiting_for"], 10)
        assert (peer["task"], peer["address"]) == (PS_NAME, address) and "Connection refused" in peer["cause"]
        assert f"Waiting for {PS_NAME} at {address}: " in worker.log.read_text()
        cluster.start("flowd", "ps", 0)
        first_step.result()
        assert worker.json("status")["waiting_for"] == []
        session.close()


def test_a_killed_peer_is_unavailable_and_a_restarted_one_aborts(tmp_path):
    counter, increment = counter_on_ps()
    with Cluster(tmp_path, ps=["flowd"], worker=["flowd"]) as cluster, cluster.worker[0].session() as session:
        session.run(counter.initializer)
        session.run(increment)
        cluster.ps[0].kill()
        with pytest.raises(tf.errors.UnavailableError, match=f"{PS_NAME} at {cluster.ps[0].address}"):
            session.run(increment)
        cluster.start("flowd", "ps", 0)

        def error_once_reconnected():
            with pytest.raises((tf.errors.UnavailableError, tf.errors.AbortedError)) as error:
                session.run(increment)
            return isinstance(error.value, tf.errors.AbortedError) and error.value

        assert f"{PS_NAME} has restarted" in wait_until(error_once_reconnected).message


@pytest.mark.parametrize("master", ["flowd", "stock"])
def test_training_resumes_from_its_checkpoint(tmp_path, master):
    with Cluster(tmp_path, ps=["flowd"], worker=[master]) as cluster:
        with tf.device(cluster.device_setter()):
            step = tf.train.get_or_create_global_step()
            weight = tf.Variable(0.0)
            train = tf.train.GradientDescentOptimizer(1).minimize(-weight, step)
            tf.summary.scalar("weight", weight)
        options = {"checkpoint_dir": str(tmp_path / "model"), "save_checkpoint_steps": 5, "save_summaries_steps": 1}
        with tf.train.MonitoredTrainingSession(cluster.worker[0].target, **options) as session:
            for _ in range(7):
                session.run(train)
            cluster.ps[0].kill()
            cluster.start("flowd", "ps", 0)
            session.run(train)
            assert session.run([step, weight]) == [6, 6]


def test_a_frozen_peer_fails_steps_but_not_close_or_reset(tmp_path):
    counter, increment = counter_on_ps()
    with Cluster(tmp_path, "--peer-timeout=2", ps=["flowd"], worker=["flowd"]) as cluster:
        worker = cluster.worker[0]
        session, spare = worker.session(), worker.session(operation_timeout_in_ms=5000)
        session.run(counter.initializer)
        spare.run(increment)
        with frozen(cluster.ps[0]):
            with pytest.raises(tf.errors.UnavailableError, match=f"{PS_NAME}.*has not answered.*--peer-timeout"):
                session.run(increment)
            assert f"Waiting for {PS_NAME}" in worker.log.read_text()
            spare.close()
            assert len(worker.json("session", "list")["sessions"]) == 1
            with pytest.raises(tf.errors.AbortedError, match=f"Not every task was reset.*{PS_NAME}"):
                tf.Session.reset(worker.target, ["unused"], tf.ConfigProto(operation_timeout_in_ms=5000))
        with worker.session() as later:
            assert later.run(counter) >= 1


@pytest.mark.parametrize("kind", ["flowd", "stock-process"])
def test_a_busy_peer_is_waited_for(tmp_path, kind):
    with tf.device("/job:ps"):
        start = tf.placeholder_with_default(tf.eye(1200), [1200, 1200])
        # More endless loops than cores, so that nothing which needs a compute thread gets one.
        loops = [tf.while_loop(lambda m: m[0, 0] > 0, lambda m: m @ m, [start])[0, 0] for _ in range(8)]
    cluster = Cluster(tmp_path, "--peer-timeout=2", ps=[kind], worker=["flowd"])
    with concurrent.futures.ThreadPoolExecutor(len(loops)) as pool, cluster:
        session = cluster.worker[0].session()
        steps = [pool.submit(session.run, loop) for loop in loops]
        assert not concurrent.futures.wait(steps, 5).done
        session.close()
        assert all(isinstance(step.exception(), tf.errors.CancelledError) for step in steps)


def test_a_dead_master_leaves_nothing_waiting(tmp_path):
    with tf.device("/job:ps"):
        queue = tf.FIFOQueue(1, tf.int32, shared_name="q")
        put, take, size = queue.enqueue(1), queue.dequeue(), queue.size()
    with Cluster(tmp_path, ps=["flowd"], worker=["flowd"]) as cluster, concurrent.futures.ThreadPoolExecutor() as pool:
        session = cluster.worker[0].session(operation_timeout_in_ms=1000)
        step = pool.submit(session.run, take, options=tf.RunOptions(timeout_in_ms=3000))
        wait_until(lambda: cluster.ps[0].json("container", "list")["containers"])
        cluster.worker[0].kill()
        with cluster.start("flowd", "worker", 0).session() as successor:
            successor.run(put)
            assert successor.run(size) == 1
            assert cluster.ps[0].json("status")["worker_sessions"] == 1
        assert isinstance(step.exception(), tf.errors.OpError)


def test_a_call_that_meets_a_stopping_task_is_unavailable(tmp_path):
    """With any other code, a MonitoredSession would not recover."""
    with Flowd(tmp_path) as server, wire.master(server.address) as master:
        master("ListDevices")
        server.process.terminate()
        assert wait_until(lambda: {master.error("ListDevices")[0]} - {"OK"}) == {"UNAVAILABLE"}


def test_proxy_variables_are_ignored(tmp_path, monkeypatch):
    counter, _ = counter_on_ps()
    with monkeypatch.context() as patch:
        for name in "grpc_proxy", "https_proxy", "http_proxy":
            patch.setenv(name, "http://127.0.0.1:1")
        patch.setenv("no_proxy", "")
        cluster = Cluster(tmp_path, ps=["flowd"], worker=["flowd"])
    with cluster, cluster.worker[0].session(operation_timeout_in_ms=20000) as session:
        session.run(counter.initializer)
        assert session.run(counter) == 0
