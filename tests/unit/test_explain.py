import io
import re
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from imgbuild.diagnose import logs, smi
from imgbuild.diagnose.logs import explain, explain_text, rules
from support.cli import NO_ENGINE, causes, imgbuild

LINES = {
    "libxcb.so.1: cannot open shared object file: No such file": ["system-library-missing"],
    "cannot import name 'url_quote' from 'werkzeug.urls'": ["python-dependency"],
    "KeyError: 'getpwuid(): uid not found: 1042'": ["user-has-no-home"],
    "PermissionError: [Errno 13] Permission denied: '/.cache'": ["user-has-no-home"],
    "cannot cache function '_nop': no locator available for file": ["user-has-no-home"],
    "RuntimeError: HIP error: invalid device function": ["not-nvidia"],
    "Disabling PyTorch because PyTorch >= 2.4 is required but found 2.3.0": ["python-dependency"],
    "Status: device kernel image is invalid": ["no-kernel-for-gpu"],
    "Node: 'conv2d/Conv2D' DNN library is not found.": ["cudnn-mismatch"],
    "libdevice not found at ./libdevice.10.bc": ["libdevice-missing"],
    "cudaGetDevice() failed. Status: cudaGetErrorString symbol not found.": [
        "cuda-library-mismatch"
    ],
    "Could not create cudnn handle: CUDNN_STATUS_INTERNAL_ERROR": ["gpu-memory", "cudnn-mismatch"],
    "ImportError: libcuda.so.1: cannot open shared object file": ["driver-not-mounted"],
    "CUDA driver version is insufficient for CUDA runtime": [
        "driver-too-old",
        "driver-not-mounted",
    ],
    "the provided PTX was compiled with an unsupported toolchain": ["driver-too-old"],
    "undefined symbol: __nvJitLinkAddData_12_1, version libnvJitLink.so.12": [
        "cuda-library-mismatch"
    ],
    "Could not load library libcudnn_ops_infer.so.8. Error": ["cudnn-mismatch"],
    "torch.OutOfMemoryError: CUDA out of memory.": ["gpu-memory"],
    "AssertionError: Torch not compiled with CUDA enabled": ["cpu-only-build"],
    "unresolvable CDI devices nvidia.com/gpu=all": ["container-toolkit-missing"],
    "Failed to initialize NVML: Driver/library version mismatch": ["driver-library-mismatch"],
    "No PTX compilation provider is available.": ["ptxas-missing"],
    "ptxas fatal : Value 'sm_120' is not defined for option 'gpu-name'": ["ptxas-missing"],
    "Fatal Python error: Illegal instruction": ["cpu-instructions"],
    "AttributeError: module 'numpy' has no attribute 'object'.": ["python-dependency"],
    "Successfully opened dynamic library libcudnn.so.8\nopened CUDA library libcuda.so.1 locally": [],
    "TensorFlow was not built with CUDA kernel binaries compatible with compute capability 9.0": [],
    "Unable to load cuSPARSE. Is it installed? but a CUDA-enabled jaxlib is not installed": [
        "cuda-library-mismatch"
    ],
    "nvidia-container-cli: initialization error: driver error: failed to process request": [
        "driver-not-mounted"
    ],
    "nvrtc: error: invalid value for --gpu-architecture (-arch)": ["no-kernel-for-gpu"],
    'caused "exec: \\"nvidia-smi\\": executable file not found': ["driver-not-mounted"],
    "ValueError: libcudnn.so.*[0-9] not found in the system path": ["cudnn-mismatch"],
    "ValueError: libnvrtc.so.*[0-9] not found in the system path": ["cuda-library-mismatch"],
    "CUDA-capable device(s) is/are busy or unavailable": ["gpu-memory"],
    "ImportError: cannot import name 'cached' from 'some_hub'": ["python-dependency"],
    "AttributeError: module 'torch._C' has no attribute '_cuda_setDevice'": ["cpu-only-build"],
    "Could not load dynamic library 'libcupti.so.10.1'; dlerror: libcupti.so.10.1: cannot open": [],
    "ran out of memory trying to allocate 2GiB. The caller indicates that this is not a failure": [],
    "Could not load dynamic library 'libnvinfer.so.6'; dlerror: libnvrtc.so.10.2: cannot open": [],
    "Ignoring visible gpu device (device: 1, compute capability: 6.1) with core count: 2.": [],
    "libcudnn_graph.so.9: undefined symbol: cuTensorMapEncodeTiled": ["driver-too-old"],
    "E Unable to register cuDNN factory: Attempting to register factory for plugin cuDNN": [],
    "Could not load dynamic library 'libnvinfer.so.7'; dlerror: libnvinfer.so.7: cannot open": [],
    "ValueError: Bfloat16 is only supported on GPUs with compute capability of at least 8.0": [
        "dtype-unsupported"
    ],
    'ValueError("type fp8e4nv not supported in this architecture.")': ["dtype-unsupported"],
    "ptxas x.ptx, line 9; error : Feature '.bf16' requires .target sm_80 or higher": [
        "dtype-unsupported"
    ],
    "RuntimeError: Failed to find C compiler. Please specify via CC": ["compiler-missing"],
    "main.c:4:10: fatal error: Python.h: No such file or directory": ["compiler-missing"],
    "OSError: CUDA_HOME environment variable is not set.": ["nvcc-missing"],
    "No such file or directory: '/usr/local/cuda/bin/nvcc'": ["nvcc-missing"],
    "arch_list[-1] += '+PTX'": ["arch-list-unset"],
    "nvcc fatal : Unsupported gpu architecture 'compute_'": ["arch-list-unset"],
    "nvcc fatal : Unsupported gpu architecture 'compute_120'": ["no-kernel-for-gpu"],
    "NCCL WARN Error while creating shared memory segment /dev/shm/nccl-a": ["shm-too-small"],
    "DataLoader worker (pid 5) is killed by signal: Bus error.": ["shm-too-small"],
    "DataLoader worker (pid 5) is killed by signal: Killed.": [],
    "ImportError: libGL.so.1: cannot open shared object file": ["system-library-missing"],
    "ImportError: libcurl.so.4: cannot open shared object file": ["system-library-missing"],
    "ImportError: libcurand.so.10: cannot open shared object file": ["cuda-library-mismatch"],
    "OSError: libtorch_cuda_cu.so: cannot open shared object file": ["python-dependency"],
    "exec /usr/bin/python: exec format error": ["platform-mismatch"],
    "x-1-cp311-cp311-linux_aarch64.whl is not a supported wheel on this platform": [
        "platform-mismatch"
    ],
    "xFormers can't load C++/CUDA extensions. xFormers was built for:": ["python-dependency"],
    "Configured CUDA binary not found at /x/libbitsandbytes_cuda129.so": ["cuda-library-mismatch"],
    "Target GPU SM 70 is not supported by this TensorRT release.": ["no-kernel-for-gpu"],
    "ValueError: MLA decode requires SM100, SM103 or SM107, got 86": ["no-kernel-for-gpu"],
    "ValueError: FP8 output requires SM89+ (Ada/Hopper)": ["dtype-unsupported"],
    "RuntimeError: Could not load libtorchcodec. Likely causes:": ["system-library-missing"],
    "ImportError: libx.so: cannot enable executable stack as shared object requires": [
        "executable-stack"
    ],
    "/lib/libm.so.6: version `GLIBC_2.38' not found (required by /x/_C.so)": ["glibc-too-old"],
    "libstdc++.so.6: version `GLIBCXX_3.4.30' not found": ["python-dependency"],
    "Unexpected error from cudaGetDeviceCount(). Error 802: system not yet initialized": [
        "fabric-manager-missing"
    ],
    "failed call to cuInit: CUDA_ERROR_SYSTEM_NOT_READY": ["fabric-manager-missing"],
    "Failed to get driver entry point 'cuDeviceGetUuid' (CUDA error 1)": ["driver-too-new"],
    "NVRM: The 590.44 NVIDIA driver will ignore this GPU.": ["driver-too-new"],
    "CommandLine Error: Option 'help-list' registered more than once!": ["symbol-clash"],
    "Please compile with -DKIT_ENABLE_GPU=ON.": ["cpu-only-build"],
    "Check failed: allow_missing: Device API cuda is not enabled.": ["cpu-only-build"],
    "非法指令": ["cpu-instructions"],
}
HEALTHY = """\
node:7:7 [0] NCCL INFO NET/Plugin: Plugin load returned 2 : libnccl-net.so: cannot open shared object file: No such file or directory
node:7:7 [0] NCCL INFO Failed to open libibverbs.so[.1]
node:7:7 [0] NCCL INFO Channel 00 : 0[0] -> 1[1] via SHM/direct/direct
UserWarning: TORCH_CUDA_ARCH_LIST is not set, all archs for visible cards are included for compilation.
[1/2] /usr/local/cuda/bin/nvcc -gencode=arch=compute_80,code=sm_80 -c fused_adam.cu
WARNING Your device 'Tesla T4' (with compute capability 7.5) doesn't support torch.bfloat16. Falling back to torch.float16.
WARNING Compute Capability < 8.0 is not supported by the V1 Engine. Falling back to V0.
UserWarning: Tesla T4 does not support bfloat16 compilation natively, skipping
UserWarning: TensorFloat32 tensor cores for float32 matrix multiplication available but not enabled.
MXFP4 quantization is only supported on GPUs with compute capability >= 7.5. We will default to dequantizing the model to bf16.
CUDA libdevice not found at /usr/local/cuda; using Triton's bundled libdevice
Using bfloat16 Automatic Mixed Precision (AMP)
{'loss': 0.209, 'grad_norm': 1.32, 'epoch': 0.35} saving the generator checkpoint
"""
TABLE = """\
| NVIDIA-SMI 550.90.07      Driver Version: 550.90.07      CUDA Version: 12.4 |
|   0  {}    Off |   00000000:01:00.0 Off |                  N/A |
"""


