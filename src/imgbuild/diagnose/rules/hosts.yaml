# The host: its driver, engine and CPU. `Rule` in ../logs.py explains the keys.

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
    - requires (a newer|nvidia) driver(?P<but>.{0,80}will be disabled)?
    - minimum required nvidia driver
    - api call is not supported in the installed cuda driver
    - this container was built for nvidia driver release
    - has a driver too old for this image
    - cuda driver .{0,20}is too old
    - cuda driver version is older than the runtime
    - 'unsupported cuda version: driver'
    - undefined symbol:? cu(tensormap|getprocaddress|libraryload|launchkernelex|memcreate)
    - detected cuda (runtime|driver) version is [0-9.]+.{0,60}(upgrade|update) your driver
    - insufficient cuda driver
    - cuda initialization failure with error:? 35
  message: the host's driver{driver} is older than this CUDA needs
  detail: the image demands CUDA {cuda}, which the host's driver{driver} does not reach
  fix: >-
    Update the host's driver, or put its version under `driver` in the row to get a build for it.

- id: ptx-version
  cause: driver-too-old
  weight: 90
  row: true
  match:
    - provided ptx was compiled with an unsupported toolchain
    - cuda_?error_?unsupported_?ptx_?version
    - unsupported ptx version
    - cuda error:? 222(\D|$)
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
    - cuda (failure|error):? 35(\D|$)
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
    - nvml:? ?(error:? |_)?(driver not loaded|shared library not found|drivernotloaded|librarynotfound)
    - 'cuinit: (unknown error \((303|-1)\)|.{0,50}unknown error \(303\))'
    - cuinit\(0\) failed:? unknown cuda error 303
    - cuda driver library cannot be found
    - no adapters were found
    - 'nvidia-container-cli(\.real)?: initialization error: (driver error|cuda error|cannot open|load library|driver rpc error)'
    - no nvidia driver is in the container
    - '/dev/nvidia[a-z0-9-]{1,10}:? (does not exist|no such file)'
    - could not load uvm kernel module
    - nvcuda\.dll not found
    - libcuda\.so(\.1)?, needed by .{1,200}not found
    - undefined reference to cu(mem|device|geterror|init|ctx)[a-z_0-9]{0,40}
    - failed to infer device type
    - 0 active drivers \(\[\]\)
    - nvml shared library not found
    - cuda driver cant be loaded
  message: there is no NVIDIA driver where this ran
  fix: >-
    Start the container with `--gpus all`, on a host where `nvidia-smi` works. To run on the CPU
    instead, use an imgbuild image: its import needs no driver.

- id: no-video
  cause: driver-not-mounted
  weight: 91
  unless: [no-driver]
  match:
    - 'lib(nvcuvid|nvidia-encode|nvidia-opticalflow)\.so(\.1)?: cannot open'
    - (cannot|failed to|could not|unable to) (load|open) lib(nvcuvid|nvidia-encode)\.so
  message: the driver's video libraries are not in the container
  fix: >-
    Add `video` to NVIDIA_DRIVER_CAPABILITIES, as in compute,utility,video, and start the container
    with `--gpus all`. imgbuild's images set that variable.

- id: enroot-hook
  cause: container-toolkit-missing
  weight: 93
  match:
    - 'command not found: nvidia-container-cli'
  message: Enroot was asked for GPUs on a node that lacks NVIDIA's container tools
  fix: >-
    On a CPU node, set NVIDIA_VISIBLE_DEVICES=void; with pyxis, also pass
    --container-env=NVIDIA_VISIBLE_DEVICES. On a GPU node, install libnvidia-container-tools.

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
    - cannot find -lcuda(?P<but>[a-z_]{0,2}(rt|devrt))?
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

- id: hook-refuses
  cause: container-toolkit-missing
  weight: 100
  match:
    - invoking the nvidia container runtime hook directly
  message: the container toolkit is in CDI or CSV mode, as on a Jetson, where `--gpus` does not work
  fix: >-
    Run `sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`. Then use `imgbuild run`, or
    `--device nvidia.com/gpu=all` in place of `--gpus`.

- id: hook-rootless
  cause: container-toolkit-missing
  weight: 100
  match:
    - failed to add device rules
    - 'devices\.allow: permission denied'
  message: the container toolkit may not change the container's cgroup, as under rootless Docker
  fix: >-
    Run `sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`, and use `imgbuild run` or
    `--device nvidia.com/gpu=all`. If every engine on the host is rootless, you can instead run
    `sudo nvidia-ctk config --set nvidia-container-cli.no-cgroups --in-place`.

