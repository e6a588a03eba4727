"""grpc.health.v1."""

import os
import signal

import pytest
import wire
from clusters import Cluster
from harness import frozen, wait_until

SERVING, NOT_SERVING, SERVICE_UNKNOWN = ({1: [number]} for number in (1, 2, 3))


def health(address):
    return wire.Service(address, "grpc.health.v1.Health")


def watch(service, name):
    return service.channel.unary_stream(f"/{service.name}/Watch", None, wire.parse)(wire.field(1, name), timeout=30)


def test_check_knows_the_services(server):
    with health(server.address) as service:
        for name in "", "tensorflow.MasterService", "tensorflow.WorkerService", "flowd.Control":
            assert service("Check", wire.field(1, name)) == SERVING
        for name in "tensorflow", "tensorflow.MasterService/RunStep", "/", "other":
            assert service.error("Check", wire.field(1, name))[0] == "NOT_FOUND"
        assert service.error("Check", b"\xff")[0] == "INVALID_ARGUMENT"


@pytest.mark.skipif(os.geteuid() != 0, reason="calling as another user needs root")
def test_a_refused_caller_may_check_and_do_nothing_else(server):
    def as_nobody(method):
        path = f"/grpc.health.v1.Health/{method}"
        return server.codes_for_user(65534, [path])[path]

    assert as_nobody("Check") == "OK" and "Refused" not in server.log.read_text()
    assert as_nobody("Watch") == "PERMISSION_DENIED" and "Refused" in server.log.read_text()


def test_watch_ends_with_not_serving(server):
    with health(server.address) as service:
        whole, master, unknown, dropped = (watch(service, name) for name in ("", "tensorflow.MasterService", "x", ""))
        assert [next(whole), next(master), next(unknown), next(dropped)] == [SERVING, SERVING, SERVICE_UNKNOWN, SERVING]
        dropped.cancel()
        assert service("Check") == SERVING
        server.process.send_signal(signal.SIGTERM)
        assert list(whole) == list(master) == [NOT_SERVING]
        assert list(unknown) == [SERVICE_UNKNOWN]


def test_check_says_not_serving_while_the_task_stops(tmp_path):
    """A frozen peer keeps the task in that state for as long as it waits for its peers."""
    with Cluster(tmp_path, ps=["flowd"], worker=["flowd"]) as cluster:
        (ps,), (worker,) = cluster.ps, cluster.worker
        with health(worker.address) as service, wire.master(worker.address) as master:
            assert service("Check") == SERVING
            master("CreateSession", wire.field(1, b""))
            with frozen(ps):
                worker.process.send_signal(signal.SIGTERM)
                wait_until(lambda: service("Check") == NOT_SERVING)
