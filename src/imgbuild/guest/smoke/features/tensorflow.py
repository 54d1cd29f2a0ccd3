"""TensorFlow's jobs."""

from functools import wraps
from typing import Any, Callable, List

import numpy as np
import tensorflow as tf

from . import Beyond, Job


def _job(compute: Callable[[], List[Any]]) -> Job:
    """Make a job that computes on the right device, which TensorFlow may otherwise leave."""

    @wraps(compute)
    def job(capability: int) -> List[Any]:
        if not tf.executing_eagerly():
            raise Beyond("these jobs need TensorFlow 2")
        device = "GPU" if capability else "CPU"
        with tf.device(f"/{device}:0"):
            tensors = compute()
        if device not in tensors[0].backing_device:
            raise AssertionError(f"it ran on {tensors[0].backing_device}")
        return [tensor.numpy() for tensor in tensors]

    return job


def _random(*shape: int) -> Any:
    return np.random.RandomState(len(shape)).standard_normal(shape).astype("float32")


@_job
def matmul() -> List[Any]:
    return [tf.matmul(*_random(2, 512, 512))]


@_job
def convolution() -> List[Any]:
    first = tf.constant(_random(7, 7, 3, 64) / 12)
    with tf.GradientTape() as tape:
        tape.watch(first)
        hidden = tf.tanh(tf.nn.conv2d(_random(8, 128, 128, 3), first, 2, "SAME"))
        output = tf.nn.conv2d(hidden, _random(3, 3, 64, 64) / 24, 1, "SAME")
        loss = tf.reduce_mean(output**2)
    return [output, tape.gradient(loss, first)]


@_job
def rnn() -> List[Any]:
    layer, inputs = tf.keras.layers.LSTM(32), tf.constant(_random(3, 5, 32))
    layer(inputs)
    layer.set_weights([_random(*weights.shape) / 6 for weights in layer.get_weights()])
    return [tf.negative(layer(inputs))]


@_job
def linalg() -> List[Any]:
    return [tf.linalg.svd(_random(64, 64))[0]]


@_job
def fft() -> List[Any]:
    return [tf.abs(tf.signal.rfft(_random(4, 1024)))]


@_job
def sparse() -> List[Any]:
    """Solve a tridiagonal system, which TensorFlow does with cuSPARSE."""
    diagonals = _random(3, 128) + np.array([[0], [12], [0]], "float32")
    return [
        tf.negative(tf.linalg.tridiagonal_solve(tf.constant(diagonals), tf.constant(_random(128))))
    ]