def errors(findings):
    return [finding.cause for finding in findings if finding.severity == "error"]


@pytest.mark.parametrize("line", LINES)
def test_causes(line):
    found = explain_text(line)
    assert errors(found) == LINES[line]
    assert all(finding.fix and finding.evidence[0] in line for finding in found)


@given(
    st.sampled_from([line for line in LINES if line.isascii()]),
    st.integers(10, 60),
    st.sampled_from(["utf-8-sig", "utf-16", "utf-32", "cp1252"]),
)
def test_colours_wrapping_and_encodings_change_nothing(line, width, encoding):
    text = "é\r\n" + "".join(f"\x1b[31m{part}\x1b[0m\r\n" for part in textwrap.wrap(line, width))
    assert errors(explain(io.BytesIO(text.encode(encoding)))) == LINES[line]


def test_a_healthy_log_has_no_finding():
    assert explain_text(HEALTHY * 2000) == []


def test_a_missing_library_gets_its_debian_package():
    (found,) = explain_text("ImportError: libGL.so.1: cannot open shared object file")
    assert found.message.startswith("libGL.so.1") and "`apt: [libgl1]`" in found.fix


def test_a_login_in_a_log_is_not_quoted():
    (found,) = explain_text("https://me:hunter22@example.com/x: CUDA out of memory")
    assert "hunter22" not in found.evidence[0]


