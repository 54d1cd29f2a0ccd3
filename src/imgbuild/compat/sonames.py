"""NVIDIA's libraries, by the names that programs load them with."""

import re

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
    "nvJitLink": "nvidia-nvjitlink",
    "nvrtc": "nvidia-cuda-nvrtc",
    "nvshmem": "nvidia-nvshmem",
    "nvToolsExt": "nvidia-nvtx",
}
_NAME = re.compile(r"lib([A-Za-z]+)(?:_[a-z_]+)?(?:-[0-9a-f]+)?\.so(?:\.([0-9.]+))?")
# Packages under NVIDIA's name that are Python modules and not the toolkit's libraries.
_NOT_TOOLKIT = re.compile(r"nvidia-(ml-py|dali|cutlass|cudnn-frontend|modelopt)")


def family(soname: str) -> str | None:
    """`cudnn` for libcudnn_ops.so.9; None for what is not a CUDA library, the driver included."""
    match = _NAME.fullmatch(soname)
    return match[1] if match and match[1] in WHEELS else None


def version(soname: str) -> str | None:
    return soname.partition(".so.")[2] or None


def is_cuda_package(name: str) -> bool:
    return name == "cuda-toolkit" or (name.startswith("nvidia-") and not _NOT_TOOLKIT.match(name))


def is_wheel_of(name: str, library_family: str) -> bool:
    return re.sub("-cu[0-9]+$", "", name) == WHEELS[library_family]


def wheel_name(stem: str, cuda_major: int) -> str:
    """From CUDA 13, only the libraries released apart from the toolkit keep a suffix."""
    apart = stem in ("nvidia-cudnn", "nvidia-nccl", "nvidia-cusparselt", "nvidia-nvshmem")
    return f"{stem}-cu{cuda_major}" if cuda_major < 13 or apart else stem
