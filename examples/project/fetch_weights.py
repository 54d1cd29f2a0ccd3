"""Stands for a download that needs a token."""

import os
from pathlib import Path

import torch
from safetensors.torch import save

assert os.environ["SHIFT_LICENCE"]
Path("weights.safetensors").write_bytes(save({"weights": torch.arange(3.0)}))
