from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

setup(
    ext_modules=[CUDAExtension("shift._C", ["csrc/shift.cu"])],
    cmdclass={"build_ext": BuildExtension},
)
