"""Starting, describing the cluster, and stopping."""

import concurrent.futures
import contextlib
import json
import os
import re
import signal
import subprocess

import pytest
import tensorflow.compat.v1 as tf
from harness import BUILD, Flowd, free_port, wait_until


def start(tmp_path, *flags, **environment):
    environment = {**os.environ, "XDG_STATE_HOME": str(tmp_path / "state"), "TF_CONFIG": "", **environment}
    return subprocess.Popen([BUILD / "flowd", *flags], stderr=subprocess.PIPE, text=True, env=environment, cwd=tmp_path)


def refusal(tmp_path, *flags, **environment):
    with start(tmp_path, *flags, **environment) as process:
        try:
            assert process.wait(20) > 0
        finally:
            process.kill()
        return process.stderr.read()


@contextlib.contextmanager
def serving(tmp_path, *flags, **environment):
    """Gives the daemon's status."""
    with start(tmp_path, *flags, **environment) as process:
        try:
            line = process.stderr.readline()
            assert (address := re.search(r"Serving \S+ on (\S+)", line)), line
            yield json.loads(subprocess.check_output([BUILD / "flowctl", "--json", "--host", address[1], "status"]))
        finally:
            process.terminate()
    assert process.returncode == 0


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--cluster_spec=localhost:2222", "--job_name=a"], ["'localhost:2222' is not a job"]),
        (["--cluster_spec=a|b|localhost:1", "--job_name=a"], ["'a|b|localhost:1' is not a job"]),
        (["--cluster_spec=a|localhost:1,a|localhost:2", "--job_name=a"], ["'a' is listed twice"]),
        (["--cluster_spec=a/b|localhost:1", "--job_name=a"], ["'a/b' is not a valid job name"]),
        (["--cluster_spec=ps|localhost:1", "--job_name=worker"], ["'worker' is not in the cluster", "'ps'"]),
        (["--cluster_spec=ps|localhost:1", "--job_name=ps", "--task_id=4"], ["index 4", "has 1 task"]),
        (["--cluster_spec=ps|localhost:1", "--job_name=ps", "--task_id=-1"], ["--task_id is '-1'"]),
        (["--cluster_spec=ps|localhost:1", "--job_name=ps", "--task_id=one"], ["--task_id is 'one'"]),
        (["--cluster_spec=ps|localhost", "--job_name=ps"], ["'localhost' has no port"]),
        (["--cluster_spec=ps|localhost:70000", "--job_name=ps"], ["port '70000'"]),
        (["--cluster_spec=ps|::1:2222", "--job_name=ps"], ["'::1:2222' needs brackets"]),
        (["--cluster_spec=ps|localhost:1"], ["--job_name"]),
        (["--job_name=ps"], ["No cluster"]),
        (["--cluster_spec=ps|localhost:0", "--job_name=ps", "--allow=10.0.0.0/33"], ["'10.0.0.0/33'"]),
        (["--cluster_spec=ps|localhost:0", "--job_name=ps", "--isa=mmx"], ["'mmx'"]),
        (["--cluster_spec=ps|localhost:0", "--job_name=ps", "--memory-limit=lots"], ["'lots'"]),
        (["--cluster_spec=ps|localhost:0", "--job_name=\x1b[2J\nx"], [r"'\x1b[2J\nx'"]),
        (["--cluster_spec=ps|localhost:0", "--job_name=ps", "stray"], ["'stray'"]),
        (["--cluster-file=absent.json"], ["absent.json"]),
        (["--nonsense"], ["--nonsense"]),
    ],
)
def test_bad_flags_name_the_cause(tmp_path, flags, expected):
    message = refusal(tmp_path, *flags)
    assert all(part in message for part in expected), message


def test_a_taken_port(tmp_path, server):
    message = refusal(tmp_path, f"--cluster_spec=other|{server.address}", "--job_name=other")
    assert server.address in message and "in use" in message


def test_the_state_directory_is_locked(tmp_path):
    def flags():
        return f"--cluster_spec=ps|localhost:{free_port()}", "--job_name=ps"

    with serving(tmp_path, *flags(), "--state-dir=own"), serving(tmp_path, *flags()), serving(tmp_path, *flags()):
        assert "own is in use" in refusal(tmp_path, *flags(), "--state-dir=own")
    assert len(list((tmp_path / "state/flowd").iterdir())) == 2


