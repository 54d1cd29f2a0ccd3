"""TensorFlow for Python."""

from collections.abc import Iterator
from types import MappingProxyType

from imgbuild.frameworks.base import Framework, Install, Variant
from imgbuild.model import AMD64, Platform, Versions
from imgbuild.support.text import numbers

# Before 2.14 a wheel states only cuDNN's major. The minors are from TensorFlow's table of tested
# builds: the first release, its CUDA and its cuDNN.
_TESTED_WITH = [
    ((1, 13), "10.0", "7.4"),
    ((2, 1), "10.1", "7.6"),
    ((2, 5), "11.2", "8.1"),
    ((2, 12), "11.8", "8.6"),
]


def _read_stated_version(install: Install, name: str) -> str | None:
    """Return a version that the build states.

    The header is asked first: the build_info.py of 2.0 and 2.2 says just "10" for CUDA.
    """
    return install.stated(
        r"/tensorflow[^/]*/(.*/)?cuda_config\.h$", rf'define TF_{name.upper()}_VERSION "([0-9.]+)"'
    ) or install.stated(
        r"/tensorflow(_core)?/python/platform/build_info\.py$",
        rf"""\b{name}_version(?:_number)?\W+([0-9.]+)['"]""",
    )


class TensorFlow(Framework):
    name = runtime = "tensorflow"
    wheel_names = (
        "tensorflow",
        "tensorflow-gpu",
        "tensorflow-cpu",
        "tensorflow-cpu-aws",
        "tf-nightly",
    )
    cpu_wheel = "tensorflow-cpu"
    cuda_on_arm_from = None
    cuda_extras = ("and-cuda",)
    package = "tensorflow|tensorflow_core"
    marker = at_import = r"_pywrap_tensorflow(_internal)?\.so|libtensorflow(_cc|_framework)?\.so"
    linked_as = r"libtensorflow(_cc|_framework)?\.so|_pywrap_tensorflow_internal\.so"
    xla = True
    modules = ("tensorflow", "tensorflow_core")
    env = MappingProxyType({"TF_FORCE_GPU_ALLOW_GROWTH": "true"})
    build_only = ("tensorflow/include", "tensorflow_core/include", "clang/native")

    def variants(self, version: str) -> list[Variant]:
        return [(("tensorflow-gpu" if numbers(version) < (2, 1) else "tensorflow", version),)]

    def cpu_build(self, version: str, platform: Platform) -> Variant:
        """Return the CPU build's wheels.

        On Arm, `tensorflow` 2.10 to 2.15 is an empty wheel that asks for Amazon's build.
        """
        if platform == AMD64:
            return (("tensorflow" if numbers(version) < (1, 15) else "tensorflow-cpu", version),)
        is_amazons = (2, 10) <= numbers(version) < (2, 16)
        return (("tensorflow-cpu-aws" if is_amazons else "tensorflow", version),)

    def stated_cuda(self, install: Install) -> str | None:
        return _read_stated_version(install, "cuda")

    def stated_cudnn(self, install: Install) -> str | None:
        major, cuda = _read_stated_version(install, "cudnn"), self.stated_cuda(install)
        for distribution in install.distributions:
            for first, with_cuda, cudnn in reversed(_TESTED_WITH):
                same_build = with_cuda == cuda and cudnn.startswith(f"{major}.")
                if same_build and numbers(distribution.version) >= first:
                    return cudnn
        return major

    def opens(self, install: Install, built: Versions) -> Iterator[str]:
        """Yield the libraries that TensorFlow opens.

        TensorFlow joins each name to a version from its cuda_config.h.
        """
        if not built.cuda:
            return
        modern = numbers(built.cuda) >= (11,)
        shared = None if modern else _read_stated_version(install, "cuda_lib") or built.cuda
        own = {"cudart": None if modern else built.cuda}
        families = ["cudart", "cublas", "cufft", "cusolver", "cusparse", "cudnn"]
        for family in families if modern else [*families, "curand"]:
            version = _read_stated_version(install, family) or own.get(family, shared)
            if family == "cudnn":
                version = built.cudnn and built.cudnn.split(".")[0]
            yield f"lib{family}.so" + (f".{version}" if version else "")
