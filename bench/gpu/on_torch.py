"""PyTorch at its best short of torch.compile: channels last, tuned convolutions, fused attention and fused Adam."""

import torch
from torch.nn import functional

from bench.gpu.models import LEARNING_RATE, NORM_EPSILON, Model, Tensor
from bench.gpu.timing import CHECKED_STEPS, Measurement, measure_in_process


class Layers:
    def dense(self, x: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
        return functional.linear(x, kernel, bias)

    def relu(self, x: Tensor) -> Tensor:
        return functional.relu(x)

    def convolve(self, x: Tensor, kernel: Tensor) -> Tensor:
        return functional.conv2d(x, kernel, padding=1)

    def batch_norm(self, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
        return functional.batch_norm(x, None, None, scale, bias, training=True, eps=NORM_EPSILON)

    def max_pool(self, x: Tensor) -> Tensor:
        return functional.max_pool2d(x, 2)

    def mean(self, x: Tensor, axes: tuple[int, ...]) -> Tensor:
        return x.mean([axis + (x.ndim == 4) for axis in axes])

    def embed(self, table: Tensor, ids: Tensor) -> Tensor:
        return functional.embedding(ids, table)

    def layer_norm(self, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
        return functional.layer_norm(x, scale.shape, scale, bias, NORM_EPSILON)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, heads: int) -> Tensor:
        split = [x.unflatten(2, (heads, -1)).transpose(1, 2) for x in (query, key, value)]
        return functional.scaled_dot_product_attention(*split).transpose(1, 2).flatten(2)

    def cross_entropy(self, logits: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(logits, labels)


def own_layout(name: str, array: Tensor, device: str) -> Tensor:
    """PyTorch names the channels second, wherever they lie in memory, and a kernel's outputs first."""
    tensor = torch.from_numpy(array).to(device)
    if tensor.ndim == 4:
        order = (0, 3, 1, 2) if name == "x" else (3, 2, 0, 1)
        return tensor.permute(order).contiguous(memory_format=torch.channels_last)
    return tensor.T.contiguous() if name.endswith("kernel") else tensor


def measure(model: Model, seconds: float, on_card: bool, as_graph: bool) -> Measurement:
    torch.set_float32_matmul_precision("high" if on_card else "highest")
    torch.backends.cudnn.benchmark = True
    device = "cuda" if on_card else "cpu"
    x, labels = (own_layout("x", array, device) for array in model.data(model.batch))
    weights = {name: own_layout(name, array, device).requires_grad_() for name, array in model.weights().items()}
    optimizer = torch.optim.Adam(weights.values(), LEARNING_RATE, fused=True, capturable=as_graph)

    def train() -> Tensor:
        optimizer.zero_grad()
        loss = model.loss(Layers(), weights, x, labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    if not as_graph:
        return measure_in_process(lambda: float(train().item()), seconds)

    # Before a capture, PyTorch wants a few steps on a stream other than the default.
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        losses = [train().item() for _ in range(CHECKED_STEPS)]
    torch.cuda.synchronize()
    optimizer.zero_grad()
    with torch.cuda.graph(graph):
        loss = train()

    def replay() -> float:
        graph.replay()
        return float(loss.item())

    return Measurement(losses, measure_in_process(replay, seconds).seconds)
