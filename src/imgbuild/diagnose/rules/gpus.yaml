# The GPU against the build: its kernels and its memory. `Rule` in ../logs.py explains the keys.

- id: amd
  cause: not-nvidia
  weight: 110
  match:
    - 'hip error:|hiperror[a-z]{3,}|hip_error_[a-z]{3,}|no hip gpus are available'
    - rocblas error|miopen(\(hip\))?:? error|miopenstatus[a-z]{3,}|hsa_status_error|hipblas(lt)?_status_
    - 'lib(amdhip64|hsa-runtime64|rocblas|miopen|hipblas)\.so[.0-9]{0,8}: cannot open'
    - unable to find code object for all current devices
  message: this error is from ROCm, for AMD's GPUs, which imgbuild does not judge
  fix: >-
    See AMD's list of supported GPUs for your ROCm. To release such an image, give its Dockerfile a
    row with `archs: [none]`. On an NVIDIA GPU, install a CUDA build in its place.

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
  fix: >-
    Put the GPU in the row's `archs`; `imgbuild matrix check` names a version that supports it.
  dockerfile_fix: >-
    In {dockerfile}, install a build of torch with kernels for this GPU, and put the GPU in the
    row's `archs`.

- id: no-kernel
  cause: no-kernel-for-gpu
  weight: 85
  row: true
  unless: [arch-list, amd]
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
    - (this )?kernel only supports sm_?\d+
    - requires (a )?(gpu|device) with (compute )?capability
    - has no kernels in this image
    - invalid value for --gpu-architecture
    - unknown cuda arch
    - only supports (ampere|turing|hopper) gpus or newer
    - gpu, which is not (yet )?supported (by this|in this version of the) container
    - 'cannot select: intrinsic %llvm\.nvvm'
    - is not compatible with paddle installation with arch|mismatched gpu architecture
    - target gpu sm \d+ is not supported|unsupported sm:? 0x\d
    - engine plan file is generated on an incompatible device
    - but your gpu has capability \(\d+, \d\) \(too (old|new)\)
    - flash ?attention.{0,30}(only supports|requires) .{0,30}(ampere|hopper|sm ?\d|compute capability)
    - expected is_sm\d+x? (\|\| is_sm\d+x? )*to be true
    - flashinfer requires (gpus with )?sm\d+
    - 'compute capability \d+\.\d\)? or (newer|higher|later|above) (architecture )?is required'
    - 'cuda error \(.{0,200}/hopper/[a-z_]+\.h:\d+\): invalid argument'
    - triton only supports devices of cuda capability
    - no compiled cutlass_[a-z0-9_]+ for (a compute capability|cuda device capability)
    - has no device code compatible with cuda arch
    - was not compiled with any cuda architectures <= \d
    - cuda error:? (209|named symbol not found)|error named symbol not found at line
    - 'cutlass[fb]: no kernel found to launch'
    - unsupported cuda architecture:? sm|no supported cuda architectures found
    - (gpu|device) with compute capability [0-9.]+ is not supported
    - compute capability (< ?)?\d+\.\d.{0,40}is (not|no longer) supported(?P<but>.{0,40}fall(ing)? back)?
    - (rapids|cudf).{0,40}requires .{0,60}(volta|compute capability)|a gpu with nvidia volta.{0,60}is required
    - has no kernels for .{1,60}so its gpu operations will fail
    - arch conditional mma instruction used without targeting
    - cudaerrorsymbolnotfound|invalid device symbol
    - compute capability .{1,12}is less than the minimum supported by nvrtc
    - device .{1,40}has compute capability < 
    - unsupported compute capability.{0,12}supported
    - must be on a cuda device with compute capability >
    - operation is not supported before sm_\d
  message: the build has no kernels for {gpu}
  fix: >-
    Put the GPU in the row's `archs`, and `imgbuild matrix check` names the package that lacks it
    and a way out. `imgbuild audit IMAGE --arch GPU` does so for any image.
  dockerfile_fix: >-
    In {dockerfile}, install a build with kernels for this GPU, or compile with it in
    TORCH_CUDA_ARCH_LIST or CMAKE_CUDA_ARCHITECTURES. Put the GPU in the row's `archs`.

