"""Compiles and launches one kernel with Numba: python -m imgbuild_guest.smoke.numba_kernel"""

import numpy as np
from numba import cuda


@cuda.jit
def double(values):  # type: ignore[no-untyped-def]
    values[cuda.grid(1)] *= 2


if __name__ == "__main__":
    on_gpu = cuda.to_device(np.arange(32.0))
    double[1, 32](on_gpu)
    assert on_gpu.copy_to_host().tolist() == list(range(0, 64, 2)), "wrong values"
