"""Tests that each take a process: CUDA libraries, compilers, and GPU packages."""

import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from typing import Callable, Dict, List, Optional

from ..decide import Json

Test = Callable[[], Optional[str]]  # it raises to fail, and returns a reason to be skipped

_CANNOT = 77
_PYTHON = [sys.executable, "-s"] if sys.flags.no_user_site else [sys.executable]
_NVCC = "/opt/nvcc/bin/nvcc"
_KERNEL = ".version 6.3\n.target sm_{}\n.address_size 64\n.visible .entry k() {{ ret; }}\n"
_LOAD = """
import ctypes, sys
from imgbuild_guest import launcher
launcher.load_null_driver()
for name in sys.argv[1:]:
    ctypes.CDLL(name)
"""


def _run(command: List[str], excuse: Optional[str] = None) -> Optional[str]:
    """Run a command. Return the excuse if the command says that it cannot be tried here."""
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    if excuse and result.returncode == _CANNOT:
        return excuse
    if result.returncode:
        said = result.stdout.decode(errors="replace").strip().splitlines()
        print(*said[-60:], sep="\n", file=sys.stderr)
        raise AssertionError(said[-1] if said else f"exit status {result.returncode}")
    return None


def _module(name: str, *arguments: str, excuse: str) -> Optional[str]:
    return _run([*_PYTHON, "-m", f"{__package__}.{name}", *arguments], excuse)


def _package(package: Json) -> Optional[str]:
    if "site" in package and package["site"] not in map(os.path.realpath, sys.path):
        return "it is in {site}, which this Python does not import from".format(**package)
    try:
        return _module("packages", package["name"], excuse="it cannot be imported without a GPU")
    except AssertionError as error:
        if not package["optional"]:
            raise
        return f"it is optional, and does not load: {error}"


def _compiling(test: str, *arguments: str) -> Optional[str]:
    if test != "for_targets" and not shutil.which("g++"):
        return "the image has no compiler"
    if test == "for_targets" and not arguments:
        return "Triton supports none of the targets"
    return _run_compiling(test, *arguments)


def _run_compiling(test: str, *arguments: str) -> Optional[str]:
    is_loaded = test in ("on_gpu", "torch_compile")
    if is_loaded and os.statvfs(tempfile.gettempdir()).f_flag & os.ST_NOEXEC:
        return "what it compiles could not be loaded from /tmp, which is mounted noexec"
    return _module("compiling", test, *arguments, excuse="this release has no way to try it")


def check_compile_feature(known: Json) -> Optional[str]:
    """Compile Triton's launcher, and a kernel for each target unless the `triton` test does."""
    triton = _triton(known)
    if not triton or "triton" not in known.get("untested", ()):
        return _run_compiling("launcher_module") if triton else None
    targets = [each for each in known["targets"] if each not in triton["unserved"].split()]
    return _run_compiling("for_features", *targets)


def _triton(known: Json) -> Optional[Json]:
    found = (p for p in known.get("packages", ()) if "triton" in p["modules"] and p["assembles"])
    return next(found, None)


def on_gpu(known: Json, arch: str) -> Dict[str, Test]:
    """Return the tests that compile a kernel and launch it."""
    found: Dict[str, Test] = {}
    triton, can_compile = _triton(known), "compile" in known.get("features", ())
    is_served = triton and arch not in triton["unserved"].split()
    if is_served and can_compile and importlib.util.find_spec("torch"):
        found["triton"] = partial(_run_compiling, "on_gpu")
        found["torch-compile"] = partial(_run_compiling, "torch_compile", "cuda")
    if any(
        each["name"] == "numba-cuda" and not each["optional"] for each in known.get("packages", ())
    ):
        found["numba"] = partial(_module, "numba_kernel", excuse="")
    return found


def _load(libraries: List[str]) -> Optional[str]:
    """Load libraries in a new process, where nothing that the framework loaded can hide a missing
    library.
    """
    if not libraries:
        return "no separate CUDA library is known"
    _run([sys.executable, *(["-I"] if sys.flags.isolated else []), "-c", _LOAD, *libraries])
    return None


def _compile(ptxas: Optional[str], targets: List[str]) -> Optional[str]:
    if not ptxas:
        return "the image has no ptxas"
    for target in targets:
        with tempfile.NamedTemporaryFile("w", suffix=".ptx") as source:
            source.write(_KERNEL.format(min(int(target[3:]), 75)))
            source.flush()
            _run([ptxas, "--gpu-name", target, "--output-file", "/dev/null", source.name])
    return None


def _nvcc(targets: List[str]) -> Optional[str]:
    with tempfile.TemporaryDirectory() as folder:
        source = os.path.join(folder, "kernel.cu")
        with open(source, "w") as file:
            file.write("#include <cuda_fp16.h>\n__global__ void k(half *x) { x[0] = x[1]; }\n")
        codes = ["-gencode=arch=compute_{0},code=sm_{0}".format(each[3:]) for each in targets]
        return _run([_NVCC, "--shared", "-Xcompiler=-fPIC", *codes, source, "-o", source + ".so"])


def tests(known: Json) -> Dict[str, Test]:
    """Return the tests of the image's tools. They use no GPU, even where there is one."""
    found: Dict[str, Test] = {}
    if not known.get("is_cpu"):
        found["cuda-libraries"] = partial(_load, known.get("libraries", []))
    if "ptxas" in known:
        found["ptxas"] = partial(_compile, known["ptxas"], known["targets"])
    if os.path.exists(_NVCC):
        found["nvcc"] = partial(_nvcc, known["targets"])
    for package in known.get("packages", ()):
        found["load " + package["name"]] = partial(_package, package)
    triton = _triton(known)
    if triton:
        targets = [each for each in known["targets"] if each not in triton["unserved"].split()]
        found["triton"] = partial(_compiling, "for_targets", *targets)
        if importlib.util.find_spec("torch"):
            found["torch-compile"] = partial(_compiling, "torch_compile", "cpu")
    return found
