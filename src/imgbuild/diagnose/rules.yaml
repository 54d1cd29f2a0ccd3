# What a log's lines mean. The heaviest matching rule comes first.
#
# Patterns are regular expressions in lower case. They are matched with all white space and quotes
# removed from both sides, so that a message is found wherever a terminal wrapped it.
#   detail   replaces `message` when the pattern that matched has all of its {groups}
#   unless   rules that, if they match too, explain this one away
#   row      a matrix row would help, so propose one for the GPU and framework in the log

- id: torch-arch
  cause: no-kernel-for-gpu
  weight: 100
  row: true
  match:
    - is not compatible with the current pytorch installation
    - pytorch no longer supports this gpu because it is too old
    - minimum (and maximum )?cuda capability supported by this (library|version of pytorch)
    - the current pytorch install supports cuda capabilities
    - does not include kernels for this gpu
    - which is too old to be supported by the triton gpu compiler
    - found gpu\d.{1,50}which (is of cuda capability|requires cuda_version)
  message: PyTorch was not built for {gpu}
  fix: Install a build that has kernels for it.

- id: no-kernel
  cause: no-kernel-for-gpu
  weight: 85
  row: true
  match:
    - no kernel image (is )?available
    - cuda_error_no_binary_for_gpu
    - no binary for gpu
    - cudaerror(nokernelimagefordevice|invalidkernelimage|invaliddevicefunction)
    - invalid device function
    - device kernel image is invalid
    - cuda_error_invalid_image
    - minimum required cuda capability is
    - (cudnn|cublas|cusolver|cusparse|curand)_status_(not_supported_)?arch_mismatch
    - cudnn version .{1,12} is not compatible with devices with sm
    - unsupported gpu architecture
    - ignoring (visible )?gpu device .{0,200}with cuda compute capability
    - 'cuda (failure|runtime error) \(?(209|48|98)\)? ?:'
    - kernel [a-z0-9_]{5,60} is for sm\d+-sm\d+, but was built for
    - target sm \d+ is not supported
    - this program was not compiled for sm
    - requires (a )?(gpu|device) with (compute )?capability
    - has no kernels in this image
    - invalid value for --gpu-architecture
    - unknown cuda arch
    - only supports (ampere|turing|hopper) gpus or newer
    - gpu, which is not (yet )?supported (by this|in this version of the) container
    - 'cannot select: intrinsic %llvm\.nvvm'
  message: the build has no kernels for {gpu}
  fix: Use a build that has them; `imgbuild audit IMAGE --arch GPU` shows what an image serves.

- id: jit-failed
  cause: no-kernel-for-gpu
  weight: 80
  row: true
  unless: [ptxas-old, ptx-version]
  match:
    - cuda_?error[_:]?invalid_?ptx
    - a ptx jit compilation failed
    - culaunchkernel.{0,200}cuda_error_invalid_handle
    - compatible with compute capability 12\.[01]
  message: the build reaches {gpu} only through PTX, which the driver refuses
  fix: Use a build with compiled kernels for this GPU.

- id: jit
  cause: slow-ptx-jit
  severity: warning
  weight: 60
  row: true
  match:
    - will be jit-compiled from ptx
    - was not built with cuda kernel binaries compatible
    - might incur unnecessary performance hits or extremely slow startup
    - would need minutes of ptx compilation
  message: kernels for {gpu} are compiled at start-up, which can take half an hour
  fix: Use a build with kernels for it, or keep CUDA_CACHE_PATH on a volume.

- id: driver-old
  cause: driver-too-old
  weight: 95
  row: true
  match:
    - nvidia driver on your system is too old
    - 'unsatisfied condition: cuda >= (?P<cuda>\d{1,2}\.\d)'
    - 'unsatisfied condition: (driver|brand)'
    - please update your driver to a newer version
    - cudaerrorcallrequiresnewerdriver
    - requires (a newer|nvidia) driver
    - minimum required nvidia driver
    - api call is not supported in the installed cuda driver
    - this container was built for nvidia driver release
    - has a driver too old for this image
    - cuda driver .{0,20}is too old
    - cuda driver version is older than the runtime
    - 'unsupported cuda version: driver'
    - undefined symbol:? cu(tensormap|getprocaddress|libraryload|launchkernelex|memcreate)
  message: the host's driver{driver} is older than this CUDA needs
  detail: the image demands CUDA {cuda}, which the host's driver{driver} does not reach
  fix: Update the host's driver, or use a build for an older CUDA.