- id: toolkit-broken
  cause: container-toolkit-missing
  weight: 45
  unless: [driver-old, driver-mismatch, no-driver, hook-refuses, hook-rootless]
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
  message: this CPU lacks instructions that the build uses, usually AVX
  fix: >-
    Look for avx in /proc/cpuinfo. In a virtual machine, pass the host's CPU through; on Arm, use an
    image with linux/arm64 among its `platforms`. Otherwise name your own build with `wheel`.
  dockerfile_fix: >-
    Look for avx in /proc/cpuinfo. In a virtual machine, pass the host's CPU through. Otherwise
    install a build for this CPU in {dockerfile}.

- id: shm
  cause: shm-too-small
  weight: 97
  match:
    - workers are out of shared memory|insufficient shared memory \(shm\)
    - dataloader worker \(pid \d+\) is killed by signal:? bus error
    - unexpected bus error encountered in worker
    - unable to (write to|resize) file </torch_
    - unable to allocate shared memory ?\(shm\)
    - error while creating shared memory segment|failed to extend /dev/shm
    - nccl warn call to posix_fallocate failed
    - no space left on device.{0,40}/dev/shm|/dev/shm.{0,80}no space left on device
    - (insufficient|not enough) space .{0,20}(in|on) /dev/shm
    - object store size .{0,40}exceeds /dev/shm size
    - unable to initialize shared memory key|failed to increase the shared memory pool size
    - (caught signal 7 \(bus error.{0,400}|bus error.{0,200})nccl
  message: the container's shared memory, /dev/shm, is too small; Docker gives it 64 MB
  fix: &shm >-
    Start it with `--shm-size=8g`, as `imgbuild run` does. In Compose, set `shm_size`; in Kubernetes,
    mount an emptyDir with `medium: Memory` at /dev/shm.

- id: shm-hint
  cause: shm-too-small
  severity: warning
  weight: 30
  match:
    - object store is using .{1,60} instead of /dev/shm
    - shmem allocation limit is set to the default of 64mb
  message: the container's shared memory, /dev/shm, is small
  fix: *shm

- id: platform
  cause: platform-mismatch
  weight: 100
  match:
    - exec format error|cannot execute binary file
    - requested images platform .{1,30}does not match the detected host platform
    - no match(ing manifest for linux/| for platform in manifest)
    - no image found in (manifest list|image index) for architecture
    - doesnt have a source distribution or wheel for the current platform
    - has no wheels with a matching platform tag
    - (aarch64|x86_64|arm64|amd64)\.whl is not a supported wheel on this platform
    - 'wrong elf class|incompatible architecture \(have'
    - (qemu-x86_64|rosetta error):.{0,40}(could not open|failed to open elf)
    - images architecture \([a-z0-9]+\) could not run on the hosts
  message: the image or package was built for another kind of CPU or system than this one
  fix: >-
    Compare `uname -m` with what it was built for. A GH200, Jetson or Apple machine needs an image
    with linux/arm64 among its `platforms`. If both agree, a script may lack its `#!` line.

- id: fabric-manager
  cause: fabric-manager-missing
  weight: 100
  match:
    - system not yet initialized|cudaerrorsystemnotready|cuda_error_system_not_ready
    - (cuda(runtime)? ?error|cuinit[a-z]{0,20}|cudagetdevice(count|properties)(\(\))? returned|cuda failure)[:=(]{0,3}802(\D|$)
    - (failed to start|unit) nvidia-fabricmanager|failed to start nvidia fabric manager
    - fabric manager nvidia gpu driver interface version .{1,20} dont match
  message: the GPUs are joined by NVSwitch, and wait for NVIDIA's Fabric Manager
  fix: >-
    On the host, install nvidia-fabricmanager in exactly the driver's version, and run
    `systemctl enable --now nvidia-fabricmanager`. No image can mend this.

- id: driver-new
  cause: driver-too-new
  weight: 97
  # With no driver, or a stub, every entry point is missing and not just a late one.
  unless: [no-driver, driver-mismatch]
  match:
    - failed to get driver entry point cudevicegetuuid ?\(cuda error 1\)
    - function cudevicegetuuid_f:? a suitable driver entry point was not found(?P<but>.{0,20}function cu)?
    - supported through the nvidia [0-9.x]+ legacy (linux graphics )?drivers
    - driver will ignore this gpu
  message: the driver is newer than the program or the GPU can use
  fix: >-
    Use a later release of the package (Warp 1.8.1 for driver 580), or hold the host at an older
    driver. Branch 580 is the last for Maxwell, Pascal and Volta.

- id: needs-buildkit
  cause: build-failed
  weight: 90
  match:
    - option requires buildkit
    - 'unknown flag:? (mount|chmod|link|parents|exclude)'
  message: the Dockerfile needs BuildKit, and the classic builder was used
  fix: >-
    Install Docker's buildx plugin, 0.13 or later, and leave --builder out. Without that plugin,
    imgbuild takes the classic builder.
