# What healthy programs print. `Rule` in ../logs.py explains the keys.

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
