"""The other tests use only the processor's best instruction set. Products take another path in each lower one."""

import models
import pytest
import test_ops_dnn_convolution as convolution
import test_ops_dnn_matmul as matmul
from harness import Comparison, Flowd, assert_same

SETS = ["baseline", "avx2", "avx512"]


@pytest.fixture(scope="module", params=SETS[:-1])
def held_back(request, shared_server, tmp_path_factory):
    if SETS.index(request.param) >= SETS.index(shared_server.json("status")["instruction_set"]):
        pytest.skip("not below the processor's best")
    with Flowd(tmp_path_factory.mktemp(request.param), f"--isa={request.param}") as server:
        assert server.json("status")["instruction_set"] == request.param
        yield server


@pytest.mark.parametrize("model", [models.mlp, models.cnn, models.recommender])
def test_training(held_back, model):
    loss = model()
    assert_same(models.train(held_back.target, loss), models.train("", loss), 2e-4)


@pytest.mark.parametrize(
    "check",
    [
        matmul.test_matmul_with_rows_a_power_of_two_apart,
        matmul.test_matmul_at_the_edges_of_tiles_and_blocks,
        convolution.test_winograd_tiles,
    ],
)
def test_products(held_back, rng, check):
    check(Comparison(held_back), rng)
