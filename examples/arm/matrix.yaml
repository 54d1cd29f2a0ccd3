# CPU images for Arm machines, such as an Apple laptop. `make build` makes these on an Arm host.
defaults:
  archs: [cpu]
  platforms: [linux/arm64]
images:
  - {framework: tensorflow, version: 2.19.1}
  - {framework: torch, version: 2.9.1}
  - {framework: jax, version: 0.10.2}
  - {framework: onnxruntime, version: 1.23.2}
