"""CuPy's jobs, for an image with no framework. NumPy takes CuPy's place on the CPU."""

import importlib
from typing import Any, List, Tuple

import numpy as np


def _random(capability: int, *shape: int) -> Tuple[Any, Any]:
    """Return the array module for a device, and the same values each time on that device."""
    module = importlib.import_module("cupy") if capability else np
    return module, module.asarray(np.random.RandomState(0).standard_normal(shape).astype("float32"))


def matmul(capability: int) -> List[Any]:
    _, (left, right) = _random(capability, 2, 512, 512)
    return [left @ right]


def linalg(capability: int) -> List[Any]:
    module, matrix = _random(capability, 64, 64)
    return [module.linalg.svd(matrix)[1]]


def fft(capability: int) -> List[Any]:
    module, signals = _random(capability, 4, 1024)
    return [abs(module.fft.rfft(signals))]


def sparse(capability: int) -> List[Any]:
    module, (left, right) = _random(capability, 2, 128, 128)
    left = module.maximum(left, 0)
    if capability:
        left = importlib.import_module("cupyx.scipy.sparse").csr_matrix(left)
    return [left @ right]


def runtime_kernels(capability: int) -> List[Any]:
    """Run kernels that CuPy compiles with NVRTC."""
    module, values = _random(capability, 1024)
    return [module.sin(values) * values, values.sum(keepdims=True)]
