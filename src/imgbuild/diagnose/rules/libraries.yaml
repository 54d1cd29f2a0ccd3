# Libraries that are missing, or of another version. `Rule` in ../logs.py explains the keys.

- id: library
  cause: cuda-library-mismatch
  weight: 88
  row: true
  match:
    - '(?P<library>lib(cudart|cublas(lt)?|cufft|curand|cusolver|cusparse(lt)?|nccl|nvrtc-builtins|nvjitlink|nvtoolsext|cufile|nvshmem_host|nvjpeg|npp[a-z]{1,4}|cutensor)\.so[.0-9]{0,12}):? (cannot open|=> not found|not found|is not found|version)'
    - (not|nt|failed to|unable to) (load|open|find)( the)?( dynamic| cuda| shared)? library:? (?P<library>lib(cudart|cublas(lt)?|cufft|curand|cusolver|cusparse)\.so[.0-9]{0,12})
    - '(?P<but>dlerror:)?(?P<library>libnvrtc\.so[.0-9]{0,12}):? (cannot open|=> not found|not found|is not found|version)'
    - '(importerror|oserror): (?P<library>libcupti\.so[.0-9]{0,12})'
    - failed to open (?P<library>libnvrtc-builtins\.so[.0-9]{0,12})
    - lib((?P<but>cudnn)|cu|nv|nccl)[a-z]{0,12}\.so\.\*\[0-9\] not found
    - (cudart|cublas|cufft|curand|cusolver|cusparse)64_\d+\.dll.{0,40}not found
    - could not find (cudart|cublas)64_\d+\.dll
  message: a CUDA library that the build needs is missing, or of another version
  detail: the build needs {library}, which is missing or off the loader's path
  fix: >-
    Install the CUDA that the build was made for; a newer one does not stand in. In a matrix, name
    the package under `packages` with no version, and `imgbuild matrix lock` finds a set that fits.
    `imgbuild audit` shows whether the file is absent or only off the path.
  dockerfile_fix: >-
    In {dockerfile}, install the CUDA that the build was made for; a newer one does not stand in.
    `imgbuild audit` shows whether the file is absent or only off the path.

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
    - configured cuda binary not found|could not find the bitsandbytes cuda binary
    - 'required library version not found: libbitsandbytes|cuda version mismatch'
    - installed cuda version [0-9.]+ does not match the version torch was compiled with
    - (cudart|libcudart|libcublas)[a-z]*\.so.{0,12}(is )?not found or cannot be loaded
    - cupy failed to load lib(?P<but>cudnn)?
    - the third-party dynamic library \((?P<library>lib(cublas|cudart|cusolver|curand|cufft|cusparse|nccl)[a-z.0-9]{0,20})\)
    - failure finding lib(nvrtc|nvjitlink|cublas|cudart|nvvm)
    - libnvvm(\.so)? cannot be found
    - '(importerror|oserror): (?P<library>libnv(infer|onnxparser)[a-z_]{0,20}\.so[.0-9]{0,12})'
    - cuda extensions are being compiled with a version of cuda that does not match
    - cannot find (the )?cuda headers|cannot open source file (cuda_fp16|vector_types)\.h
    - libcudart is not loaded in the current process|(nvrtc load failed|nvvm not found) (while|after) inferring
  message: the installed CUDA is not the one that the build was made for
  fix: >-
    Install exactly that CUDA, and take other copies off LD_LIBRARY_PATH. In a matrix, name the
    package under `packages` with no version, and `imgbuild matrix lock` finds a release for the
    row's CUDA.
  dockerfile_fix: >-
    In {dockerfile}, install exactly that CUDA, and take other copies off LD_LIBRARY_PATH.

