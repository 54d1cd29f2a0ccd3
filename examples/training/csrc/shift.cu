#include <torch/extension.h>

__global__ void add(float* values, float amount, int64_t count) {
  int64_t at = blockIdx.x * int64_t(blockDim.x) + threadIdx.x;
  if (at < count) values[at] += amount;
}

torch::Tensor shift(torch::Tensor values, double amount) {
  if (!values.is_cuda() || !values.numel()) return values + amount;
  auto result = values.contiguous().clone();
  add<<<(result.numel() + 255) / 256, 256>>>(result.data_ptr<float>(), amount, result.numel());
  return result;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("shift", &shift); }
