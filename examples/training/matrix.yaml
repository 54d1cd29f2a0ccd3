# A training repository that is installed in place, with a CUDA extension that its Dockerfile compiles.
images:
  - name: training
    framework: torch
    version: 2.6.0
    archs: [T4, A100]
    requirements: [pyproject.toml]
    devel: true
    dockerfile: Dockerfile
