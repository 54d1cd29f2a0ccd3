"""PyTorch."""

from imgbuild.frameworks.base import Framework, Install

# What PyTorch's own index has a build of for each CUDA. Nothing else is taken from there: its
# copies of common packages are old.
OWN_PACKAGES = ("torch", "torchvision", "torchaudio", "torchcodec", "torchao", "torchtext")


class Torch(Framework):
    name = runtime = "torch"
    wheel_names = ("torch",)
    package = "torch"
    marker = r"libtorch(_cpu|_cuda\w*)?\.so"
    at_import = r"libtorch(_python|_global_deps|_cpu|_cuda(_cu|_cpp)?)?\.so|libc10_cuda\.so"
    on_gpu = r"libtorch_cuda_linalg\.so"
    linked_as = r"lib(torch(_python|_cpu|_cuda(_cu|_cpp)?)?|c10(_cuda)?|shm|caffe2_nvrtc)\.so$"
    has_own_index = True
    cuda_on_arm_from = "2.11"
    modules = ("torch",)

    def companions(self, version: str) -> list[str]:
        return ["numpy", "setuptools"]  # it imports both, and not every release requires them

    def stated_cuda(self, install: Install) -> str | None:
        return install.stated(r"/torch/version\.py$", r"""^cuda\b.*= ['"]([0-9.]+)""")

    def list_late_libraries(self, install: Install) -> dict[str, bool]:
        wrappers = (lib for lib in install.libraries if lib.name == "libcaffe2_nvrtc.so")
        return {
            name: True for lib in wrappers for name in lib.needed if name.startswith("libnvrtc")
        }

    def wheel_sites(self, install: Install) -> list[str]:
        return install.tree.sites_with(install.root)
