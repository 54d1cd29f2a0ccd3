"""The inputs of the smoke tests, and their answers in plain Python.

Tensors are flat lists. Images are NHWC and filters HWIO. Small whole numbers keep the results
exact even in TF32.
"""

from itertools import product
from typing import Dict, Iterator, List, Tuple

SIZE, KERNEL, CHANNELS, FILTERS = 6, 3, 2, 4
OUT = SIZE - KERNEL + 1
IMAGE_SHAPE = [1, SIZE, SIZE, CHANNELS]
FILTER_SHAPE = [KERNEL, KERNEL, CHANNELS, FILTERS]
TABLE_SHAPE = [7, 3]
IMAGE = [float(n * 5 % 7 - 3) for n in range(SIZE * SIZE * CHANNELS)]
FILTER = [float(n * 3 % 5 - 2) for n in range(KERNEL * KERNEL * CHANNELS * FILTERS)]
TABLE = [float(n * n % 23) for n in range(TABLE_SHAPE[0] * TABLE_SHAPE[1])]
IDS = [5, 0, 3, 5]
RATE = 1 / 64

# Values, and the device that computed them.
Result = Tuple[List[float], str]


def _terms() -> Iterator[Tuple[int, int, int]]:
    """Yield each product of the convolution, as positions in the output, image and filter."""
    axes = (OUT, OUT, FILTERS, KERNEL, KERNEL, CHANNELS)
    for y, x, f, dy, dx, c in product(*map(range, axes)):
        pixel = ((y + dy) * SIZE + x + dx) * CHANNELS + c
        yield (y * OUT + x) * FILTERS + f, pixel, ((dy * KERNEL + dx) * CHANNELS + c) * FILTERS + f


def expected() -> Dict[str, List[float]]:
    output = [0.0] * (OUT * OUT * FILTERS)
    for place, pixel, weight in _terms():
        output[place] += IMAGE[pixel] * FILTER[weight]
    # One step of gradient descent on half the sum of the output's squares.
    trained = list(FILTER)
    for place, pixel, weight in _terms():
        trained[weight] -= RATE * output[place] * IMAGE[pixel]
    width = TABLE_SHAPE[1]
    rows = [value for row in IDS for value in TABLE[row * width : (row + 1) * width]]
    return {"conv2d": output, "embedding": rows, "train-step": trained}
