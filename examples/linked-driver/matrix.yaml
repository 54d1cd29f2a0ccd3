# This build links libcuda.so.1, so by itself it cannot be imported without a driver.
# In the image it can: on the CPU, a null driver stands in.
#
# 1.1.0 does the same, and needs CUDA 8, which no index has. `cuda_from` takes it out of an image:
#   - {framework: tensorflow, version: 1.1.0, archs: [sm_61], cuda_from: nvidia/cuda:8.0-cudnn5-devel-ubuntu16.04}
images:
  - framework: tensorflow
    version: 1.13.1
    archs: [GTX 1080, T4]