- id: library-hint
  cause: cuda-library-mismatch
  weight: 50
  row: true
  unless: [library, library-symbol, cudnn, cudnn-missing, no-driver]
  match:
    - cannot dlopen some gpu libraries
    - failed to create cudaexecutionprovider
    - cuda_path is set but cuda wasnt able to be loaded
    - failed to load onnxruntime_providers_cuda|onnxruntime_providers_cuda\.dll
    - skipping registering gpu devices
    - failed to load library .{0,100}libonnxruntime_providers_cuda
    - cuda setup failed despite gpu being available
    - could not load bitsandbytes native library
    - 'libbitsandbytes_cpu\.so: undefined symbol'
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
    - libcudnn[a-z_]*\.so[.0-9]*:? undefined symbol(?P<but>:? cu(tensormap|getproc|library|launch|mem))?
    - version libcudnn[a-z_]*\.so[.0-9]* not defined
    - could not find cudnn[a-z_0-9]{4,60} in cudnn dso
    - cudnn_status_(not_supported_)?sublibrary_(unavailable|loading_failed)
  message: the cuDNN that was loaded is not one that the build accepts
  detail: cuDNN {loaded} was loaded, but the build was made with {built}
  fix: >-
    Install the build's major version with a minor no older, and remove other copies. In a matrix,
    leave `cudnn` out.
  dockerfile_fix: >-
    In {dockerfile}, install the build's major version of cuDNN with a minor no older, and remove
    other copies.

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
    - the third-party dynamic library \(libcudnn
    - cannot load cudnn shared library
    - cupy failed to load libcudnn
  message: the cuDNN that the build needs is missing
  detail: the build needs {library}, which is missing or off the loader's path
  fix: >-
    Install that major version of cuDNN; 7, 8 and 9 do not stand in for each other. In a matrix,
    name the package that needs it under `packages` with no version, and lock again.
  dockerfile_fix: >-
    In {dockerfile}, install that major version of cuDNN; 7, 8 and 9 do not stand in for each other.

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

- id: torchcodec
  cause: system-library-missing
  weight: 40
  unless: [dependency, library, library-symbol, system-library]
  match: [could not load libtorchcodec]
  message: TorchCodec did not load, most often for want of FFmpeg's libraries
  fix: "Add `apt: [ffmpeg]` to the row. If they are there, leave torchcodec unpinned and lock again."
  dockerfile_fix: >-
    In {dockerfile}, add `RUN apt-get install -y ffmpeg`. If FFmpeg is there, install the release of
    torchcodec that was built for your torch.

# The loader's line alone, as people paste it. Frameworks print it too, for what they can do without.
- id: bare-library
  cause: system-library-missing
  weight: 15
  apt: true
  unless: [no-driver, system-library, torchcodec, amd]
  match:
    - '((?P<but>(dlerror:|warning.{0,120}|(failed to|could not) load.{0,120})lib|lib(cu|nv|nccl|npp|torch|c10|tensorflow|python|mkl|bitsandbytes))[a-z0-9_+.-]{0,50}|(?P<library>lib[a-z0-9_+.-]{1,40}\.so[.0-9]{0,12})): cannot open shared object file'
  message: a library of the system is missing
  detail: the system's {library} is missing
  fix: Add the Debian package that has it to `apt`.
  dockerfile_fix: >-
    In {dockerfile}, install the system package that has it.

- id: system-library
  cause: system-library-missing
  weight: 84
  apt: true
  unless: [no-driver]
  match:
    - '(importerror|oserror|shared libraries): ((?P<but>lib(cu(d|blas|fft|file|rand|solver|sparse|pti|tensor)|nv|nccl|npp|torch|c10|tensorflow|python|mkl|bitsandbytes))[a-z0-9_+.-]{0,40}|(?P<library>lib[a-z0-9_+.-]{1,40}\.so[.0-9]{0,12})): cannot open'
    - (cannot|could not) load library (?P<library>lib(sndfile|sox|asound|portaudio|osmesa|egl|gl)\.so[.0-9]{0,8})
    - (?P<library>libav(util|codec|format)\.so)[.0-9]{0,8}:? cannot open(?P<but>.{0,300}ffmpeg extension is not available)?
    - (sndfile|portaudio) library not found|unable to load (egl|opengl|osmesa) library
    - no such file or directory:? (ffmpeg|ffprobe)|ffmpeg (was not found|is not installed)
    - could not load the qt platform plugin xcb
    - unable to find an ffmpeg installation
  message: a library or program of the system is missing
  detail: "{library} is missing: a package links it, and does not bring it"
  fix: >-
    Add the Debian package that has it to the row's `apt`; `apt-file search` names it.
    If it is your own library, add its folder to LD_LIBRARY_PATH.
  dockerfile_fix: >-
    In {dockerfile}, install the system package that has it; `apt-file search` names it.
    If it is your own library, add its folder to LD_LIBRARY_PATH.

- id: solver-handle
  cause: cuda-library-mismatch
  weight: 72
  unless: [memory]
  match:
    - 'gpu(solverdn|sparse|blas)create\(.{0,20}\) failed'
  message: a CUDA library could not be started, which is most often because it is missing
  fix: >-
    Run `imgbuild audit` on the image, which names a missing library. If none is missing, another
    process may have taken the GPU's memory.

- id: compressed-kernels
  cause: driver-too-old
  weight: 86
  match:
    - 'cuda error: device kernel image is invalid.{0,40}current device: \d+, in function ggml'
  message: the driver cannot read the kernels, which a newer CUDA has compressed
  fix: >-
    Update the driver to 550 or newer. If it is that new already, use a build with kernels for this
    GPU; `imgbuild audit IMAGE --arch GPU --driver VERSION` tells which is the case.