@given(st.binary(max_size=500))
def test_noise_is_no_error(data):
    assert not errors(explain(io.BytesIO(data)))


def test_a_message_is_found_in_one_huge_line():
    (found,) = explain_text("x" * ((1 << 20) + (64 << 10) - 9) + " CUDA out of memory " + "y" * 999)
    assert (
        "CUDA out of memory" in found.evidence[0].replace("ou t", "out")
        and len(found.evidence[0]) < 400
    )


def test_what_the_log_names_is_used():
    log = "tensorflow==2.3.0\npciBusID: 0 name: GeForce GTX 960M computeCapability: 5.0\ndevice kernel image is invalid"
    (found,) = explain_text(log)
    assert found.arch == "sm_50" and "GTX 960M" in found.message
    assert "{framework: tensorflow, version: 2.4.4, archs: [sm_50]}" in found.fix
    (found,) = explain_text(
        "Loaded runtime CuDNN library: 8.1.0 but source was compiled with: 8.6.0.\nCUDNN_STATUS_INTERNAL_ERROR"
    )
    assert "8.1.0 was loaded" in found.message and found.message.endswith("8.6.0")


def test_rules_refer_to_rules_that_exist():
    ids = [rule.id for rule in rules()]
    assert len(set(ids)) == len(ids)
    assert {other for rule in rules() for other in rule.unless} <= set(ids)


def test_a_table_is_read_and_a_cut_name_is_asked_for():
    assert smi.gpus_in(TABLE.format("Tesla T4")) == [smi.Gpu("Tesla T4", "sm_75")]
    cut = TABLE.format("NVIDIA GeForce RTX 3060 ...")
    for command in ("doctor", "explain"):
        found = imgbuild(command, "-", "--json", stdin=cut).json
        assert causes(found, "warning") == ["unknown-gpu"] and "sm_86" not in str(found)
    found = imgbuild("doctor", "-", "--json", "--gpu", "RTX 3060", stdin=cut).json
    assert (found["driver"], found["gpus"][0]["arch"]) == ("550.90.07", "sm_86")


def test_doctor_without_an_engine(tmp_path):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'Stand-in, 470.82.01, 3.7'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    found = imgbuild("doctor", "--json", env={**NO_ENGINE, "PATH": str(tmp_path)}, expect=3).json
    assert found["gpus"] == [{"name": "Stand-in", "arch": "sm_37"}] and "engine" in found["error"]
    assert causes(found, "warning") == ["driver-too-old"]


def test_a_card_that_comes_with_arm_gets_a_row_for_arm():
    table = TABLE.format("NVIDIA GH200 480GB").replace("550.90.07", "580.65.06")
    (found,) = explain_text(table)
    assert "platforms: [linux/arm64]" in found.fix and "tensorflow" not in found.fix


def test_no_fix_for_a_dockerfile_names_a_key_of_a_locked_row():
    keys = "apt|without|packages|compiler|base|cuda_from|from_source|wheel|cudnn|imgbuild matrix"
    fixes = {rule.id: rule.dockerfile_fix or rule.fix for rule in logs.rules()}
    assert not [name for name, fix in fixes.items() if re.search(rf"`({keys})[`: ]", fix)]
    (old,) = logs.explain_text("ImportError: /lib/libc.so.6: version `GLIBC_2.38' not found")
    assert "a newer `base`" in old.fix
    assert "api.Dockerfile's last stage FROM a newer" in old.for_dockerfile("api.Dockerfile").fix
