"""JAX's jobs."""

from typing import Any, List

import jax
import jax.numpy as jnp
import numpy as np

from . import Beyond


def _random(capability: int, *shape: int) -> Any:
    """Return the same values each time, on the device that then computes with them."""
    values = np.random.RandomState(len(shape)).standard_normal(shape).astype("float32")
    return jax.device_put(values, jax.devices("gpu" if capability else "cpu")[0])


def _fetch(*arrays: Any) -> List[Any]:
    return [np.asarray(array.astype("float32")) for array in arrays]


def matmul(capability: int) -> List[Any]:
    """Multiply matrices, and take a power.

    The power needs libdevice, as much ordinary arithmetic does.
    """
    left, right = _random(capability, 2, 512, 512)
    return _fetch(*jax.jit(lambda a, b: (a @ b, jnp.abs(jnp.sin(a)) ** jnp.abs(a)))(left, right))


def convolution(capability: int) -> List[Any]:
    images = _random(capability, 8, 3, 128, 128)
    first, second = _random(capability, 64, 3, 7, 7) / 12, _random(capability, 64, 64, 3, 3) / 24

    def loss(weights: Any) -> Any:
        hidden = jnp.tanh(jax.lax.conv(images, weights, (2, 2), "SAME"))
        return jnp.mean(jax.lax.conv(hidden, second, (1, 1), "SAME") ** 2)

    return _fetch(*jax.jit(jax.value_and_grad(loss))(first))


def attention(capability: int) -> List[Any]:
    if not hasattr(jax.nn, "dot_product_attention") or 0 < capability < 80:
        raise Beyond("cuDNN's attention needs JAX 0.4.31 and compute capability 8.0")
    inputs = _random(capability, 3, 2, 512, 8, 64).astype("bfloat16" if capability else "float32")
    way = "cudnn" if capability else "xla"
    return _fetch(jax.nn.dot_product_attention(*inputs, is_causal=True, implementation=way))


def linalg(capability: int) -> List[Any]:
    return _fetch(jnp.linalg.svd(_random(capability, 64, 64))[1])


def fft(capability: int) -> List[Any]:
    return _fetch(jnp.abs(jnp.fft.rfft(_random(capability, 4, 1024))))


def sparse(capability: int) -> List[Any]:
    """Solve a tridiagonal system, which JAX does with cuSPARSE."""
    lower, middle, upper, right = _random(capability, 4, 128)
    diagonals = (lower.at[0].set(0), jnp.abs(middle) + 8, upper.at[-1].set(0))
    return _fetch(jax.lax.linalg.tridiagonal_solve(*diagonals, right[:, None]))
