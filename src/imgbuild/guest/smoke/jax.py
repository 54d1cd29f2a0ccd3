"""JAX, on its default device."""

from typing import Any

import jax

from . import reference as r

# The GPU's values are compared with the CPU's, whichever platforms the image names.
if jax.config.jax_platforms and "cpu" not in jax.config.jax_platforms:
    jax.config.update("jax_platforms", jax.config.jax_platforms + ",cpu")

_FILTER = jax.numpy.array(r.FILTER).reshape(r.FILTER_SHAPE)


def _result(array: Any) -> r.Result:
    (device,) = array.devices()
    return array.ravel().tolist(), "cpu" if device.platform == "cpu" else "gpu"


def _convolve(weights: Any) -> Any:
    image = jax.numpy.array(r.IMAGE).reshape(r.IMAGE_SHAPE)
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(image, weights, (1, 1), "VALID", dimension_numbers=layout)


def conv2d() -> r.Result:
    return _result(_convolve(_FILTER))


def embedding() -> r.Result:
    return _result(jax.numpy.array(r.TABLE).reshape(r.TABLE_SHAPE)[jax.numpy.array(r.IDS)])


def train_step() -> r.Result:
    gradient = jax.grad(lambda weights: (_convolve(weights) ** 2).sum() / 2)
    return _result(jax.jit(lambda weights: weights - r.RATE * gradient(weights))(_FILTER))
