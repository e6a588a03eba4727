"""JAX with the whole step in one jit, which updates its state in place."""

import jax
import jax.numpy as jnp

from bench.gpu.models import LEARNING_RATE, NORM_EPSILON, Model, Tensor
from bench.gpu.timing import Measurement, measure_in_process


def normalise(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    return (x - x.mean(axes, keepdims=True)) * jax.lax.rsqrt(x.var(axes, keepdims=True) + NORM_EPSILON)


class Layers:
    def dense(self, x: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
        return x @ kernel + bias

    def relu(self, x: Tensor) -> Tensor:
        return jax.nn.relu(x)

    def convolve(self, x: Tensor, kernel: Tensor) -> Tensor:
        return jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))

    def batch_norm(self, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
        return normalise(x, (0, 1, 2)) * scale + bias

    def max_pool(self, x: Tensor) -> Tensor:
        return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")

    def mean(self, x: Tensor, axes: tuple[int, ...]) -> Tensor:
        return x.mean(axes)

    def embed(self, table: Tensor, ids: Tensor) -> Tensor:
        return table[ids]

    def layer_norm(self, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
        return normalise(x, (-1,)) * scale + bias

    def attend(self, query: Tensor, key: Tensor, value: Tensor, heads: int) -> Tensor:
        split = [x.reshape(*x.shape[:2], heads, -1) for x in (query, key, value)]
        return jax.nn.dot_product_attention(*split).reshape(query.shape)

    def cross_entropy(self, logits: Tensor, labels: Tensor) -> Tensor:
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()


def measure(model: Model, seconds: float, on_card: bool) -> Measurement:
    # Naming the platform makes a missing card an error.
    jax.config.update("jax_platforms", "cuda" if on_card else "cpu")
    x, labels = map(jnp.asarray, model.data(model.batch))
    weights = jax.tree.map(jnp.asarray, model.weights())
    state = weights, jax.tree.map(jnp.zeros_like, weights), jax.tree.map(jnp.zeros_like, weights), jnp.ones(())

    def train(state: Tensor, x: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        weights, means, squares, count = state
        loss, gradients = jax.value_and_grad(lambda weights: model.loss(Layers(), weights, x, labels))(weights)
        means = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, means, gradients)
        squares = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, squares, gradients)
        rate = LEARNING_RATE * jnp.sqrt(1 - 0.999**count) / (1 - 0.9**count)
        weights = jax.tree.map(lambda w, m, v: w - rate * m / (jnp.sqrt(v) + 1e-8), weights, means, squares)
        return (weights, means, squares, count + 1), loss

    compiled = jax.jit(train, donate_argnums=0)

    def step() -> float:
        nonlocal state
        state, loss = compiled(state, x, labels)
        return float(loss)

    return measure_in_process(step, seconds)
