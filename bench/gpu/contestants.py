"""Who is timed. A framework is imported only by the process that measures it."""

import argparse

from bench.gpu import on_flowd
from bench.gpu.models import MODELS, TINY_MODELS
from bench.gpu.timing import Measurement

CONTESTANTS = {"torch": "PyTorch eager", "torch-graph": "PyTorch CUDA graph", "jax": "JAX jit", "flowd": "flowd"}


def measure(contestant: str, name: str, options: argparse.Namespace) -> Measurement:
    model, on_card = (MODELS | TINY_MODELS)[name], not options.peers_on_cpu
    if contestant == "flowd":
        return on_flowd.measure(model, options.seconds, (options.graphs / f"{name}.pb").read_bytes(), options.module)
    if contestant == "jax":
        from bench.gpu import on_jax

        return on_jax.measure(model, options.seconds, on_card)
    from bench.gpu import on_torch

    return on_torch.measure(model, options.seconds, on_card, as_graph=contestant == "torch-graph")
