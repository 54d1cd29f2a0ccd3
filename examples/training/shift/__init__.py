import torch

from . import _C


def shift(values: torch.Tensor, amount: float = 1.0) -> torch.Tensor:
    return _C.shift(values, amount)