- id: ptx-version
  cause: driver-too-old
  weight: 90
  row: true
  match:
    - provided ptx was compiled with an unsupported toolchain
    - cuda_?error_?unsupported_?ptx_?version
  message: the host's driver{driver} is too old to compile this build's PTX
  fix: Update it to the driver that was released with the build's CUDA.

- id: driver-behind-ptxas
  cause: driver-too-old
  severity: warning
  weight: 35
  match: ['nvidia drivers cuda version is .{1,8} which is older than']
  message: the driver{driver} is older than ptxas, so XLA compiles more slowly
  fix: Update the driver if compiling takes too long. Results are not affected.

- id: insufficient
  cause: driver-too-old
  weight: 70
  row: true
  match: &insufficient
    - driver version is insufficient
    - cudaerrorinsufficientdriver
    - cuda_error_insufficient_driver
    - possibly insufficient driver version
    - cuda (failure|error):? 35(?!\d)
  message: the driver{driver} may be older than this CUDA needs
  fix: >-
    Run `nvidia-smi` inside the container. If it works and shows a lower CUDA version than the
    build's, update the host's driver or use an older build.

- id: insufficient-absent
  cause: driver-not-mounted
  weight: 69
  unless: [driver-old, smi-works]
  match: *insufficient
  message: or there may be no driver at all, which CUDA reports in the same words
  fix: If `nvidia-smi` is missing inside the container, start it with `--gpus all`.

- id: no-driver
  cause: driver-not-mounted
  weight: 92
  match:
    - found no nvidia driver
    - 'lib(cuda|nvidia-ml)\.so(\.1)?: cannot open'
    - (not|nt|failed to|unable to) (load|open|find)( the)?( dynamic| cuda| shared)? library:? lib(cuda|nvidia-ml)\.so
    - libcuda\.so(\.1)? (=> not found|cannot found|not found)
    - unable to find libcuda\.so
    - kernel driver does not appear to be running
    - /proc/driver/nvidia/version does not exist
    - the nvidia driver was not detected
    - 'nvidia-smi:? (command not found|not found|executable file not found)'
    - couldnt communicate with the nvidia driver
    - couldnt find libnvidia-ml\.so
    - nvml ?(error:? |_)?(driver not loaded|shared library not found|drivernotloaded|librarynotfound)
    - 'cuinit: (unknown error \((303|-1)\)|.{0,50}unknown error \(303\))'
    - cuinit\(0\) failed:? unknown cuda error 303
    - cuda driver library cannot be found
    - no adapters were found
    - 'nvidia-container-cli(\.real)?: initialization error: (driver error|cuda error|cannot open|load library|driver rpc error)'
    - no nvidia driver is in the container
    - '/dev/nvidia[a-z0-9-]{1,10}:? (does not exist|no such file)'
    - could not load uvm kernel module
    - nvcuda\.dll not found
  message: there is no NVIDIA driver where this ran
  fix: >-
    Start the container with `--gpus all`, on a host where `nvidia-smi` works. To run on the CPU
    instead, use an imgbuild image: its import needs no driver.

- id: no-device
  cause: driver-not-mounted
  weight: 55
  match:
    - no cuda-capable device is detected
    - cuda_?error_?no_?device
    - no cuda gpus are available
    - no visible gpu devices
    - torch\.cuda\.is_available\(\) is false
    - 'failed to initialize nvml: (unknown error|gpu access blocked|insufficient permissions)'
    - no devices were found
    - cuinit:? .{0,30}cuda_error_unknown
    - cuda unknown error - this may be due to an incorrectly set up environment
    - cuda driver initialization failed
    - 'cuda (failure|runtime error) \(?(100|38|999)\)? ?:'
    - no supported devices found for platform cuda
    - could not find any cuda-capable
  message: the driver shows no GPU to this process
  fix: >-
    Check `--gpus all`, CUDA_VISIBLE_DEVICES and NVIDIA_VISIBLE_DEVICES. If it worked until the host
    slept or systemd reloaded, reload nvidia_uvm or restart the container.

