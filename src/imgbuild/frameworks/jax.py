"""JAX, with its CUDA plugin."""

import re
from collections.abc import Iterator
from types import MappingProxyType

from imgbuild.frameworks.base import Framework, Install, Variant
from imgbuild.model import Platform, Versions
from imgbuild.support.text import numbers


class Jax(Framework):
    name = runtime = "jax"
    wheel_names = (
        *(f"jax-cuda{major}-{part}" for major in (12, 13) for part in ("plugin", "pjrt")),
        "jaxlib",
    )
    cuda_extras = ("with-cuda", "with_cuda")
    package = "jaxlib|jax_plugins|jax_cuda[0-9]+_plugin"
    marker = r"xla_cuda_plugin\.so|cuda_plugin_extension\.so|(_jax|xla_extension)\.so"
    at_import = marker
    xla = True
    modules = ("jax", "jaxlib")
    env = MappingProxyType({"XLA_PYTHON_CLIENT_PREALLOCATE": "false"})
    # Without the second, the plugin logs a traceback for the missing driver.
    cpu_env = MappingProxyType({"JAX_PLATFORMS": "cpu", "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1"})

    @property
    def known_as(self) -> str:
        return "jax"

    def variants(self, version: str) -> list[Variant]:
        """Return the GPU builds, with CUDA 12 first because it supports more GPUs and older
        drivers.
        """
        return [
            tuple((f"jax-cuda{major}-{part}", version) for part in ("plugin", "pjrt"))
            for major in (12, 13)
        ]

    def cpu_build(self, version: str, platform: Platform) -> Variant:
        return (("jaxlib", version),)

    def companions(self, version: str) -> list[str]:
        return [f"jax=={version}", f"jaxlib<={version}"]  # the older ones do not require jaxlib

    def cuda_libraries(self, version: str) -> list[str]:
        """Return the cuDNN requirement.

        Older plugins do not name cuDNN. This is the range in jax's own `cuda12` extra.
        """
        return ["nvidia-cudnn-cu12>=8.9.2.26,<9"] if numbers(version) < (0, 4, 29) else []

    def stated_cuda(self, install: Install) -> str | None:
        majors = (re.search("_cuda([0-9]+)", library.path) for library in install.libraries)
        return next((major[1] for major in majors if major), None)

    def wheel_sites(self, install: Install) -> list[str]:
        return [install.root]

    def list_late_libraries(self, install: Install) -> dict[str, bool]:
        """Return the libraries that JAX loads late.

        The plugin refuses to start without CUPTI, whose version its `_versions` module asks.
        """
        major = self.stated_cuda(install)
        if not major or not any(lib.name.startswith("_versions.") for lib in install.libraries):
            return {}
        is_checked = not install.tree.env.get("JAX_SKIP_CUDA_CONSTRAINTS_CHECK")
        return {
            f"libcupti.so.{major}": is_checked,
            f"libnvrtc.so.{major}": True,
            "libnccl.so.2": False,
        }

    def opens(self, install: Install, built: Versions) -> Iterator[str]:
        if built.cuda:
            yield from (f"lib{family}.so.{built.cuda}" for family in ("cudart", "cublas"))
            yield from (f"lib{family}.so" for family in ("cufft", "cusolver", "cusparse"))
        if built.cudnn:
            yield f"libcudnn.so.{built.cudnn.split('.')[0]}"
