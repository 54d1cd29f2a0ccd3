"""No framework: Python, and the CUDA libraries that the row's packages need."""

from imgbuild.frameworks.base import Framework, Variant
from imgbuild.model import AMD64, Platform
from imgbuild.reference import sonames, tables
from imgbuild.support.text import numbers

_RUNTIMES = {major: sonames.wheel_name("nvidia-cuda-runtime", major) for major in (11, 12, 13)}


class Cuda(Framework):
    name = runtime = "cuda"
    wheel_names = ()
    package = marker = at_import = "(?!)"
    tests = ()

    def variants(self, version: str) -> list[Variant]:
        return [()]

    def releases(self, platform: Platform = AMD64) -> list[str]:
        """Return the CUDA releases. NVIDIA's wheels of NVRTC and the runtime start at 11.7."""
        return [name for name in tables.TOOLKITS if numbers(name) >= (11, 7)]

    def caps(self, version: str) -> list[str]:
        """Hold NVIDIA's wheels to this release, where their versions follow the toolkit's."""
        major, minor = (*numbers(version), 0)[:2]
        stems = ["nvidia-cuda-runtime", "nvidia-cuda-nvrtc"]
        if major == 12:
            stems.append("nvidia-cublas")
        ours = [f"{sonames.wheel_name(stem, major)}=={major}.{minor}.*" for stem in stems]
        return ours + [f"{name}<0" for each, name in _RUNTIMES.items() if each != major]
