"""Which failures of an import are the image's."""

import pytest

from imgbuild.diagnose.imports import find_import_fault
from imgbuild.guest.imports import modules_of
from imgbuild.guest.smoke.packages import _is_for_want_of_a_gpu
from imgbuild.spec.expand import load
from imgbuild.testing import import_test
from support.cli import Project
from support.tracebacks import traceback


@pytest.mark.parametrize(("status", "name"), [(139, "SIGSEGV"), (132, "SIGILL"), (134, "SIGABRT")])
def test_a_crash_fails_an_import(status, name):
    assert name in find_import_fault(128 - status, "loading cuda kernels")


@pytest.mark.parametrize(
    ("status", "output", "is_fault"),
    [
        (1, traceback("RuntimeError: nobody has a pattern for this"), True),
        (1, traceback("ValueError: bad token in the default config"), True),
        (1, traceback("SystemExit: 3"), True),
        (1, "", True),
        (None, "it did not finish in 180 s", True),
        (None, "Retrying: Failed to connect to the hub\nit did not finish in 180 s", False),
        (1, traceback("RuntimeError: no DISPLAY is set"), False),
        (1, traceback("RuntimeError: Found no NVIDIA driver on your system."), False),
        (1, traceback("urllib.error.URLError: <urlopen error [Errno -3] Try again>"), False),
        (1, traceback("KeyError: 'DATABASE_URL'"), False),
    ],
)
def test_an_import_is_excused_only_for_a_known_cause(status, output, is_fault):
    assert bool(find_import_fault(status, output)) == is_fault


@pytest.mark.parametrize(
    ("name", "files", "expected"),
    [
        ("pyyaml", "_yaml/__init__.py yaml/__init__.py yaml/_yaml.cpython-311-x.so", ["yaml"]),
        (
            "protobuf",
            "google/_upb/_m.abi3.so google/protobuf/__init__.py google/protobuf/a.py",
            ["google.protobuf"],
        ),
        ("a-b", "a/_b/__init__.py a/_b/c.py a/b/__init__.py", ["a.b"]),
        ("six", "six.py tests/__init__.py tests/a.py", ["six"]),
        ("pillow", "PIL/__init__.py pillow.libs/libjpeg-1.so ../../../bin/x.py", ["PIL"]),
        ("a-b-cuda120", "script.py a/b/__init__.py a/b/c.py", ["a.b"]),
        ("types-six", "six-stubs/__init__.pyi", []),
    ],
)
def test_the_modules_of_a_package(name, files, expected):
    assert modules_of(name, files.split(), is_own=False) == expected


@pytest.mark.parametrize(
    ("error", "is_excused"),
    [
        (ModuleNotFoundError("No module named 'pynvml'"), False),
        (ImportError("cannot import name 'NVMLError' from 'pynvml'"), False),
        (ImportError("_C.so: undefined symbol: nvmlDeviceGetFoo"), False),
        (RuntimeError("NVML Shared Library Not Found"), True),
        (RuntimeError("Found no NVIDIA driver on your system"), True),
        (RuntimeError("No CUDA GPUs are available"), True),
        (ImportError("The NVIDIA driver does not expose a usable CUDA device. See its page"), True),
        (RuntimeError("kit requires an NVIDIA GPU"), True),
        (OSError("A CUDA-enabled device is required"), True),
        (ImportError("kit was not built with GPU support"), False),
        (ImportError("failed to load the GPU kernels: undefined symbol: _ZN2at5other"), False),
    ],
)
def test_only_a_missing_gpu_excuses_a_gpu_package(error, is_excused):
    assert _is_for_want_of_a_gpu(error) == is_excused


@pytest.mark.parametrize(
    ("said", "status"), [("what():  std::bad_alloc", "failed"), ("no CUDA device", "skipped")]
)
def test_an_import_that_aborts(tmp_path, said, status):
    Project(tmp_path).rows({"framework": "torch", "version": "2.6.0", "archs": [75]})
    (cell,) = load(tmp_path / "matrix.yaml").cells
    package = {"name": "kit", "modules": ["kit"], "status": -6, "output": said}
    ((test, _),) = import_test.read_results(cell, {"packages": [package]})
    assert test.status == status and said in test.detail
