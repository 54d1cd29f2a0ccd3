"""Fit one weight, and save it."""

import shift
import torch
from safetensors.torch import save_file

device = "cuda" if torch.cuda.is_available() else "cpu"
inputs = torch.arange(8.0, device=device)
wanted = 3 * shift.shift(inputs)
weight = torch.zeros((), device=device, requires_grad=True)
optimiser = torch.optim.SGD([weight], lr=0.01)
for _ in range(100):
    optimiser.zero_grad()
    (weight * (inputs + 1) - wanted).square().mean().backward()
    optimiser.step()
save_file({"weight": weight.detach().cpu()}, "/tmp/model.safetensors")
print(f"weight {weight.item():.2f}, from {shift.__file__}")