- id: generation
  cause: no-kernel-for-gpu
  weight: 52
  unless: [dtype]
  match:
    - 'error: .{0,120}(requires|needs|only supported on|supports only) (an? )?(cuda |nvidia )?(sm_?\d{2,3}|ampere|hopper|blackwell|compute capability)'
  message: the kernel that was asked for does not exist for {gpu}
  fix: Choose another back end or attention in the program, or run on a GPU that the line names.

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
  fix: >-
    Use a build with compiled kernels for this GPU: put it in the row's `archs`.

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
    - ran out of memory trying to allocate(?P<but>.{0,80}is not a failure)?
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
    - cuda failed with error out of memory
    - free memory on device .{0,60}is less than desired gpu memory utilization
    - larger than the (available kv cache memory|maximum number of tokens that can be stored in kv cache)
    - cudamalloc failed|failed to allocate cuda\d buffer
    - out of memory error on gpu \d
    - 'std::bad_alloc: (out_of_memory|cuda error)'
    - 'error code 2: outofmemory|cuda runtime \(out of memory\)'
    - allocation on device 0 would exceed
    - out of memory at line \d+ in file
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

- id: cpu-build
  cause: cpu-only-build
  weight: 100
  row: true
  match:
    - not compiled with cuda (enabled|support)
    - not (built|compiled|linked) with (cuda(?P<but>kernel)?|gpu|support for cuda)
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
    - (xformers|operator) wasnt (built|build) with cuda support
    - compiled without (gpu|cuda) support
    - cannot use gpu because you have installed cpu version|not compiled with (gpu|cuda)
    - gpu tree learner was not enabled|cuda tree learner was not enabled
    - module faiss has no attribute (standardgpuresources|gpuindex|index_cpu_to)
    - not compiled with gpu offload support|no usable gpu found.{0,200}compiled without
    - failed to load custom c\+\+ ops\. running on cpu mode only
    - implementation for device cuda:\d not found
    - is not compiled with gpu support
    - no cuda support\. .{0,40}opencv|the library is compiled without cuda support
    - (please )?(re)?(compile|build|install) .{0,40}with -d[a-z_]{0,40}(gpu|cuda)=(on|1|true)
    - 'available providers:? \[? ?(azureexecutionprovider, ?)?cpuexecutionprovider[],.]{0,4}fall(ing)? ?back'
    - (was|is) (not compiled|not built) (with|for) (cuda|gpu)(?P<but>kernel|arch|-aware|aware)?
    - (cuda|gpu) (support|backend) (is|was) not (enabled|compiled|built|available in this)
    - built without (cuda|gpu)(?P<but>direct|-aware)?
    - device api (cuda|gpu) is not enabled|compile with use_cuda=1
    - 'operator [a-z]{1,30} does not support cuda device'
  message: the installed build has no GPU support
  fix: >-
    Install its CUDA build, and uninstall the CPU one first, since they share their files. In a
    matrix, name the CUDA build under `packages` and the CPU one under `without`; for a package that
    is compiled, set its CUDA switch in `build_env`.
  dockerfile_fix: >-
    In {dockerfile}, install its CUDA build, and uninstall the CPU one first, since they share their
    files.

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

- id: dtype
  cause: dtype-unsupported
  weight: 97
  match:
    - (bfloat16|bf16|fp[48]|float8|tf32).{0,20}only supported (on|for|with) (gpus|compute|cuda|sm|amp|hop|a100)(?P<but>.{0,200}(default to|fall(ing)? back))?
    - (device|gpu|setup|hardware) does(nt| not) support (bf16|bfloat16|fp8|float8|tf32)(?P<but>.{0,60}fall(ing)? back)?
    - (bf16|bfloat16|tf32|fp[48]).{0,40}requires (an? )?(gpu )?(with )?(ampere|ada|hopper|blackwell|(compute|cuda) capability|sm_?\d)(?P<but>.{0,200}(default to|fall(ing)? back))?
    - (fp8e[45][a-z0-9]{0,4}) (data type is )?not supported (in this architecture|on cuda arch)
    - conversion (from/to )?f8e[45]m[23][a-z]{0,4} is only supported on compute capability
    - feature .{0,30}(bf16|e4m3|e5m2).{0,30}requires \.target sm_\d
    - (_scaled_mm|fp8 (execution|quantization)).{0,40}(only supported on|compute capability)
    - compute capability [0-9.]+ or higher (is )?required for (fp8|mxfp8|nvfp4)
    - quantization (method|scheme) .{0,30}is not supported for the current gpu
    - requested (int8|float16|bfloat16)[a-z0-9_]{0,10} compute type, but the target device
    - (bf16|bfloat16) is (only|not) supported on (a100|this|the current|your)
    - does not support bfloat16 compilation natively(?P<but>, skipping)?
    - fp16 is not supported on this (gpu|device)|type (bf16|fp16) is not supported on this (device|platform)
  message: "{gpu} cannot compute in the number type that was asked for"
  fix: >-
    Ask the program for float16 or float32, or for another quantisation. bfloat16 and TF32 need
    sm_80, and FP8 needs sm_89; no build changes that.
