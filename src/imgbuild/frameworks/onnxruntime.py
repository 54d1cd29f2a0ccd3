"""ONNX Runtime. It only infers, so it has no training step."""

from collections.abc import Iterator

from imgbuild.frameworks.base import Framework, Install
from imgbuild.model import Versions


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
    tests = ("conv2d", "embedding")

    def stated_cuda(self, install: Install) -> str | None:
        return install.stated(r"/build_and_package_info\.py$", r"""^cuda_version\W+([0-9.]+)""")

    def opens(self, install: Install, built: Versions) -> Iterator[str]:
        if built.cudnn:
            yield f"libcudnn.so.{built.cudnn.split('.')[0]}"
