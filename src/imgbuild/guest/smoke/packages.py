"""Loads one GPU package, in a process of its own: python -m imgbuild_guest.smoke.packages NAME.

A package may swallow the failure of a library and import anyway, so each library is loaded too.
"""

import ctypes
import importlib
import os
import re
import sys
import traceback
from contextlib import suppress
from typing import List

from .. import imports, launcher
from ..decide import Json

NEEDS_GPU = 77  # an exit status
_DEVICE = (
    r"\b(GPUs?|(CUDA|NVIDIA)(-\w+)? (devices?|drivers?))\b"
    r"(?![- ](support|build|version|kernel|lib|ext))"
)
_NO_GPU = re.compile(
    rf"\b(no|not|cannot|unable|failed|requires?|needs?)\b[^.:\n]{{0,30}}{_DEVICE}"
    rf"|{_DEVICE} (is |are |was )?(required|unavailable|not (found|available|detected))"
    "|active drivers|libnvidia-|libnvcuvid|CUDA driver|no CUDA-capable"
    "|cudaErrorInsufficientDriver|CUDA_ERROR_NO_DEVICE|CUDA is not available|No CUDA runtime"
    "|Torch not compiled with CUDA|libcuda[.]so[.0-9]*: cannot|libcuda.so cannot"
    r"|NVML (Shared Library|driver)|Driver Not Loaded|initialize NVML|NVMLError",
    re.I,
)
_IN_IMAGE = re.compile("cannot import name|no attribute|undefined symbol|GLIBC|CXXABI")
_PLAIN_LIBRARY = re.compile(r"(?!lib(cu|nv|nccl|npp))\S+: cannot open shared object")
_FOR_OTHER_PYTHON = re.compile(r"\.cpython-(?!{}{}\D)".format(*sys.version_info))


def _open(path: str, siblings: List[str]) -> None:
    try:
        ctypes.CDLL(path)
    except OSError:  # the package's Python may load another of its libraries first
        load = ctypes.CDLL(None).dlopen
        for other in siblings:
            if other != path:
                load(os.fsencode(other), os.RTLD_GLOBAL | os.RTLD_LAZY)
        ctypes.CDLL(path)


def _loads(path: str, package: Json) -> bool:
    """Try to load a library in a forked process, since two builds of one extension may not share a
    process.
    """
    child = os.fork()
    if not child:
        try:
            _open(path, [*package.get("linked_by", ()), *package["libraries"]])
        except OSError as error:
            print(error, file=sys.stderr, flush=True)
            # A dependency may work without this library. Its import shows whether it does.
            spare = not package["required"] and _PLAIN_LIBRARY.match(str(error))
            os._exit(not (spare or _NO_GPU.search(str(error))))
        os._exit(0)
    status = os.waitpid(child, 0)[1]
    if os.WIFSIGNALED(status):
        print(f"loading {path} ended with signal {os.WTERMSIG(status)}", file=sys.stderr)
    return status == 0


def _is_for_want_of_a_gpu(error: BaseException) -> bool:
    """Say whether an import failed only for lack of a GPU.

    A missing module is missing on a GPU host too, whatever its name or its advice says.
    """
    if any(isinstance(each, ModuleNotFoundError) for each in (error, error.__cause__)):
        return False
    text = f"{type(error).__name__}: {error}"
    return bool(_NO_GPU.search(text)) and not _IN_IMAGE.search(text)


def main(name: str) -> int:
    known = launcher.facts()
    package = next(each for each in known["packages"] if each["name"] == name)
    has_gpu = launcher.settle(known).device == "gpu"
    if package["links_driver"] and not has_gpu:
        launcher.load_null_driver()
    for module in package["after"]:
        importlib.import_module(module)
    package["libraries"] = [p for p in package["libraries"] if not _FOR_OTHER_PYTHON.search(p)]
    unloaded = [path for path in package["libraries"] if not _loads(path, package)]
    # A wheel's other top folders are often helpers that were never meant to be imported alone.
    stem = re.sub(r"\W", "_", name)
    named = [each for each in package["modules"] if stem.startswith(each.lower().lstrip("_"))]
    if package["modules"] and not named:
        files = imports.files_of(imports.site_of(name), name)
        named = imports.modules_of(name, files, is_own=False)
    for module in named:
        try:
            importlib.import_module(module)
        except Exception as error:
            traceback.print_exc()
            # Advice may follow an error's first line, and the report shows the last.
            print(
                type(error).__name__, str(error).strip().split("\n")[0], sep=": ", file=sys.stderr
            )
            return NEEDS_GPU if not has_gpu and _is_for_want_of_a_gpu(error) else 1
        if unloaded:  # a wheel of libraries alone, as RAPIDS has them, waits for this call
            with suppress(Exception):
                sys.modules[module].load_library()
    # Some load only as their package does it, after libraries that its Python finds.
    return int(not all([_loads(path, package) for path in unloaded]))  # noqa: C419


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
