# For each key of the matrix: an example value, and what the schema's description leaves out.
# scripts/reference.py joins this file with the schema to make matrix.md.
file:
  schema: ["1"]
  repository: [registry.example.com/team/ml, "A list names [more than one repository](registries.md#more-than-one-repository)."]
  compression: [zstd, "See [layers and compression](registries.md#layers-and-compression)."]
  defaults: ["{archs: [T4, A100]}", "A row's own value replaces the default."]
  images: ["[{framework: torch, version: [2.6.0, 2.7.1], archs: [T4]}]"]
  exclude:
    - '[{framework: tensorflow, version: "2.12.*"}]'
    - An item drops the cells that match all of its keys. The keys are `id`, `framework`, `name`, `version`, `cuda`, `cudnn` and `python`, and values may hold `*` and `?`.
row:
  framework:
    - torch
    - One of `tensorflow`, `torch`, `jax`, `onnxruntime`, `tfjs-node` and `libtensorflow`, or `cuda` for [no framework](frameworks.md). Leave it out in a Dockerfile row or an image row.
  version:
    - "[2.6.0, 2.7.*]"
    - >-
      It is required with `framework`. `latest` and a prefix mean the newest release that supports `archs` and resolves with your packages.
      The lockfile freezes that release, and the id is `torch-latest` or `torch-2.7.x`. A bare `2.7` is 2.7.0. For TensorFlow before 2.1, `tensorflow-gpu` is installed.
  name: [trainer, "In a Dockerfile row or an image row, the name is the whole id."]
  cuda:
    - "12.6"
    - Libraries are never swapped under a wheel. The default index has one PyTorch build for each release, and the other builds come from PyTorch's own index.
  cudnn:
    - "9.1"
    - It needs the major version that the framework was built with, and no older minor version. It overrides a wheel's exact pin, which `pip check` then reports.
  python:
    - '["3.11", "3.12"]'
    - 3.6 or later. By default it is the version nearest to 3.11 that has a wheel, or one of the next two if your packages need that.
  archs:
    - "[sm_75, 8.6, RTX 4090]"
    - |-
      It is required. Write a compute capability as `sm_86`, `8.6` or `86`, or the name of a card, a MIG instance or a vGPU profile.
      `cpu` makes [a CPU image](../guides/cpu-and-arm.md). `none` makes no claim, and is not allowed in a locked row.

      These GPUs also limit cuDNN's version for cards before Turing, and set `TORCH_CUDA_ARCH_LIST`, `TF_CUDA_COMPUTE_CAPABILITIES` and `CUDAARCHS`.
      At run time, the image uses any other GPU that it supports too.
  platforms: ["[linux/amd64, linux/arm64]", "See [Arm](../guides/cpu-and-arm.md#arm)."]
  repository: [registry.example.com/team/trainer]
  tags: ['["{release}", "{major}.{minor}", latest]', "See [tags](../concepts/tags.md)."]
  nightly_tags: ['[nightly, "{branch}-{date}"]']
  driver: ["535", "A bare branch, such as `525`, means that branch's latest driver."]
  allow_jit: ["true", "The driver must then compile the kernels on first use, which takes minutes."]
  base: ["ubuntu:24.04", "It needs glibc 2.28 or later, libstdc++, bash, GNU tar and findutils. `--base` replaces it, and is not written to the Dockerfile."]
  packages:
    - "[pandas>=2, ./my-extension]"
    - A path may name a folder, a wheel or an sdist. A package with no wheel is [built](../guides/add-your-code.md#compile-cuda-code) with tools that are not kept in the image.
  constraints: ["[numpy<2]", "They work as with pip's `-c`."]
  requirements: ["[uv.lock]", "See [dependency files](dependencies.md). A hash in such a file binds the lockfile to that download."]
  extras: ["[gpu]"]
  groups: ["[serve]"]
  from_source: ["[flash-attn]"]
  conda: ["[ffmpeg=7]", "They are locked, and are judged only by a build. A library that a wheel needs too is installed once, as a wheel."]
  build_env: ['{MAX_JOBS: "2"}', "A value may hold `{release}`. With no release, such a variable is unset."]
  cuda_from: ["nvidia/cuda:8.0-cudnn5-devel-ubuntu16.04", "See [a CUDA that no index has](../guides/add-your-code.md#use-a-cuda-that-no-index-has)."]
  dockerfile: [docker/Dockerfile.gpu, "See [keep your Dockerfile](../guides/keep-your-dockerfile.md)."]
  context: [services/asr, "By default it is the matrix's folder."]
  target: [runtime]
  build_args: ['{VERSION: "{release}"}', "Values may hold [placeholders](../concepts/tags.md#placeholders)."]
  cache_from: [ghcr.io/team/cache, "See [the build cache](../guides/keep-your-dockerfile.md#keep-the-build-cache-between-ci-runs)."]
  cache_to: ['"type=registry,ref=ghcr.io/team/cache:asr,mode=max"']
  image: ['"ghcr.io/team/asr:ci-{commit}"', "See [an existing pipeline](../guides/existing-pipeline.md)."]
  secrets:
    - '[HF_TOKEN, "id=pip-conf,src=pip.conf"]'
    - Write a variable's name, or a secret as buildx takes it. In a Dockerfile row, a secret that is not set is left out with a note, unless its mount says `required`.
  run: ["[python fetch_weights.py]", "See [your own steps](../guides/add-your-code.md#run-your-own-steps)."]
  entrypoint: ["[python, serve.py]", "It is a list, or one shell line. It runs behind the launcher, and gets `command` as its arguments."]
  expose: ["[8000, 53/udp]"]
  volumes: ["[/data]", "They are absolute paths, and `user` owns them."]
  healthcheck: ["[python, healthy.py]", "It is a list, or one shell line. The start test uses it as its probe, unless the row has `ready`."]
  start_test:
    - "{args: [--model, tiny], env: {API_KEY: test}}"
    - >-
      `args` replace an entrypoint's default command, as in `docker run`. If the image has no entrypoint, or if `args` start with an option and the
      command does not, they follow the command. See [the start test](../concepts/passed.md#it-starts).
  ready: ["http://localhost:8000/health"]
  features: ["{linalg: false, compile: true}", "See [GPU features](../concepts/features.md)."]
  require: ["[flash-attn]", "It is for a Dockerfile row or an image row. Each of these packages must import too."]
  optional: ["[bitsandbytes]", "They need not load or import either. A problem with one gives only a warning."]
  without: ["[onnxruntime]", "This example suits a row that installs `onnxruntime-gpu`."]
  compiler: ["false", "By default the image has them if a package compiles at run time. A package that runs nvcc gets nvcc too, unless this is false."]
  apt: ["[ffmpeg]", "They are not locked, so each build takes their updates. Pin one as `name=version`."]
  copy:
    - "{src: /app/src, config.toml: .}"
    - |-
      A relative destination starts at `workdir`. As Docker does, imgbuild obeys the `.dockerignore` beside the matrix and keeps permissions.
      It leaves out `.git`, `__pycache__`, virtual environments and the files that imgbuild writes.

      [A secret](../concepts/passed.md#it-holds-no-secret) fails the cell, and so does a file that changes between being hashed and being sent.
  env: ['{APP_VERSION: "{release}"}', "Only `{release}` is expanded. Your `PATH` and `LD_LIBRARY_PATH` go in front of the image's own."]
  labels: ['{org.opencontainers.image.vendor: Example}', "Values may hold [placeholders](../concepts/tags.md#placeholders)."]
  user: [app, "Write a name or a UID, with or without `:group`. A missing account is created."]
  workdir: [/app, "It is an absolute path, and `user` owns it."]
  command: ["[python, train.py]"]
  tests: ["[pytest -q, [/app/server, --version]]", "A string runs in a shell, and a list runs with no shell. They run as `user`."]
  gpu_tests: ["[pytest tests/gpu]", "They have the same forms as `tests`. See [test on GPUs](../guides/test-on-gpus.md)."]
  tested_on: ["[T4, H100]", "Each must be in `archs`."]
  index: ['"https://${USER}:${TOKEN}@packages.example.com/simple"', "Write its credentials as `${VARIABLE}`."]
  wheel: [dist/torch-2.6.0-cp311-cp311-linux_x86_64.whl, "It is measured like any other wheel. For `tfjs-node` and `libtensorflow`, it is a TensorFlow wheel."]
  devel: ["true", "It keeps TensorFlow's headers and libclang. With `dockerfile`, it adds gcc and nvcc too."]
