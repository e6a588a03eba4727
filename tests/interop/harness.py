"""Starts flowd processes and compares their results with TensorFlow's own."""

import contextlib
import itertools
import json
import os
import pathlib
import re
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

BUILD = pathlib.Path(os.environ.get("FLOWD_BUILD_DIR", pathlib.Path(__file__).parents[2] / "build")).resolve()

TOLERANCE = {
    "float16": 4e-3,
    "bfloat16": 3e-2,
    "float32": 2e-5,
    "complex64": 2e-5,
    "float64": 1e-11,
    "complex128": 1e-11,
}


# Below the range from which the kernel picks, so nothing takes a port between its choice and its use.
# The thousands in between are left for TLS ports.
PORTS = [port for port in range(10_000, 32_000) if port // 1000 % 2 == 0]
NEXT_PORTS = itertools.islice(itertools.cycle(PORTS), os.getpid() * 997 % len(PORTS), None)


def can_bind(port):
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
        return True


def free_port():
    return next(port for port in NEXT_PORTS if can_bind(port) and can_bind(port + 1000))


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition did not come true"
        time.sleep(0.01)
    return result


def read_threads(pid, name):
    """The file of that name in /proc for each of a process's threads, without those that end meanwhile."""
    texts = []
    for thread in pathlib.Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            texts.append((thread / name).read_text())
    return texts


@contextlib.contextmanager
def frozen(server):
    server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


CALL_EACH = """
import os, sys, wire
import grpc._channel  # Now, since the other user may be unable to read it.
os.setuid(int(sys.argv[1]))
for path in sys.argv[3:]:
    with wire.Service(sys.argv[2], path.split("/")[1]) as service:
        print(path, service.error(path.split("/")[2])[0])
"""


class Flowd:
    """One flowd process. Leaving the `with` block checks that it stops cleanly."""

    def __init__(self, directory, *flags, cluster=None, job="local", task=0, port=None, wrapper=()):
        self.port = port or free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.log = pathlib.Path(directory) / f"flowd-{self.port}.log"
        command = [
            *wrapper,
            BUILD / "flowd",
            f"--cluster_spec={cluster or f'{job}|{self.address}'}",
            f"--job_name={job}",
            f"--task_id={task}",
            f"--data-dir={directory}",
            f"--state-dir={directory}/state-{self.port}",
            *flags,
        ]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, stderr=log)
        self.killed, self.sessions = False, []
        self.address = wait_until(self._listening)[1]
        self.target = f"grpc://{self.address}"

    def _listening(self):
        assert self.process.poll() is None, self.log.read_text()
        return re.search(r"Serving \S+ on (\S+)\s", self.log.read_text())

    def kill(self):
        self.killed = True
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        # Closing a session later would wait for ever for its server to come back.
        for session in self.sessions:
            with contextlib.suppress(tf.errors.OpError):
                session.close()
        self.process.send_signal(signal.SIGTERM)
        try:
            assert self.killed or self.process.wait(30) == 0, self.log.read_text()
        finally:
            self.process.kill()

    def session(self, graph=None, **config):
        self.sessions.append(tf.Session(self.target, graph, tf.ConfigProto(**config)))
        return self.sessions[-1]

    def ctl(self, *arguments, check=True):
        done = subprocess.run([BUILD / "flowctl", "--host", self.address, *arguments], capture_output=True, text=True)
        assert not check or done.returncode == 0, done.stderr
        return done

    def json(self, *arguments):
        return json.loads(self.ctl("--json", *arguments).stdout)

    def codes_for_user(self, uid, paths):
        """The status code that each gRPC method gives that user. It needs root."""
        command = [sys.executable, "-c", CALL_EACH, str(uid), self.address, *paths]
        lines = subprocess.check_output(command, cwd=os.path.dirname(__file__), text=True).splitlines()
        return dict(line.split() for line in lines)


def random_array(rng, shape, dtype):
    """Small values of any TensorFlow type: normal for floats, within [-9, 9] for integers."""
    dtype = tf.as_dtype(dtype)
    if dtype == tf.string:
        return np.array([rng.bytes(rng.integers(5)) for _ in range(int(np.prod(shape)))], object).reshape(shape)
    if dtype.is_bool:
        values = rng.random(shape) < 0.5
    elif dtype.is_integer:
        values = rng.integers(0 if dtype.is_unsigned else -9, 10, shape)
    else:
        values = rng.standard_normal(shape) + (1j * rng.standard_normal(shape) if dtype.is_complex else 0)
    return np.asarray(values).astype(dtype.as_numpy_dtype)


def assert_same(actual, expected, tolerance=None, what=""):
    """Equal types and shapes; equal values, to the type's rounding for floats."""
    for got, wanted in zip(tf.nest.flatten(actual), tf.nest.flatten(expected), strict=True):
        got, wanted = np.asarray(got), np.asarray(wanted)
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), what
        if wanted.dtype.name in TOLERANCE:
            bound = TOLERANCE[wanted.dtype.name] if tolerance is None else tolerance
            wide = np.complex128 if wanted.dtype.kind == "c" else np.float64
            np.testing.assert_allclose(got.astype(wide), wanted.astype(wide), rtol=bound, atol=bound, err_msg=what)
        else:
            np.testing.assert_array_equal(got, wanted, err_msg=what)


class Comparison:
    """Runs one graph in-process and on flowd.

    `build` gets a placeholder of unknown shape for each input, so neither side can fold the op away or reject it early.
    It returns what to fetch. Variables are initialised first.
    """

    def __init__(self, server):
        self.server = server

    def _runners(self, build, inputs):
        with tf.Graph().as_default() as graph:
            arrays = [np.asarray(value) for value in inputs]
            placeholders = [tf.placeholder(tf.as_dtype(array.dtype)) for array in arrays]
            fetches = build(*placeholders)
            initializers = [variable.initializer for variable in tf.global_variables()]
        feeds = dict(zip(placeholders, arrays, strict=True))
        config = tf.ConfigProto(isolate_session_state=True)
        config.graph_options.rewrite_options.disable_meta_optimizer = True

        def run(target, steps):
            with tf.Session(target, graph, config) as session:
                if initializers:
                    session.run(initializers, feeds)
                return [session.run(fetches, feeds) for _ in range(steps)]

        return run

    def __call__(self, build, *inputs, tolerance=None, steps=1):
        run = self._runners(build, inputs)
        expected, actual = run("", steps), run(self.server.target, steps)
        described = ", ".join(f"{np.asarray(value).dtype}{list(np.shape(value))}" for value in inputs)
        assert_same(actual, expected, tolerance, described)
        return actual[-1]

    def fails(self, build, *inputs):
        """Both sides must fail with the same code. Returns flowd's error."""
        run = self._runners(build, inputs)
        with pytest.raises(tf.errors.OpError) as expected:
            run("", 1)
        with pytest.raises(type(expected.value)) as actual:
            run(self.server.target, 1)
        return actual.value

    def on_flowd(self, build, *inputs):
        """For input that TensorFlow itself mishandles."""
        return self._runners(build, inputs)(self.server.target, 1)[0]