HERE = "localhost:0"


@pytest.mark.parametrize(
    ("config", "members"),
    [
        ({"cluster": {"ps": [HERE], "worker": ["a:1"]}, "task": {"type": "ps", "index": 0}}, "*ps/0 worker/0"),
        (
            {"cluster": {"worker": ["a.example.:1", HERE]}, "task": {"type": "worker", "index": "1"}},
            "worker/0 *worker/1",
        ),
        ({"cluster": {"w": {"10": HERE, "2": "[fd00::2]:1"}}, "task": {"type": "w", "index": 10}}, "w/2 *w/10"),
        ({"cluster": {"w": [None, HERE]}, "task": {"type": "w", "index": 1.0}}, "*w/1"),
        ({"cluster": {"ps": [], "My-job_2": [HERE]}, "task": {"type": "My-job_2", "trial": 3}, "x": 1}, "*My-job_2/0"),
        ({"cluster": {"chief": ["a:1"]}, "task": {"type": "evaluator", "index": 0}}, "chief/0 *evaluator/0"),
        ({"cluster": {"ps": [HERE]}, "task": {"type": "ps", "index": 3}}, "*ps/3"),
    ],
)
def test_tf_config_as_people_write_it(tmp_path, config, members):
    (tmp_path / "cluster.json").write_bytes(json.dumps(config, indent=1).replace("\n", "\r\n").encode("utf-8-sig"))
    for flags, variable in ([], json.dumps(config)), (["--cluster-file=cluster.json"], ""):
        with serving(tmp_path, *flags, TF_CONFIG=variable) as status:
            names = [("*" if m["task"] == status["task"] else "") + m["task"] for m in status["cluster"]]
        assert " ".join(names).replace("/job:", "").replace("/replica:0/task:", "/") == members


def test_flags_override_the_task_in_tf_config(tmp_path):
    config = json.dumps({"cluster": {"a": ["x:1"], "b": ["x:2", HERE]}, "task": {"type": "a", "index": 0}})
    with serving(tmp_path, "--job_name=b", "--task_id=1", TF_CONFIG=config) as status:
        assert status["task"] == "/job:b/replica:0/task:1"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"cluster":\n {"ps": [a:1]}}', "TF_CONFIG, line 2, column 10"),
        ('{"cluster": {"ps": ["a:1"], "ps": []}}', "duplicate object key"),
        ('{"cluster": []}', '"cluster" must be an object'),
        ('{"cluster": {"ps": "a:1"}}', '"cluster"."ps": It must be a list'),
        ('{"cluster": {"ps": {"x": "a:1"}}}', 'The key "x" is not a task index'),
        ('{"cluster": {"ps": ["a"]}}', "\"cluster\".\"ps\": Task 0 of job 'ps': The address 'a' has no port"),
        ('{"cluster": {"ps": ["a:1"]}, "task": {"type": "ps", "index": -1}}', '"task"."index"'),
        ('{"cluster": {"worker": ["a:1"]}, "task": {"type": "worker", "index": 3}}', "no task with index 3"),
    ],
)
def test_tf_config_errors(tmp_path, text, expected):
    assert expected in refusal(tmp_path, TF_CONFIG=text)


@pytest.mark.parametrize("busy", ["queue", "loop", "kernel"])
def test_sigterm_answers_running_steps(tmp_path, busy):
    size = tf.placeholder_with_default(12000, [])
    step = {
        "queue": lambda: tf.FIFOQueue(1, tf.int32).dequeue(),
        "loop": lambda: tf.while_loop(lambda i: i >= 0, lambda i: i * 1, [size]),
        "kernel": lambda: tf.matmul(tf.ones([size, size]), tf.ones([size, size]))[0, 0],
    }[busy]()
    with Flowd(tmp_path) as server, concurrent.futures.ThreadPoolExecutor() as pool:
        # Without a time-out, closing the session would wait for the server to come back.
        session = server.session(operation_timeout_in_ms=100)
        result = pool.submit(session.run, step, options=tf.RunOptions(timeout_in_ms=60000))
        wait_until(lambda: [s for s in server.json("session", "list")["sessions"] if s["running_steps"]])
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(2) == 0
        with pytest.raises(tf.errors.UnavailableError, match="task:0 is shutting down"):
            result.result()