- id: no-driver-hint
  cause: driver-not-mounted
  severity: warning
  weight: 30
  unless: [no-driver, library]
  match:
    - could not find cuda drivers on your machine
    - no gpu/tpu found, falling back to cpu
    - cant initialize nvml
    - no cuda runtime is found
    - cannot find -lcuda(?![a-z_]{0,2}(rt|devrt))
  message: no driver or CUDA runtime was found, so the CPU is used
  fix: Nothing, on a host with no GPU. Otherwise start the container with `--gpus all`.

- id: toolkit
  cause: container-toolkit-missing
  weight: 100
  match:
    - could not select device driver
    - unknown (or invalid )?runtime (specified|name):? nvidia
    - unresolvable cdi devices
    - failed to discover gpu vendor from cdi
    - nvidia-container-(runtime(-hook)?|cli|toolkit):? (executable file not found|no such file|command not found|did not terminate)
    - no runtime for nvidia is configured
    - runtimehandler nvidia not supported
    - 'nvidia-docker: command not found'
    - insufficient nvidia\.com/gpu
    - 'unknown flag: --gpus'
    - volume plugin nvidia-docker
    - amd cdi spec not found
    - 'unsupported config option for .{1,60}: runtime'
  message: the container engine cannot give out GPUs
  fix: >-
    Install the NVIDIA Container Toolkit, run `nvidia-ctk runtime configure` and restart the engine.
    Podman needs `nvidia-ctk cdi generate`, and Kubernetes the device plugin.

- id: toolkit-broken
  cause: container-toolkit-missing
  weight: 45
  unless: [driver-old, driver-mismatch, no-driver]
  match:
    - 'nvidia-container-cli(\.real)?: (mount|container|ldcache|device|detection|initialization) error'
    - error (running|executing) (prestart )?hook.{0,200}nvidia
  message: the container toolkit failed to put the driver in the container
  fix: Check `nvidia-smi` on the host, update the toolkit, and restart the engine.

