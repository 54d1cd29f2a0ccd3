"""ONNX Runtime. Its one-node models are encoded here, so that images need no `onnx` package."""

from typing import Any, Dict, Union

import numpy as np
import onnxruntime

from .. import launcher
from . import reference as r

_CUDA, _CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
_TYPES = {"float32": 1, "int64": 7}


def _field(number: int, value: Union[int, bytes]) -> bytes:
    """Encode one protobuf field. No number or length here takes more than two bytes."""
    size = value if isinstance(value, int) else len(value)
    varint = bytes([size] if size < 128 else [size & 127 | 128, size >> 7])
    return (
        bytes([number << 3]) + varint
        if isinstance(value, int)
        else bytes([number << 3 | 2]) + varint + value
    )


def _value(name: str, kind: str) -> bytes:
    return _field(1, name.encode()) + _field(2, _field(1, _field(1, _TYPES[kind])))


def _run(operation: bytes, inputs: Dict[str, Any]) -> Any:
    return run_node(operation, inputs, launcher.settle(launcher.facts()).device == "gpu", {})


def run_node(
    operation: bytes, inputs: Dict[str, Any], on_gpu: bool, attributes: Dict[str, int]
) -> Any:
    """Run a model of one node. Return its output, and the device that computed it."""
    node = (
        b"".join(_field(1, name.encode()) for name in inputs)
        + _field(2, b"y")
        + _field(4, operation)
    )
    for name, number in attributes.items():  # the last bytes give its type, a whole number
        node += _field(5, _field(1, name.encode()) + _field(3, number) + b"\xa0\x01\x02")
    graph = _field(1, node) + _field(2, b"smoke") + _field(12, _value("y", "float32"))
    graph += b"".join(_field(11, _value(name, str(array.dtype))) for name, array in inputs.items())
    model = _field(1, 7) + _field(7, graph) + _field(8, _field(2, 13))  # IR 7, operator set 13

    options = onnxruntime.SessionOptions()
    if on_gpu:  # each node, session and run could otherwise fall back to the CPU
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    session = onnxruntime.InferenceSession(model, options, providers=[_CUDA if on_gpu else _CPU])
    session.disable_fallback()
    (output,) = session.run(None, inputs)
    return output, "gpu" if session.get_providers()[0] == _CUDA else "cpu"


def conv2d() -> r.Result:
    image = np.array(r.IMAGE, np.float32).reshape(r.IMAGE_SHAPE).transpose(0, 3, 1, 2)
    weights = np.array(r.FILTER, np.float32).reshape(r.FILTER_SHAPE).transpose(3, 2, 0, 1)
    output, device = _run(b"Conv", {"x": image.copy(), "w": weights.copy()})
    return output.transpose(0, 2, 3, 1).ravel().tolist(), device


def embedding() -> r.Result:
    table = np.array(r.TABLE, np.float32).reshape(r.TABLE_SHAPE)
    output, device = _run(b"Gather", {"table": table, "ids": np.array(r.IDS, np.int64)})
    return output.ravel().tolist(), device
