"""The networks, written once over the layers that each framework provides, with their weights and data."""

import dataclasses
import zlib
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np

Tensor = Any
Shapes = dict[str, tuple[int, ...]]
Weights = Mapping[str, Tensor]

CLASSES = 10
LEARNING_RATE = 1e-4
NORM_EPSILON = 1e-3


class Layers(Protocol):
    """Images have their channels last, and a filter is [height, width, in, out]."""

    def dense(self, x: Tensor, kernel: Tensor, bias: Tensor) -> Tensor: ...
    def relu(self, x: Tensor) -> Tensor: ...
    def convolve(self, x: Tensor, kernel: Tensor) -> Tensor: ...
    def batch_norm(self, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor: ...
    def max_pool(self, x: Tensor) -> Tensor: ...
    def mean(self, x: Tensor, axes: tuple[int, ...]) -> Tensor: ...
    def embed(self, table: Tensor, ids: Tensor) -> Tensor: ...
    def layer_norm(self, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor: ...
    def attend(self, query: Tensor, key: Tensor, value: Tensor, heads: int) -> Tensor: ...
    def cross_entropy(self, logits: Tensor, labels: Tensor) -> Tensor: ...


@dataclasses.dataclass(frozen=True)
class Model:
    title: str
    batch: int
    example: tuple[int, ...]
    shapes: Shapes
    features: Callable[[Layers, Weights, Tensor], Tensor]
    vocabulary: int = 0  # If the examples are token ids.

    def loss(self, layers: Layers, weights: Weights, x: Tensor, labels: Tensor) -> Tensor:
        return layers.cross_entropy(dense(layers, weights, "logits", self.features(layers, weights, x)), labels)

    def weights(self) -> dict[str, Tensor]:
        def initial(name: str, shape: tuple[int, ...]) -> Tensor:
            if len(shape) == 1:
                return np.full(shape, name.endswith("scale"), np.float32)
            values = np.random.default_rng(zlib.crc32(name.encode())).standard_normal(shape, np.float32)
            return values / np.float32(np.sqrt(np.prod(shape[:-1])))

        return {name: initial(name, shape) for name, shape in self.shapes.items()}

    def data(self, batch: int, seed: int = 0) -> tuple[Tensor, Tensor]:
        rng, shape = np.random.default_rng(seed), (batch, *self.example)
        x = rng.integers(0, self.vocabulary, shape) if self.vocabulary else rng.standard_normal(shape, np.float32)
        return x, rng.integers(0, CLASSES, batch)


def dense_shapes(name: str, inputs: int, outputs: int) -> Shapes:
    return {f"{name}_kernel": (inputs, outputs), f"{name}_bias": (outputs,)}


def norm_shapes(name: str, width: int) -> Shapes:
    return {f"{name}_scale": (width,), f"{name}_bias": (width,)}


def dense(layers: Layers, weights: Weights, name: str, x: Tensor) -> Tensor:
    return layers.dense(x, weights[f"{name}_kernel"], weights[f"{name}_bias"])


def mlp(batch: int, *widths: int) -> Model:
    shapes = dense_shapes("logits", widths[-1], CLASSES)
    for i in range(1, len(widths)):
        shapes |= dense_shapes(f"dense{i}", widths[i - 1], widths[i])

    def features(layers: Layers, weights: Weights, x: Tensor) -> Tensor:
        for i in range(1, len(widths)):
            x = layers.relu(dense(layers, weights, f"dense{i}", x))
        return x

    return Model(f"MLP {'-'.join(map(str, widths))}-{CLASSES}, batch {batch}", batch, widths[:1], shapes, features)


def cnn(batch: int, side: int, *channels: int) -> Model:
    shapes = dense_shapes("logits", channels[-1], CLASSES)
    for i, width in enumerate(channels):
        shapes |= {f"filter{i}": (3, 3, channels[i - 1] if i else 3, width), **norm_shapes(f"norm{i}", width)}

    def features(layers: Layers, weights: Weights, x: Tensor) -> Tensor:
        for i in range(len(channels)):
            x = layers.convolve(x, weights[f"filter{i}"])
            x = layers.max_pool(layers.relu(layers.batch_norm(x, weights[f"norm{i}_scale"], weights[f"norm{i}_bias"])))
        return layers.mean(x, (1, 2))

    title = f"CNN, {len(channels)} blocks of {channels[0]} to {channels[-1]} channels, {side}×{side}, batch {batch}"
    return Model(title, batch, (side, side, 3), shapes, features)


def transformer(batch: int, tokens: int, width: int, heads: int, blocks: int, vocabulary: int) -> Model:
    shapes = {"words": (vocabulary, width), "places": (tokens, width), **dense_shapes("logits", width, CLASSES)}
    for i in range(blocks):
        for name in "query", "key", "value", "merge":
            shapes |= dense_shapes(f"{name}{i}", width, width)
        shapes |= dense_shapes(f"widen{i}", width, 4 * width) | dense_shapes(f"narrow{i}", 4 * width, width)
        shapes |= norm_shapes(f"first{i}", width) | norm_shapes(f"second{i}", width)

    def features(layers: Layers, weights: Weights, ids: Tensor) -> Tensor:
        x = layers.embed(weights["words"], ids) + weights["places"]
        for i in range(blocks):
            y = layers.layer_norm(x, weights[f"first{i}_scale"], weights[f"first{i}_bias"])
            query, key, value = (dense(layers, weights, f"{name}{i}", y) for name in ("query", "key", "value"))
            x = x + dense(layers, weights, f"merge{i}", layers.attend(query, key, value, heads))
            y = layers.layer_norm(x, weights[f"second{i}_scale"], weights[f"second{i}_bias"])
            x = x + dense(layers, weights, f"narrow{i}", layers.relu(dense(layers, weights, f"widen{i}", y)))
        return layers.mean(x, (1,))

    title = f"Transformer, {blocks} blocks of width {width}, {heads} heads, {tokens} tokens, batch {batch}"
    return Model(title, batch, (tokens,), shapes, features, vocabulary)


MODELS = {
    "small-mlp": mlp(128, 784, 512, 512),
    "large-mlp": mlp(4096, 4096, 4096, 4096, 4096),
    "cnn": cnn(256, 64, 64, 128, 256, 512),
    "transformer": transformer(64, 128, 512, 8, 4, 8192),
}
# For trying the benchmark itself without a card.
TINY_MODELS = {
    "tiny-mlp": mlp(6, 12, 16, 8),
    "tiny-cnn": cnn(4, 8, 4, 6),
    "tiny-transformer": transformer(4, 5, 8, 2, 1, 20),
}
