# What compiles kernels, in a build or at run time. `Rule` in ../logs.py explains the keys.

- id: libdevice
  cause: libdevice-missing
  weight: 98
  row: true
  match:
    - libdevice(\.10\.bc|\.compute_\d+\.10\.bc| file)?:? (not found|is required|no such file)(?P<but>.{0,200}using tritons bundled)?
    - (cant|cannot|could not|unable to|failed to) (find|locate|open) libdevice
    - missing libdevice
    - no such file or directory.{0,80}libdevice
  message: XLA cannot find libdevice, which it needs to compile kernels
  fix: >-
    Install NVIDIA's nvidia-cuda-nvcc wheel, and set XLA_FLAGS=--xla_gpu_cuda_data_dir to the folder
    that holds nvvm/libdevice.

- id: ptxas-old
  cause: ptxas-missing
  weight: 99
  row: true
  match:
    - ptxas does not support cc
    - ptxas.{0,40} too old
    - value sm_\d+a? is not defined for option gpu-name
    - unsupported \.version \d+\.\d+; current version is
    - you are using ptxas .{1,12}, which is older than
    - ptxas .{1,12} has a bug that we think can affect xla
  message: the ptxas that was found is too old for {gpu}
  fix: Put a newer one first on PATH; NVIDIA's nvidia-cuda-nvcc wheel has it.

- id: ptxas
  cause: ptxas-missing
  weight: 94
  row: true
  match:
    - (couldnt|could not|failed to|cannot|unable to) (get|invoke|launch|find|run)( a suitable version of)? (ptxas|nvlink)
    - no ptx compilation provider is available
    - (ptxas|nvlink):? (not found|no such file|command not found)
    - no such file or directory:? .{0,80}ptxas
    - relying on driver to perform ptx compilation
    - cant find ptxas
    - running ptxas --version returned
    - ptxas (binary )?(is|was) not (found|available)
  message: XLA cannot find ptxas, which it needs to compile kernels
  fix: Install NVIDIA's nvidia-cuda-nvcc wheel, and put its bin folder on PATH.

- id: compiler
  cause: compiler-missing
  weight: 93
  match:
    - failed to find c compiler|no working c\+\+ compiler found|invalidcxxcompiler
    - (command|unable to execute) [a-z0-9_/-]{0,40}(gcc|g\+\+|cc|c\+\+)( failed)?:? no such file
    - no such file or directory:? (/usr/bin/)?(gcc|g\+\+|c\+\+|ninja|x86_64-linux-gnu-g)
    - (gcc|g\+\+|c\+\+|ninja):? (command not found|not found|no such file or directory)
    - command \[which, c\+\+\] returned non-zero
    - no cmake_(c|cxx)_compiler could be found|cmake_(c|cxx)_compiler not set
    - (cannot execute|error trying to exec) cc1(plus)?
    - ninja is required to load c\+\+ extensions
    - 'fatal error: (python|stdlib|stdio)\.h: no such file'
    - no acceptable c compiler found|linker cc not found|failed to preprocess host compiler properties
    - due to ninja not being installed
  message: a package compiles code, and the compiler or one of its tools or headers is missing
  fix: >-
    Set `compiler: true` in the row, and add ninja to `packages` if the line names it. Outside
    imgbuild, install gcc, g++ and Python's headers.
  dockerfile_fix: >-
    In {dockerfile}, install gcc, g++ and Python's headers, and ninja if the line names it.

- id: nvcc
  cause: nvcc-missing
  weight: 93
  match:
    - nvcc was not found|(could not|cannot|unable to|failed to) (find|locate) nvcc
    - nvcc(:| is| executable| binary)? (not found|command not found|no such file|could not be (found|located))
    - no such file or directory:? [a-z0-9_./:-]{0,80}nvcc
    - cuda_home (environment variable )?(is not set|does not exist|is none|not found)
    - cannot find cuda_home|cuda_home and cuda_path.{0,20}not set
    - no cmake_cuda_compiler could be found|cuda toolkit not found|could not find cudatoolkit
    - specify cuda_?toolkit_root(_dir)?|no cuda toolset found|cuda compiler not found
    - 'fatal error: (cuda|cuda_runtime|cuda_runtime_api|cusparse|cublas_v2)\.h: no such file'
    - no runnable cuda toolkit was found|cannot find cuda toolkit|(nvcc|cuda_home) is required to build
  message: a package compiles CUDA code, and nvcc or CUDA's headers are missing
  fix: >-
    Name the package under `packages` and `from_source`, and imgbuild compiles it with an nvcc for
    the row's CUDA. FlashInfer and others that are known to run nvcc get it in the image, unless
    `compiler: false`. For any other, use a `base` that has that CUDA's nvcc.
  dockerfile_fix: >-
    Start that stage of {dockerfile} FROM an image with this CUDA's nvcc, such as nvidia/cuda's
    devel.

- id: arch-list
  cause: arch-list-unset
  weight: 96
  match:
    - arch_list\[-1\] \+= \+ptx
    - in _get_cuda_arch_flags.{0,400}(indexerror|found no nvidia driver|no cuda gpus)
    - (cmake_)?cuda_architectures is (empty for target|set to native, but no)
    - cmake_cuda_architectures must be (non-empty|set|valid)
    - failed to detect a default cuda architecture
    - unsupported gpu architecture compute_(\D|$)
    - unknown compute capability\. specify the target|no (cuda )?gpus found\. please specify the target gpu
    - no target compute capabilities
  message: a build looked for a GPU to compile for, and a build has none
  fix: >-
    Name the package under `packages`, and imgbuild compiles it for the row's `archs`. In a
    Dockerfile, set TORCH_CUDA_ARCH_LIST, or CUDAARCHS for CMake.
  dockerfile_fix: >-
    In {dockerfile}, set TORCH_CUDA_ARCH_LIST, or CUDAARCHS for CMake.
