"""Compiling at run time: python -m imgbuild_guest.smoke.compiling TEST [TARGET...]

Triton reads a kernel's source from its file, which is why these are in one.
"""

import inspect
import os
import shutil
import subprocess
import sys
import sysconfig
from typing import Any

import triton
import triton.language as tl

CANNOT = 77  # an exit status: this release offers no way to do it


@triton.jit
def double(pointer):  # type: ignore[no-untyped-def]
    places = pointer + tl.arange(0, 32)
    tl.store(places, tl.load(places) * 2)


def for_targets(*targets: str) -> int:
    """Compile a kernel to a cubin for each target, with no GPU."""
    try:
        from triton.backends.compiler import GPUTarget
        from triton.compiler import ASTSource
    except ImportError:
        return CANNOT
    by_name = "constexprs" in inspect.signature(ASTSource).parameters or triton.__version__ >= "3.2"
    source = ASTSource(fn=double, signature={"pointer" if by_name else 0: "*fp32"})
    for target in targets:
        kernel = triton.compile(source, target=GPUTarget("cuda", int(target[3:]), 32))
        assert kernel.asm["cubin"].startswith(b"\x7fELF"), f"no cubin was made for {target}"
    return 0


def launcher_module() -> int:
    """Compile a module for this Python, with the C compiler that Triton would choose."""
    compiler = os.environ.get("CC", shutil.which("gcc") or shutil.which("clang") or "gcc")
    scheme = "posix_prefix" if "posix_local" in sysconfig.get_scheme_names() else None
    headers = sysconfig.get_path("include", scheme) if scheme else sysconfig.get_path("include")
    command = [compiler, "-shared", "-fPIC", "-I", headers, "-x", "c", "-", "-o", os.devnull]
    return subprocess.run(command, input=b"#include <Python.h>\nint answer;\n").returncode


def for_features(*targets: str) -> int:
    return launcher_module() or for_targets(*targets)


def on_gpu() -> int:
    import torch

    values = torch.arange(32.0, device="cuda")
    double[(1,)](values)
    assert values.tolist() == [2.0 * n for n in range(32)], f"wrong values: {values}"
    return 0


def torch_compile(device: str) -> int:
    import torch

    def function(values: Any) -> Any:
        return (values * 2 + 1).relu().sum()

    try:
        compiled = torch.compile(function, fullgraph=True)
    except (
        AttributeError,
        RuntimeError,
    ):  # before torch 2, or on a Python that it does not support
        return CANNOT
    found = compiled(torch.arange(-4.0, 4.0, device=device))
    assert (found.item(), found.device.type) == (16.0, device), f"wrong result: {found}"
    return 0


if __name__ == "__main__":
    sys.exit(globals()[sys.argv[1]](*sys.argv[2:]))
