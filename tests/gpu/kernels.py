"""The verdict rule against the driver: a kernel for each mix of SASS and PTX, predicted and run."""

import ctypes
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

from imgbuild.reference import tables
from imgbuild.scan.fatbin import Reader
from imgbuild.verdict.rule import find_reach

SOURCE = 'extern "C" __global__ void answer(int *out) { *out = 42; }\n'


@cache
def compilable():
    listed = subprocess.check_output(["nvcc", "--list-gpu-code"], text=True).split()
    return sorted(tables.number(name) for name in listed if name[3:].isdigit())


def mixes(arch):
    """Pairs of SASS and PTX targets, for the neighbours of a GPU that this nvcc can compile."""
    gpu, known = tables.number(arch), compilable()
    near = {
        *[n for n in known if n == gpu],
        *[n for n in known if n < gpu and n // 10 == gpu // 10][:1],
        *[n for n in known if n > gpu and n // 10 == gpu // 10][:1],
        *[n for n in known if n // 10 < gpu // 10][:1],
        *[n for n in known if n // 10 < gpu // 10][-1:],
        *[n for n in known if n // 10 > gpu // 10][:1],
    }
    targets = [
        f"{n}{suffix}"
        for n in sorted(near)
        for suffix in ("", "a", "f")
        if {"": True, "a": n >= 90, "f": n >= 100 and 103 in known}[suffix]
    ]
    found = [pair for t in targets for pair in (((t,), ()), ((), (t,)), ((t,), (t,)))]
    return [*found, ((targets[0], targets[-1]), ()), ((targets[-1],), (targets[0],))]


def name_of(sass, ptx):
    return " ".join([*(f"sm_{t}" for t in sass), *(f"compute_{t}" for t in ptx)])


def compile_mix(folder, sass, ptx):
    source = Path(folder, name_of(sass, ptx).replace(" ", "-") + ".cu")
    source.write_text(SOURCE)
    options = [f"-gencode=arch=compute_{t},code=sm_{t}" for t in sass]
    options += [f"-gencode=arch=compute_{t},code=compute_{t}" for t in ptx]
    output = source.with_suffix(".fatbin")
    command = ["nvcc", "--fatbin", "-Wno-deprecated-gpu-targets", *options, "-o", output, source]
    subprocess.run(command, check=True)
    return output


def predict(fatbin, arch, level):
    """The rule's verdict, for a driver that reports CUDA `level`."""
    data = fatbin.read_bytes()
    found = find_reach(Reader(data).section(0, len(data)), arch)
    needs = found.isa and tables.driver_for_ptx(found.isa)
    toolkit = tables.TOOLKITS.get(f"{level // 1000}.{level % 1000 // 10}")
    too_new = needs and toolkit and not tables.driver_meets(toolkit.paired, needs)
    return "unsupported" if too_new else found.verdict


def observe(fatbin):
    """What the driver does with it: native code runs with the driver's compiler turned off."""
    said = ""
    for verdict, disabled in (("native", "1"), ("jit", "0")):
        env = {**os.environ, "CUDA_DISABLE_PTX_JIT": disabled, "CUDA_CACHE_DISABLE": "1"}
        command = [sys.executable, "-m", "gpu.kernels", fatbin]
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
        if done.stdout.strip() == "42":
            return verdict, ""
        said = (done.stdout + done.stderr).strip()
    # No binary for the GPU, PTX that is invalid for it, or PTX newer than the driver.
    refused = said.endswith((" 209", " 218", " 222"))
    return "unsupported" if refused else "error", said


def _launch(path):
    cuda = ctypes.CDLL("libcuda.so.1")

    def call(function, *arguments):
        if status := getattr(cuda, function)(*arguments):
            sys.exit(f"{function} returned {status}")

    context, module, kernel, memory = (ctypes.c_void_p() for _ in range(4))
    value, ref = ctypes.c_int(), ctypes.byref
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", ref(context), 0)
    call("cuCtxSetCurrent", context)
    call("cuModuleLoadData", ref(module), Path(path).read_bytes())
    call("cuModuleGetFunction", ref(kernel), module, b"answer")
    call("cuMemAlloc_v2", ref(memory), ctypes.c_size_t(4))
    arguments = (ctypes.c_void_p * 1)(ctypes.addressof(memory))
    call("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, None, arguments, None)
    call("cuMemcpyDtoH_v2", ref(value), memory, ctypes.c_size_t(4))
    print(value.value)


if __name__ == "__main__":
    _launch(sys.argv[1])
