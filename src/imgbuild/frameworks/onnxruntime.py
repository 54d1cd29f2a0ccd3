"""ONNX Runtime. It only infers, so it has no training step."""

from collections.abc import Iterator

from imgbuild.frameworks.base import Framework, Install
from imgbuild.model import Versions
from imgbuild.scan.metadata import distributions
from imgbuild.support.text import numbers


class OnnxRuntime(Framework):
    name = runtime = "onnxruntime"
    wheel_names = ("onnxruntime-gpu", "onnxruntime")
    cpu_wheel = "onnxruntime"
    cuda_on_arm_from = "1.29"
    cuda_extras = ("cuda", "cudnn")
    package = "onnxruntime"
    at_import = r"onnxruntime_pybind11_state\.|libonnxruntime\.so"
    on_gpu = r"libonnxruntime_providers_cuda\.so"
    marker = f"{at_import}|{on_gpu}"
    modules = ("onnxruntime",)
    preloading = "call `onnxruntime.preload_dlls()`, or import torch first"
    tests = ("conv2d", "embedding")

    def stated_cuda(self, install: Install) -> str | None:
        return install.stated(r"/build_and_package_info\.py$", r"""^cuda_version\W+([0-9.]+)""")

    def opens(self, install: Install, built: Versions) -> Iterator[str]:
        if built.cudnn:
            yield f"libcudnn.so.{built.cudnn.split('.')[0]}"

    def wheel_sites(self, install: Install) -> list[str]:
        """Return the folders in which it finds NVIDIA's wheels.

        From 1.21, `preload_dlls()` loads NVIDIA's wheels. Importing torch first does so too.
        """
        sites = install.tree.sites_with(install.root)
        has_preload = any(numbers(each.version) >= (1, 21) for each in install.distributions)
        has_torch = any(d.name == "torch" and d.root in sites for d in distributions(install.tree))
        return sites if has_preload or has_torch else []
