"""A job for each GPU feature, at a size that reaches the real libraries.

Each framework's module has a function for each feature that it can try. The function takes the
GPU's compute capability, or 0 for the CPU, and returns arrays. The two runs are compared.
"""

import importlib
import math
from typing import Any, Callable, List, Optional

Job = Callable[[int], List[Any]]
_TOLERANCE = 0.03  # of an array's largest value, which allows for TF32 and bfloat16


class Beyond(Exception):
    """This card, or this release of the framework, cannot do the job."""


def find_job(framework: str, feature: str) -> Optional[Job]:
    module = importlib.import_module("." + framework, __package__)
    return getattr(module, feature.replace("-", "_"), None)


def run_job(job: Job, capability: int) -> Optional[str]:
    """Run a job on a device, and compare with the CPU. Return the reason if it cannot be tried."""
    try:
        results, references = job(capability), job(0)
    except Beyond as reason:
        return str(reason)
    if len(results) != len(references):
        raise AssertionError(f"it gave {len(results)} results, and the CPU {len(references)}")
    for result, reference in zip(results, references):
        values, expected = _sample(result), _sample(reference)
        limit = _TOLERANCE * max(map(abs, expected))
        is_close = all(math.fabs(a - b) <= limit for a, b in zip(values, expected))
        if result.shape != reference.shape or not is_close:
            raise AssertionError(
                f"wrong values: got {values[:4]}..., the CPU gave {expected[:4]}..."
            )
    return None


def _sample(array: Any) -> List[float]:
    flat = array.reshape(-1)
    return list(map(float, flat[:: len(flat) // 2000 * 2 + 1].tolist()))
