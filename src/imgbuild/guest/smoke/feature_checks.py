"""Checking the GPU features with no GPU: their libraries load, and their compilers compile.

The framework has been imported, so each library is found as the program would find it.
"""

import ctypes
import importlib
import os
import sys
from contextlib import suppress
from typing import Any, Dict, List

from .. import launcher
from ..decide import Json

_KERNEL = 'extern "C" __global__ void kernel(float *x) { *x = fabsf(*x); }'
_UNKNOWN_TARGET = 5  # NVRTC's status. A framework then compiles for an older architecture.


def check_libraries(known: Json, libraries: Dict[str, str]) -> None:
    """Load one feature's libraries, and try those that can be tried with no GPU."""
    launcher.load_null_driver()
    cudnn = next((name for name in libraries if name.startswith("libcudnn.so")), None)
    if cudnn:
        _check_cudnn_version(known, _load(cudnn, libraries[cudnn]))
    for name, path in libraries.items():  # one may need another that comes later
        with suppress(OSError):
            _load(name, path)
    for name, path in libraries.items():
        library = _load(name, path)
        if name.startswith("libnvrtc"):
            _compile_with_nvrtc(library, known["targets"])


def _load(name: str, path: str) -> Any:
    """Return the copy that the process has, or else load the copy that the loader would find."""
    try:
        return ctypes.CDLL(name, os.RTLD_NOLOAD)
    except OSError:
        return ctypes.CDLL(path)


def _check_cudnn_version(known: Json, cudnn: Any) -> None:
    if known["framework"] == "torch" and hasattr(sys.modules["torch"], "backends"):
        sys.modules["torch"].backends.cudnn.version()  # it raises for a release that does not fit
    elif "." in (known.get("cudnn") or "") and hasattr(cudnn, "cudnnGetVersion"):
        cudnn.cudnnGetVersion.restype = ctypes.c_size_t
        number, built = cudnn.cudnnGetVersion(), tuple(map(int, known["cudnn"].split(".")[:2]))
        loaded = divmod(number // 100, 100 if number >= 90000 else 10)
        if loaded[0] != built[0] or loaded < built:
            text = "cuDNN version incompatibility: it was built with {}.{}, and loads {}.{}"
            raise RuntimeError(text.format(*built, *loaded))


def _compile_with_nvrtc(nvrtc: Any, targets: List[str]) -> None:
    for target in targets:
        program, size = ctypes.c_void_p(), ctypes.c_size_t()
        nvrtc.nvrtcCreateProgram(ctypes.byref(program), _KERNEL.encode(), b"k.cu", 0, None, None)
        options = (ctypes.c_char_p * 1)(f"--gpu-architecture=compute_{target[3:]}".encode())
        if nvrtc.nvrtcCompileProgram(program, 1, options) not in (0, _UNKNOWN_TARGET):
            nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
            log = ctypes.create_string_buffer(size.value + 1)
            nvrtc.nvrtcGetProgramLog(program, log)
            raise RuntimeError(log.value.decode(errors="replace"))


def compile_with_cupy(targets: List[str]) -> None:
    """Compile a kernel through CuPy, which finds NVRTC in its own way."""
    importlib.import_module("cupy")
    nvrtc = importlib.import_module("cupy_backends.cuda.libs.nvrtc")
    supported = nvrtc.getSupportedArchs()
    for number in (int(target[3:]) for target in targets if int(target[3:]) in supported):
        program = nvrtc.createProgram(_KERNEL, "k.cu", [], [])
        try:
            nvrtc.compileProgram(program, [f"--gpu-architecture=compute_{number}"])
        except RuntimeError as error:
            raise RuntimeError(nvrtc.getProgramLog(program) or error) from error
