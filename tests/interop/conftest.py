import os
import zlib

os.environ["NO_GCE_CHECK"] = "true"  # Or TensorFlow probes a cloud metadata address.
os.environ["DBUS_SYSTEM_BUS_ADDRESS"] = "unix:path=/nonexistent"  # Never this machine's own bus.
os.environ["TF_USE_LEGACY_KERAS"] = "1"
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"  # The same reference on every processor.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from harness import Comparison, Flowd

tf.disable_eager_execution()


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    with Flowd(tmp_path_factory.mktemp("shared"), *os.environ.get("FLOWD_TEST_FLAGS", "").split()) as server:
        yield server


@pytest.fixture
def compare(shared_server):
    return Comparison(shared_server)


@pytest.fixture
def server(tmp_path):
    """A flowd of the test's own."""
    with Flowd(tmp_path) as own:
        yield own


@pytest.fixture(autouse=True)
def graph():
    with tf.Graph().as_default() as fresh:
        yield fresh


@pytest.fixture
def rng(request):
    """Seeded by the test's name."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))
