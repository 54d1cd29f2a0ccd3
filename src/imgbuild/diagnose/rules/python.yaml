# Python packages that do not fit together. `Rule` in ../logs.py explains the keys.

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
  dockerfile_fix: >-
    For TensorFlow before 2.9, install "protobuf<3.21" in {dockerfile}.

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
  dockerfile_fix: >-
    In {dockerfile}, install "numpy<2"; for TensorFlow before 2.4, "numpy<1.20".

- id: executable-stack
  cause: executable-stack
  weight: 100
  match:
    - (?P<library>[a-z0-9_.+-]{1,80}\.so[.0-9]{0,12}):? cannot enable executable stack
    - cannot enable executable stack
  message: a library asks for an executable stack, which glibc 2.41 and later refuse
  fix: >-
    Use a later release of its package, or a `base` with an older glibc, such as
    debian:bookworm-slim. `patchelf --clear-execstack` on the library mends it too.
  dockerfile_fix: >-
    Use a later release of its package, or start {dockerfile} FROM an image with an older glibc,
    such as debian:bookworm-slim. `patchelf --clear-execstack` on the library corrects it too.

- id: glibc
  cause: glibc-too-old
  weight: 100
  match:
    - version glibc_(?P<needed>2\.[0-9]{1,2})[.0-9]* not (found|defined)
    - (requires?|needs?) glibc (version )?(>=? ?)?2\.\d+|glibc (version )?(is )?too old
  message: a library was built for a newer glibc than the system has
  detail: a library needs glibc {needed}, and the system's is older
  fix: >-
    Use a newer `base` (Debian 12 has glibc 2.36, and Ubuntu 24.04 has 2.39), or compile the package
    for yours with `from_source`.
  dockerfile_fix: >-
    Start {dockerfile}'s last stage FROM a newer image (Debian 12 has glibc 2.36, and Ubuntu 24.04
    has 2.39), or compile the package on its base.

- id: symbol-clash
  cause: symbol-clash
  weight: 97
  match:
    - 'commandline error: option .{1,60} registered more than once'
    - inconsistency in registered commandline options
    - generic_type:? type .{1,60} is already registered
    - file already exists in database
    - 'omp: error #15: initializing lib'
    - cannot allocate memory in static tls block
    - segmentation fault.{0,300}in create_module.*triton/knobs\.py
  message: two packages each bring a copy of one library, and the second one to load fails
  fix: >-
    Import them in the other order, or use other releases. A build imports the row's packages in one
    process, and `imgbuild matrix check` knows the commonest pairs.
  dockerfile_fix: >-
    Import them in the other order, or install other releases in {dockerfile}.

- id: dependency
  cause: python-dependency
  weight: 75
  unless: [platform]
  match:
    - str object has no attribute decode
    - module (gast|ml_dtypes|jax(?P<but>lib)?|keras|tensorflow)[a-z_.]* has no attribute
    - no module named (pkg_resources|distutils|imp(?P<but>[a-z])?|keras|tf_keras|tensorflow\.|numpy|imghdr)
    - cannot import name [a-z_0-9]{1,40} from (typing_extensions|keras|tensorflow|pkg_resources|jax|markupsafe|jinja2)
    - another metric with the same name already exists
    - version of keras is keras 3
    - jaxlib (is )?version .{1,12}(but this version of jax requires|is newer than and incompatible)
    - operator torchvision::nms does not exist
    - undefined symbol:? _z[a-z]{0,2}\d{1,2}(c10|at|torch|tensorflow|absl|caffe2)
    - version (glibcxx|cxxabi)_[0-9.]+ not found
    - (no matching distribution found|resolutionimpossible|no solution found when resolving)
    - could not find a version that satisfies
    - is not a supported wheel on this platform
    - unable to convert function return value to a python type
    - cannot import name [a-z_0-9]{1,40} from (torch|numpy|scipy|ml_dtypes|google\.protobuf)
    - module scipy\.linalg has no attribute
    - but you(ll)? have .{1,40} which is incompatible
    - couldnt load custom c\+\+ ops
    - 'lib(torch|c10)[a-z_]*\.so: cannot open'
    - undefined symbol:? ijit_notifyevent
    - xformers cant load c\+\+/cuda extensions
    - undefined symbol:? (torch_|aoti_torch_|_z[a-z]{0,2}\d{1,2}(caffe2|pybind11|torch)|thpvariable|_?py[a-z]{3,})
    - operator (torch(vision|audio|codec)|xformers|_c)::[a-z_0-9]+ does not exist
    - _opnamespace .{1,30} object has no attribute
    - (?P<but>\. the )?pytorch version \([0-9.+a-z]+\) is not compatible with this version of
    - requires flash-attention version .{1,40}but got
    - (mmcv|mmengine)==[0-9.a-z]+ is used but incompatible
    - 'could not load this library: .{1,200}(torchaudio|torchvision)'
    - disabling (pytorch|tensorflow|jax) because .{1,40}is required but found
    - no module named (torch|flash_attn_2_cuda|vllm\._c)
    - is required for a normal functioning of this module
    - cannot find a working triton installation
  message: a package is missing, or does not fit the versions beside it
  fix: >-
    Add or pin the package that the line names under `packages`, and lock again. Leave a framework's
    extension unpinned, and the lock takes the release that was built for it.
  dockerfile_fix: >-
    In {dockerfile}, install or pin the package that the line names. A framework's extension must be
    the release that was built for that framework.

- id: no-home
  cause: user-has-no-home
  weight: 90
  match:
    - 'getpwuid\(\): uid not found'
    - no username set in the environment
    - 'cannot cache function .{1,80}no locator available'
    - '(permission denied|read-only file system):? (/nonexistent|(/root|/home/[a-z0-9_.-]{1,40})?/\.(cache|triton|config|local|cupy|nv|keras))'
    - permissionerror at /\.cache
    - could not determine home directory
  message: the container's user has no account, or no home that it can write to
  fix: >-
    Start it with `-e HOME=/tmp -e USER=app`, and on a read-only root with a writable /tmp. In an
    image that imgbuild has sealed, Python does this by itself.

- id: import
  cause: python-dependency
  weight: 20
  unless: [cpu-build]
  match:
    - '(modulenotfounderror|importerror): (no module named|cannot import name)'
    - '(?P<but>(warn|optional|skipping|could not import|unable to|fall)[a-z]*.{0,80})?no module named [a-z_]'
    - 'module [a-z_.0-9]{1,60} has no attribute [a-z_]'
    - cannot import name [a-z_0-9]{1,60} from [a-z_]
  message: a package is missing, or is of another version than this code expects
  fix: Add or pin the package that the line names under `packages`, and lock again.
  dockerfile_fix: >-
    In {dockerfile}, install or pin the package that the line names.
