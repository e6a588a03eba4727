"""Prometheus metrics."""

import contextlib
import http.client
import os
import pathlib
import re
import subprocess
import sys

import pytest
import tensorflow.compat.v1 as tf
from harness import BUILD, Flowd

SAMPLE = re.compile(r'([a-z_]+)(\{(?:[a-z]+="(?:[^"\\\n]|\\[\\"n])*",?)+\})? ([0-9.]+)')
NOBODY = 65534


def addresses(server):
    return re.findall(r"Metrics are at http://(\S+)/metrics", server.log.read_text())


def request(server, method="GET", path="/metrics"):
    with contextlib.closing(http.client.HTTPConnection(addresses(server)[0], timeout=30)) as connection:
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.read().decode()


def scrape(server):
    """From series to value. Every line must be well formed, declared and unique."""
    code, text = request(server)
    assert code == 200 and text.endswith("\n")
    samples, family = {}, None
    for line in text[:-1].split("\n"):
        if line.startswith("#"):
            family = re.fullmatch(r"# (?:HELP|TYPE) (flowd_[a-z_]+) .+", line)[1]
            continue
        name, labels, value = SAMPLE.fullmatch(line).groups("")
        assert re.fullmatch(f"{family}(_bucket|_sum|_count)?", name) and name + labels not in samples
        samples[name + labels] = float(value)
    return samples


@pytest.fixture
def measured(tmp_path):
    with Flowd(tmp_path, "--metrics=0") as server:
        yield server


def test_steps_and_state_are_counted(measured):
    weights = tf.Variable(tf.zeros([1000]))
    unfed = tf.placeholder(tf.float32)
    session = measured.session()
    session.run(weights.initializer)
    before = scrape(measured)
    for _ in range(5):
        session.run(weights)
    with pytest.raises(tf.errors.InvalidArgumentError):
        session.run(unfed)
    after = scrape(measured)
    assert after["flowd_step_duration_seconds_count"] - before["flowd_step_duration_seconds_count"] == 6
    assert after["flowd_step_failures_total"] == after["flowd_sessions"] == 1
    assert after["flowd_sent_bytes_total"] - before["flowd_sent_bytes_total"] > 5 * 4000
    assert after['flowd_container_bytes{container="local"}'] == 4000
    buckets = [value for series, value in after.items() if series.startswith("flowd_step_duration_seconds_bucket")]
    assert buckets == sorted(buckets) and buckets[-1] == after["flowd_step_duration_seconds_count"]


def test_container_names_stay_text_and_their_number_is_bounded(measured):
    def fill(names):
        handles = [tf.raw_ops.VarHandleOp(dtype=tf.int32, shape=[], container=n, shared_name="v") for n in names]
        measured.session().run([tf.raw_ops.AssignVariableOp(resource=handle, value=1) for handle in handles])
        return {series: value for series, value in scrape(measured).items() if "container_bytes" in series}

    odd = fill(['a"} 1\nflowd_forged{x="', "b\\", "c\n", "c\\n", "d" * 1000])
    assert odd[r'flowd_container_bytes{container="a\"} 1\\nflowd_forged{x=\""}'] == 4
    assert odd['flowd_container_bytes{container=""}'] == 4 and sum(odd.values()) == 20

    many = fill([f"first{i}" for i in range(50)])
    assert len(many) == 33 and sum(many.values()) == 20 + 200
    tf.Session.reset(measured.target, [f"first{i}" for i in range(50)])
    assert fill([f"second{i}" for i in range(50)]).keys() == many.keys()


def test_a_port_alone_means_loopback_and_only_metrics_are_served(measured):
    assert {address.rsplit(":", 1)[0] for address in addresses(measured)} <= {"127.0.0.1", "[::1]"}
    assert request(measured, path="/")[0] == 404
    assert request(measured, "POST")[0] == 405
    assert request(measured, "HEAD") == (200, "")


@pytest.mark.skipif(os.geteuid() != 0, reason="calling as another user needs root")
def test_another_local_user_is_refused(measured):
    fetch = (
        "import http.client, os, sys, encodings.idna; c = http.client.HTTPConnection(sys.argv[1]);"
        f"os.setuid({NOBODY}); c.request('GET', '/metrics'); r = c.getresponse(); print(r.status, r.read())"
    )
    answer = subprocess.check_output([sys.executable, "-c", fetch, addresses(measured)[0]], text=True)
    assert answer.startswith("403") and f"uid {NOBODY}" in answer and "flowd_" not in answer


def test_bad_addresses_stop_the_start(tmp_path, measured):
    for address, cause in (addresses(measured)[0], "in use"), ("70000", "65535"), ("somewhere", "no port"):
        flags = "--cluster_spec=a|127.0.0.1:0", "--job_name=a", f"--state-dir={tmp_path}/other", f"--metrics={address}"
        done = subprocess.run([BUILD / "flowd", *flags], capture_output=True, text=True, timeout=30)
        assert done.returncode != 0 and "metrics" in done.stderr and cause in done.stderr


def test_the_library_is_loaded_only_when_it_is_needed(shared_server, measured):
    for server, expected in (shared_server, False), (measured, True):
        assert ("libmicrohttpd" in pathlib.Path(f"/proc/{server.process.pid}/maps").read_text()) == expected