- id: driver-mismatch
  cause: driver-library-mismatch
  weight: 100
  match:
    - forward compatibility was attempted
    - driver/library version mismatch
    - unsupported display driver ?/ ?cuda driver combination
    - cuda_?error_?(system_?driver_?mismatch|compat_?not_?supported|stub_?library)
    - does not match dso version
    - 'api mismatch: the client has the version'
    - cuda driver is a stub library
    - running the stub version of
    - always run with libnvidia-ml\.so that is installed with
    - 'libcuda\.so(\.1)?: (file too short|invalid elf)'
    - lib(cuda|nvidia-ml)\.so\.1:? file exists
    - cuinit:? (returned error|unknown error \() ?(80[34]|34)
    - nvml_?error_?lib_?rm_?version_?mismatch
  message: the libcuda in use does not belong to the kernel's driver
  fix: >-
    If `nvidia-smi` fails on the host too, the driver was updated: reboot. If not, remove the
    image's own libcuda (/usr/local/cuda/compat, or a stubs folder) from the library path.

- id: library
  cause: cuda-library-mismatch
  weight: 88
  row: true
  match:
    - '(?P<library>lib(cudart|cublas(lt)?|cufft|curand|cusolver|cusparse(lt)?|nccl|(?<!dlerror:lib)nvrtc(-builtins)?|nvjitlink|nvtoolsext|cufile|nvshmem_host|nvjpeg|npp[a-z]{1,4}|cutensor)\.so[.0-9]{0,12}):? (cannot open|=> not found|not found|is not found|version)'
    - (not|nt|failed to|unable to) (load|open|find)( the)?( dynamic| cuda| shared)? library:? (?P<library>lib(cudart|cublas(lt)?|cufft|curand|cusolver|cusparse)\.so[.0-9]{0,12})
    - '(importerror|oserror): (?P<library>libcupti\.so[.0-9]{0,12})'
    - failed to open (?P<library>libnvrtc-builtins\.so[.0-9]{0,12})
    - lib(cu(?!dnn)|nv|nccl)[a-z]{0,12}\.so\.\*\[0-9\] not found
    - (cudart|cublas|cufft|curand|cusolver|cusparse)64_\d+\.dll.{0,40}not found
    - could not find (cudart|cublas)64_\d+\.dll
  message: a CUDA library that the build needs is missing, or of another version
  detail: the build needs {library}, which is missing or off the loader's path
  fix: >-
    Install the CUDA that the build was made for; a newer one does not stand in. `imgbuild audit`
    names it, and shows whether the file is absent or only off the path.

- id: library-symbol
  cause: cuda-library-mismatch
  weight: 86
  row: true
  match:
    - cuda[a-z]{4,30} symbol not found
    - undefined symbol:? _*(nvjitlink|cublas|cusparse|cusolver|cuda[a-z]|nccl|cupti|nvrtc)
    - symbol [a-z0-9_]{4,50},? version lib(cublas|cudart|cusparse|nvjitlink)
    - compiled with different cuda (major )?versions
    - detected cuda version .{1,10} mismatches the version
    - outdated (cuda|cublas|cufft|cusolver|cusparse|cupti) installation found
    - unable to load (cuda|cublas|cufft|cusolver|cusparse|cupti)\. is it installed
    - found (cuda|cublas|cufft|cusolver|cusparse|cupti) version \d+, but jax was built against
    - error loading cuda libraries
    - (cusparse|cusolver|cublas|cufft) library was not found
    - version lib(cublas|cudart|cusparse|cusolver|cufft|nvjitlink)(lt)?\.so[.0-9]* not (found|defined)
    - version that does not match the version used to compile
  message: the installed CUDA is not the one that the build was made for
  fix: Install exactly that CUDA, and take other copies off LD_LIBRARY_PATH.

- id: library-hint
  cause: cuda-library-mismatch
  weight: 50
  row: true
  unless: [library, cudnn, cudnn-missing, no-driver]
  match:
    - cannot dlopen some gpu libraries
    - failed to create cudaexecutionprovider
    - cuda_path is set but cuda wasnt able to be loaded
    - failed to load onnxruntime_providers_cuda|onnxruntime_providers_cuda\.dll
    - skipping registering gpu devices
    - failed to load library .{0,100}libonnxruntime_providers_cuda
  message: a CUDA or cuDNN library did not load, so the GPU was skipped
  fix: "`imgbuild audit` on the image or environment names the library."

- id: cupti
  cause: cuda-library-mismatch
  severity: warning
  weight: 25
  match: ['not load dynamic library libcupti', 'cupti could not be loaded']
  message: CUPTI did not load, which only the profiler needs
  fix: To profile, install it and put its folder on LD_LIBRARY_PATH.

- id: cudnn
  cause: cudnn-mismatch
  weight: 100
  row: true
  match:
    - 'loaded runtime cudnn library: (?P<loaded>[0-9.]+)(\(compatibility version \d+\))? but source was compiled with:? (?P<built>\d+(\.\d{1,2}\.\d)?)'
    - loaded runtime cudnn library
    - cudnn version (incompatibility|mismatch)
    - cudnn_status_(sublibrary_)?version_mismatch
    - found cudnn version \d+, but jax was built against
    - outdated cudnn installation found
    - cudnn library needs to have matching major
    - undefined symbol:? (_z[a-z]{0,2}\d{1,2})?cudnn
    - libcudnn[a-z_]*\.so[.0-9]*:? undefined symbol(?!:? cu(tensormap|getproc|library|launch|mem))
    - version libcudnn[a-z_]*\.so[.0-9]* not defined
    - could not find cudnn[a-z_0-9]{4,60} in cudnn dso
  message: the cuDNN that was loaded is not one that the build accepts
  detail: cuDNN {loaded} was loaded, but the build was made with {built}
  fix: Install the build's major version with a minor no older, and remove other copies.

- id: cudnn-missing
  cause: cudnn-mismatch
  weight: 87
  row: true
  match:
    - '(?P<library>libcudnn[a-z_]{0,30}\.so[.0-9]{0,8}):? (cannot open|=> not found|not found)'
    - (not|nt|failed to|unable to) (load|open|find)( the)?( dynamic| cuda| shared)? library:? (?P<library>libcudnn[a-z_]{0,30}\.so[.0-9]{0,8})
    - unable to load (any of \{ ?libcudnn|cudnn)
    - cannot load symbol cudnn
    - cudnn_status_sublibrary_loading_failed
    - libcudnn\.so\.\*\[0-9\] not found
    - (not|nt) (load|locate|find) (dynamic )?(library )?cudnn[a-z_]*64_\d\.dll
  message: the cuDNN that the build needs is missing
  detail: the build needs {library}, which is missing or off the loader's path
  fix: Install that major version of cuDNN; 7, 8 and 9 do not stand in for each other.

- id: cudnn-start
  cause: cudnn-mismatch
  weight: 62
  row: true
  unless: [cudnn, cudnn-missing]
  match:
    - dnn library (is not found|initialization failed)
    - no dnn (support|in stream executor)
    - fail to find the dnn implementation
    - attempting to perform dnn operation using streamexecutor without dnn support
    - unable to find an engine to execute this computation
    - cudnn_backend_api_failed|cudnn_status_execution_failed
    - could not load symbol cudnn
  message: cuDNN did not start, most often because it is missing or older than the build's
  fix: Look above for the line that says why, or run `imgbuild audit`, which checks cuDNN.

- id: memory
  cause: gpu-memory
  weight: 90
  match:
    - cuda (error:? )?out of memory
    - cuda_error_out_of_memory
    - cudaerrormemoryallocation
    - cuda (runtime error \(2\)|failure 2) ?:? out of memory
    - (torch|cuda|memory)\.outofmemoryerror
    - oom when allocating tensor
    - 'resource_?exhausted(error)?:? .{0,80}(out of memory|oom|failed to allocate)'
    - ran out of memory trying to allocate(?!.{0,80}is not a failure)
    - (cublas|cudnn|cusolver|cusparse|cufft|curand)_(status_)?alloc(ation)?_failed
    - failed to allocate memory for requested buffer
    - dst tensor is not initialized
    - 'cudaerror_?[a-z]*: out of memory'
    - out of memory (while trying to allocate|allocating)
    - cuda (failure|error):? .{0,20}out of memory
    - failed to allocate [0-9.]+[gmk]i?b? \(\d+ bytes\) from device
    - 'failed\. status: out of memory'
    - '(cudamalloc[a-z]* failed:?|cudasuccess ?\(2 vs\. 0\)) out of memory'
    - available memory of \d+ is smaller than requested
    - no available memory for the cache blocks
  message: the GPU ran out of memory
  fix: >-
    Check `nvidia-smi` for other processes, and use a smaller batch. Stop frameworks from taking it
    all at once with TF_FORCE_GPU_ALLOW_GROWTH=true or XLA_PYTHON_CLIENT_PREALLOCATE=false.

- id: busy
  cause: gpu-memory
  weight: 64
  match: ['devices?(\(s\))? (is/are|are) busy or unavailable']
  message: the GPU is full, or another process holds it in exclusive mode
  fix: "`nvidia-smi` shows its users and its compute mode."

- id: handle-memory
  cause: gpu-memory
  weight: 66
  unless: [cudnn, cudnn-missing, memory]
  match: &handle
    - cudnn_status_(internal_error|not_initialized)
    - failed to get convolution algorithm
    - (cublas|cusolver)_status_(not_initialized|internal_error)
    - failed to create (cublas|cusolverdn|cusolver) (handle|instance)
    - blas (x?gemm|sgemm|xgemv) launch failed
    - unable to find a valid cudnn algorithm
    - no algorithm worked
    - failed to determine best cudnn convolution algorithm
    - attempting to perform blas operation using streamexecutor without blas support
    - cusolver internal error
  message: a CUDA library could not start, most often because all GPU memory was taken up front
  fix: >-
    Set TF_FORCE_GPU_ALLOW_GROWTH=true (JAX: XLA_PYTHON_CLIENT_PREALLOCATE=false), and stop other
    users of the GPU. If `nvidia-smi` shows free memory as it fails, the cause is another.

- id: handle-version
  cause: cudnn-mismatch
  weight: 58
  unless: [cudnn, cudnn-missing, cudnn-start, memory]
  match: *handle
  message: or cuDNN may be older than the build's
  fix: >-
    Look for a line that starts `Loaded runtime CuDNN library`, or run `imgbuild audit`. With this
    cause the error stays when memory is free.

- id: libdevice
  cause: libdevice-missing
  weight: 98
  row: true
  match:
    - libdevice(\.10\.bc|\.compute_\d+\.10\.bc| file)?:? (not found|is required|no such file)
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

- id: cpu-build
  cause: cpu-only-build
  weight: 100
  row: true
  match:
    - not compiled with cuda (enabled|support)
    - not (built|compiled|linked) with (cuda(?!kernel)|gpu|support for cuda)
    - backend cuda:? module jaxlib\.xla_extension has no attribute
    - cudaexecutionprovider is not (in available|available)
    - cannot initialize cuda without aten_cuda
    - asked to use cudaexecutionprovider.{0,60}but the available
    - could not run [a-z_:.0-9]{4,60} with arguments from the cuda backend
    - compiled without (gpu|cuda) support
    - backend cuda is not in the list of known backends
    - 'unknown backend:? (gpu|cuda)'
    - has no attribute (_cuda_setdevice|_cuda_getdevicecount)
    - 'is_(built_with_cuda|cuda_build)(\(\))?[:=,]+ ?false'
    - 'cuda used to build pytorch: (none|could not collect)'
  message: the installed build has no GPU support
  fix: Install its CUDA build, and uninstall the CPU one first, since they share their files.

- id: cpu-jaxlib
  cause: cpu-only-build
  weight: 100
  row: true
  # JAX also says this after its CUDA plugin has failed to start.
  unless: [library, library-symbol, cudnn, cudnn-missing, no-driver, no-device, driver-mismatch]
  match: [cuda-enabled jaxlib is not installed]
  message: JAX has no CUDA plugin
  fix: Install "jax[cuda12]" in place of jax.

- id: no-gpu-device
  cause: cpu-only-build
  weight: 40
  row: true
  unless: [library, library-hint, cudnn-missing, no-driver, no-device, no-kernel, driver-mismatch]
  match: ['assigned to [/a-z:0-9]{0,50}gpu:\d but available devices are']
  message: TensorFlow has no GPU, which may mean a CPU build, no driver or a missing library
  fix: "`imgbuild audit` tells the first and the last, and `nvidia-smi` in the container the second."

- id: instructions
  cause: cpu-instructions
  weight: 100
  match:
    - compiled to use [a-z0-9.]+ instructions, but these arent available
    - built using avx instructions, which your cpu
    - illegal (hardware )?instruction
    - (instruction non permise|ungültiger maschinenbefehl|instrucción ilegal|非法指令)
    - built with baseline optimizations.{0,80}but your machine doesnt support
    - trap invalid opcode
    - signal (4 )?\(?sigill
    - (exit|exited with)( code| status):? 132
    - cpu does not support x86-64-v\d
    - exec format error
  message: this CPU lacks instructions that the build uses, usually AVX
  fix: >-
    Look for avx in /proc/cpuinfo. In a virtual machine, pass the host's CPU through; emulation on
    Arm may have no AVX. Otherwise name your own build with `wheel`.

- id: protobuf
  cause: python-dependency
  weight: 96
  match:
    - descriptors cannot (not )?be created directly
    - generated code is out of date and must be regenerated
    - cannot import name (builder|runtime_version) from google\.protobuf
    - (incompatible|mismatched) protobuf gencode/runtime
    - module google\.protobuf[a-z_.]* has no attribute
    - unexpected keyword argument serialized_options
    - (messagefactory|symboldatabase) object has no attribute getprototype
  message: protobuf does not match the code that was generated for it
  fix: For TensorFlow before 2.9, install "protobuf<3.21". imgbuild's locks hold such caps.

- id: numpy
  cause: python-dependency
  weight: 96
  match:
    - compiled using numpy 1\.x cannot be run
    - _array_api not found
    - numpy\.(core|_core)\.(multiarray|umath|_multiarray_umath) failed to import
    - 'valueerror: numpy\.(dtype|ndarray|ufunc) size changed'
    - module compiled against (api|abi) version
    - module numpy has no attribute
    - was removed in the numpy 2\.0 release
    - cannot convert a symbolic (tf\.)?tensor .{0,120}to a numpy array
    - 'runtimeerror: numpy is not available'
  message: NumPy is not a version that the framework was built for
  fix: Install "numpy<2"; for TensorFlow before 2.4, "numpy<1.20". imgbuild's locks hold such caps.

- id: dependency
  cause: python-dependency
  weight: 75
  match:
    - str object has no attribute decode
    - module (gast|ml_dtypes|jax(?!lib)|keras|tensorflow)[a-z_.]* has no attribute
    - no module named (pkg_resources|distutils|imp(?![a-z])|keras|tf_keras|tensorflow\.|numpy|imghdr)
    - cannot import name [a-z_0-9]{1,40} from (typing_extensions|keras|tensorflow|pkg_resources|jax|markupsafe|jinja2)
    - another metric with the same name already exists
    - version of keras is keras 3
    - jaxlib (is )?version .{1,12}(but this version of jax requires|is newer than and incompatible)
    - operator torchvision::nms does not exist
    - undefined symbol:? _z[a-z]{0,2}\d{1,2}(c10|at|torch|tensorflow|absl|caffe2)
    - version (glibcxx|glibc|cxxabi)_[0-9.]+ not found
    - (no matching distribution found|resolutionimpossible|no solution found when resolving)
    - could not find a version that satisfies
    - is not a supported wheel on this platform
    - unable to convert function return value to a python type
    - cannot enable executable stack
    - cannot import name [a-z_0-9]{1,40} from (torch|numpy|scipy|ml_dtypes|google\.protobuf)
    - module scipy\.linalg has no attribute
    - but you(ll)? have .{1,40} which is incompatible
    - couldnt load custom c\+\+ ops
    - 'lib(torch|c10)[a-z_]*\.so: cannot open'
    - undefined symbol:? ijit_notifyevent
  message: a package is missing, or does not fit the versions beside it
  fix: Pin the package that the line names under `packages`, and lock again.

- id: import
  cause: python-dependency
  weight: 20
  unless: [cpu-build]
  match:
    - '(modulenotfounderror|importerror): (no module named|cannot import name)'
    - 'attributeerror: module [a-z_.0-9]{1,60} has no attribute'
  message: a package is missing, or is of another version than this code expects
  fix: Add or pin the package that the line names under `packages`, and lock again.

- id: harmless-factories
  cause: harmless
  match:
    - unable to register (cudnn|cufft|cublas) factory
    - computation placer already registered
    - all log messages before absl::initializelog
  message: TensorFlow prints this at every healthy import

- id: harmless-tensorrt
  cause: harmless
  match:
    - could not find tensorrt
    - cannot dlopen some tensorrt libraries
    - not load dynamic library libnvinfer
  message: TensorRT is optional, and the GPU works without it

- id: harmless-numa
  cause: harmless
  match:
    - numa node read from sysfs had negative value
    - could not (open file to read|identify) numa node
    - built without numa support
  message: the host reports no NUMA node, which changes nothing

- id: harmless-cpu
  cause: harmless
  match:
    - tensorflow binary is optimized (to use|with)
    - your cpu supports instructions that this tensorflow binary was not compiled to use
    - wasnt compiled to use [a-z0-9.]+ instructions, but these are available
    - onednn custom operations are on
    - could not initialize nnpack
  message: this is only about CPU speed

- id: harmless-backends
  cause: harmless
  match:
    - unable to initialize backend (tpu|rocm|tpu_driver|plugin)
    - is not a recognized feature for this target
    - not creating xla devices, tf_xla_enable_xla_devices not set
    - none of the mlir optimization passes are enabled
    - some nodes were not assigned to the preferred execution providers
    - skipping the delay kernel
    - slow_operation_alarm
    - the caller indicates that this is not a failure
    - registers are spilled to local memory
    - plan failed with a cudnnexception
    - applied workaround for cudnn issue
    - gpu device discovery failed
    - overriding (orig_value|allow_growth) setting because
  message: this is about an optional feature or a tuning step

- id: smi-works
  cause: harmless
  silent: true
  match: ['nvidia-smi [0-9.]+ driver version']
  message: nvidia-smi ran, so a driver is present
