"""NVIDIA's libraries, by the names that programs load them with."""

import re
from collections.abc import Iterable

from imgbuild.support.text import numbers

# Each family, and the wheel that holds it less its -cu12 suffix.
WHEELS = {
    "cudart": "nvidia-cuda-runtime",
    "cublas": "nvidia-cublas",
    "cublasLt": "nvidia-cublas",
    "cudnn": "nvidia-cudnn",
    "cufft": "nvidia-cufft",
    "cufile": "nvidia-cufile",
    "cupti": "nvidia-cuda-cupti",
    "curand": "nvidia-curand",
    "cusolver": "nvidia-cusolver",
    "cusparse": "nvidia-cusparse",
    "cusparseLt": "nvidia-cusparselt",
    "nccl": "nvidia-nccl",
    "nvjpeg": "nvidia-nvjpeg",
    "nvJitLink": "nvidia-nvjitlink",
    "nvrtc": "nvidia-cuda-nvrtc",
    "nvshmem": "nvidia-nvshmem",
    "nvToolsExt": "nvidia-nvtx",
}
# The toolkit's own, which a program that names one for dlopen will want.
CORE = ("cudart", "cublas", "cublasLt", "cufft", "curand", "cusolver", "cusparse", "nvrtc")
# The driver's libraries, which the container toolkit mounts from the host.
FROM_HOST = re.compile(r"lib(cuda|nvcuvid|nvoptix|nvidia-[\w-]+)\.so")
# NVIDIA's other libraries, and copies of any under a wheel's private name.
VENDORS = re.compile(
    r"lib(cu(dart|blas|dnn|fft|file|pti|rand|solver|sparse|tensor|inj)|nccl|npp|accinj|checkpoint"
    r"|pcsampling|nv(blas|graph|infer|jpeg|JitLink|perf|rtc|shmem|ToolsExt|vm))"
)
# Stubs, profilers, optional accelerators, and parts of a toolkit that frameworks do not load.
RARELY_USED = re.compile(
    "lib(cufftw|cusparseLt|nccl|cupti|nvperf|nvshmem|pcsampling|checkpoint"
    "|npp|nvblas|nvgraph|nvjpeg|cusolverMg)"
)
_TOOLS = ("nvidia-cuda-nvcc", "nvidia-cuda-cccl", "nvidia-cuda-crt", "nvidia-nvvm")
_NAME = re.compile(r"lib([A-Za-z]+)(?:_[a-z_]+)?(?:-[0-9a-f]+)?\.so(?:\.([0-9.]+))?")
# Packages under NVIDIA's name that are Python modules and not the toolkit's libraries.
_NOT_TOOLKIT = re.compile(r"nvidia-(ml-py|dali|cutlass|cudnn-frontend|modelopt)")


def family(soname: str) -> str | None:
    """Return a CUDA library's family, such as `cudnn` for libcudnn_ops.so.9.

    The driver and other libraries have none.
    """
    match = _NAME.fullmatch(soname)
    return match[1] if match and match[1] in WHEELS else None


def version(soname: str) -> str | None:
    return soname.partition(".so.")[2] or None


def is_cuda_package(name: str) -> bool:
    return name == "cuda-toolkit" or (name.startswith("nvidia-") and not _NOT_TOOLKIT.match(name))


def is_wheel_of(name: str, library_family: str) -> bool:
    return re.sub("-cu[0-9]+$", "", name) == WHEELS[library_family]


def wheel_name(stem: str, cuda_major: int) -> str:
    """Return the name of NVIDIA's wheel for a library.

    From CUDA 13, only the libraries released apart from the toolkit keep a suffix.
    """
    apart = stem in ("nvidia-cudnn", "nvidia-nccl", "nvidia-cusparselt", "nvidia-nvshmem")
    return f"{stem}-cu{cuda_major}" if cuda_major < 13 or apart else stem


def is_toolkit_wheel(name: str) -> bool:
    """Say whether this is one of NVIDIA's wheels whose content is known from its name."""
    return re.sub("-cu[0-9]+$", "", name) in (*WHEELS.values(), *_TOOLS, "cuda-toolkit")


def toolkit_wheels() -> list[str]:
    stems = sorted({*WHEELS.values(), *_TOOLS})
    return ["cuda-toolkit", *(s + end for s in stems for end in ("", "-cu11", "-cu12", "-cu13"))]


def major(soname: str) -> str:
    return (version(soname) or "").split(".")[0]


def follows_wheel(soname: str) -> bool:
    """Say whether a library's major is its wheel's."""
    return family(soname) not in ("nvToolsExt", "cufile") and bool(version(soname))


def infer_cuda(names: Iterable[str]) -> str | None:
    """Return the CUDA that these libraries are from. From 11 on, a name tells only its major."""
    telling = (n for n in names if family(n) in ("cudart", "cublas", "nvrtc") and version(n))
    found = max((str(version(name)) for name in telling), key=numbers, default=None)
    return found and ".".join(found.split(".")[: 1 if numbers(found) >= (11,) else 2])
