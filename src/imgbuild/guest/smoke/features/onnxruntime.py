"""ONNX Runtime's jobs."""

from typing import Any, List

import numpy as np

from ..onnxruntime import run_node


def _random(*shape: int) -> Any:
    return np.random.RandomState(len(shape)).standard_normal(shape).astype("float32")


def _run(capability: int, operation: bytes, *inputs: Any, **attributes: int) -> List[Any]:
    named = {f"x{number}": values for number, values in enumerate(inputs)}
    output, device = run_node(operation, named, bool(capability), attributes)
    if capability and device != "gpu":
        raise AssertionError("it ran on the CPU")
    return [output]


def matmul(capability: int) -> List[Any]:
    return _run(capability, b"MatMul", *_random(2, 512, 512))


def convolution(capability: int) -> List[Any]:
    return _run(capability, b"Conv", _random(8, 64, 64, 64), _random(64, 64, 3, 3))


def rnn(capability: int) -> List[Any]:
    weights = _random(2, 1, 128, 32) / 6
    return _run(capability, b"LSTM", _random(5, 3, 32), *weights, hidden_size=32)
