"""PyTorch's jobs. Inputs and weights are drawn on the CPU, so that both runs get the same."""

from typing import Any, List

import torch

from . import Beyond


def _device(capability: int) -> str:
    torch.manual_seed(0)
    return "cuda" if capability else "cpu"


def _fetch(*tensors: Any) -> List[Any]:
    return [tensor.detach().float().cpu() for tensor in tensors]


def matmul(capability: int) -> List[Any]:
    device = _device(capability)
    left, right = torch.randn(2, 512, 512).to(device)
    return _fetch(left @ right, torch.nn.functional.linear(left, right, right[0]))


def convolution(capability: int) -> List[Any]:
    results = []
    for kind in (torch.float32, torch.float16 if capability >= 53 else torch.float32):
        device, nn = _device(capability), torch.nn
        first = nn.Conv2d(3, 64, 7, stride=2)
        layers = [nn.BatchNorm2d(64), nn.Conv2d(64, 64, 3), nn.ConvTranspose2d(64, 3, 3)]
        model = nn.Sequential(first, *layers).to(device, kind)
        output = model(torch.randn(8, 3, 128, 128).to(device, kind))
        output.float().pow(2).mean().backward()
        results += _fetch(output, first.weight.grad)
    return results[:-1]  # gradients in float16 are too small to compare


def rnn(capability: int) -> List[Any]:
    device = _device(capability)
    model = torch.nn.LSTM(32, 32).to(device)
    output, _ = model(torch.randn(5, 3, 32).to(device))
    output.sum().backward()
    return _fetch(output, model.weight_ih_l0.grad)


def attention(capability: int) -> List[Any]:
    device = _device(capability)
    if not hasattr(torch.nn.functional, "scaled_dot_product_attention"):
        raise Beyond("this release has no fused attention")
    kind = torch.bfloat16 if capability >= 80 else torch.float32
    inputs = [torch.randn(2, 8, 512, 64).to(device, kind).requires_grad_() for _ in range(3)]
    output = torch.nn.functional.scaled_dot_product_attention(*inputs, is_causal=True)
    output.sum().backward()
    return _fetch(output, inputs[2].grad)


def linalg(capability: int) -> List[Any]:
    device = _device(capability)
    return _fetch(torch.svd(torch.randn(64, 64).to(device))[1])


def fft(capability: int) -> List[Any]:
    device = _device(capability)
    if not hasattr(getattr(torch, "fft", None), "rfft"):
        raise Beyond("this release has no torch.fft")
    return _fetch(torch.view_as_real(torch.fft.rfft(torch.randn(4, 1024).to(device))))


def sparse(capability: int) -> List[Any]:
    device = _device(capability)
    left, right = torch.randn(2, 128, 128).to(device)
    return _fetch(torch.sparse.mm(left.clamp(min=0).to_sparse(), right))


def runtime_kernels(capability: int) -> List[Any]:
    """Run `prod`, whose kernel torch compiles with NVRTC on first use."""
    return _fetch(torch.arange(1.0, 9.0, device=_device(capability)).prod())


def collectives(capability: int) -> List[Any]:
    device, distributed = _device(capability), torch.distributed
    if not hasattr(distributed, "HashStore") or (
        capability and not distributed.is_nccl_available()
    ):
        raise Beyond("this build has no NCCL")
    values = torch.randn(1024).to(device)
    if capability:  # with one rank, the sum is the input
        distributed.init_process_group("nccl", store=distributed.HashStore(), rank=0, world_size=1)
        try:
            distributed.all_reduce(values)
            torch.cuda.synchronize()
        finally:
            distributed.destroy_process_group()
    return _fetch(values)
