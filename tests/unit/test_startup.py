"""Which failures of a start or an import are the image's."""

import pytest

from imgbuild.diagnose.startup import fault_of_import, fault_of_start
from imgbuild.guest.imports import modules_of
from imgbuild.guest.smoke.packages import _is_for_want_of_a_gpu
from imgbuild.spec.expand import load
from imgbuild.testing import import_test
from support.cli import Project


def traceback(error, frame="main", source="x"):
    return f'Traceback (most recent call last):\n  File "/app/a.py", line 1, in {frame}\n    {source}\n{error}\n'


MISSING = traceback("ModuleNotFoundError: No module named 'soundfile'")
CAUSED = "\nThe above exception was the direct cause of the following exception:\n\n"
HANDLING = "\nDuring handling of the above exception, another exception occurred:\n\n"
IN_IMAGE = [
    (127, "imgbuild: cannot run uvicorn: No such file or directory. Check its name and PATH."),
    (126, "/bin/sh: 1: ./start.sh: Permission denied"),
    (2, "python: can't open file '/app/serve.py': [Errno 13] Permission denied"),
    (2, "sh: 0: cannot open start.sh: No such file"),
    (1, "/opt/conda/bin/python: No module named app"),
    (1, MISSING),
    (1, traceback("ModuleNotFoundError: No module named 'pynvml'")),
    (1, traceback("ModuleNotFoundError: No module named 'database'")),
    (1, traceback("ImportError: libGL.so.1: cannot open shared object file: No such file")),
    (1, traceback("OSError: PortAudio library not found")),
    (1, traceback("PermissionError: [Errno 13] Permission denied: '/.cache'")),
    (1, traceback("FileNotFoundError: [Errno 2] No such file: 'ffmpeg'", "_execute_child")),
    (1, traceback("ValueError: numpy.dtype size changed, may indicate binary incompatibility")),
    (1, traceback("AttributeError: module 'torchaudio' has no attribute 'AudioMetaData'")),
    (1, MISSING + CAUSED + traceback("RuntimeError: could not load the pipeline")),
    (1, MISSING + HANDLING + traceback("RuntimeError: Form data requires it to be installed.")),
    (3, MISSING + "\nERROR:    Application startup failed. Exiting."),
    (3, MISSING + traceback("gunicorn.errors.HaltServer: <HaltServer 'Worker failed to boot.' 3>")),
    (1, 'ERROR:    Error loading ASGI app. Could not import module "main".'),
    (2, "Usage: flask run [OPTIONS]\n\nError: Could not import 'app'."),
    (1, "Error: Cannot find module '/app/index.js'\n    at Module._load\n}\n\nNode.js v20.1.0"),
    (1, traceback("TypeError: serve() got an unexpected keyword argument 'config'")),
    (1, traceback("AttributeError: 'Model' object has no attribute 'predict'")),
    (1, traceback("KeyError: 'token'")),
    (1, traceback("ValueError: too many values to unpack (expected 2)")),
    (1, traceback("app.Oops: something that nobody has a pattern for")),
    (1, traceback("ImportError: cannot import name 'display' from 'IPython.core.display'")),
    (1, traceback("FileNotFoundError: [Errno 2] No such file: '/v/site-packages/kit/data.json'")),
    (3, traceback("TypeError: bad operand") + "\nERROR:    Application startup failed. Exiting."),
    (0, traceback("TypeError: the pipe to tee hid this")),
    (0, "start.sh: line 2:    7 Segmentation fault      (core dumped) python a.py"),
    (1, "TypeError: x is not a function\n    at main (/app/index.js:1:1)\n\nNode.js v20.1.0"),
]
OUTSIDE = [
    (1, traceback("TypeError: int() argument must be a string", source='int(os.getenv("PORT"))')),
    (1, traceback("IndexError: list index out of range", source="path = sys.argv[1]")),
    (1, traceback("KeyError: 'TOKEN'", source='os.environ["TOKEN"]')),
    (1, traceback("pydantic_core.ValidationError: 1 validation error for Settings")),
    (1, traceback("RuntimeError: MODEL_DIR is not set")),
    (1, traceback("socket.gaierror: [Errno -3] Temporary failure in name resolution")),
    (1, traceback("ConnectionRefusedError: 111") + CAUSED + traceback("app.Down: giving up")),
    (1, traceback("EOFError: EOF when reading a line")),
    (134, "qt.qpa.xcb: could not connect to display\nThis application failed to start"),
    (0, traceback("TypeError: logged") + "all done"),
    (2, "usage: train.py [-h] --data DATA\ntrain.py: error: the following arguments are required"),
    (2, MISSING + "usage: train.py [-h]\ntrain.py: error: no data"),
    (1, "WARNING: No module named 'flash_attn', using the slow path\nno jobs to do"),
    (1, MISSING + "cannot reach the database"),
    (1, MISSING + traceback("ConnectionRefusedError: [Errno 111] Connection refused")),
    (1, MISSING + HANDLING + traceback("KeyError: 'DATABASE_URL'")),
    (1, traceback("psycopg2.OperationalError: could not translate host name")),
    (1, traceback("FileNotFoundError: [Errno 2] No such file or directory: '/models/w.pt'")),
    (1, "model /models/w.pt: not found"),
    (1, "start.sh: line 3: /run/secrets/key: No such file or directory"),
    (1, traceback("OSError: We couldn't connect to 'https://huggingface.co' to load the files")),
    (1, traceback("RuntimeError: Found no NVIDIA driver on your system.")),
    (1, traceback("ImportError: libcuda.so.1: cannot open shared object file")),
    (1, traceback("ImportError: this platform is not supported: failed to acquire X connection")),
    (1, traceback("PermissionError: [Errno 13] Permission denied: '/dev/video0'")),
    (137, ""),
]


@pytest.mark.parametrize(("status", "output"), IN_IMAGE)
def test_a_cause_in_the_image(status, output):
    assert fault_of_start(status, output) in output.splitlines()


@pytest.mark.parametrize(("status", "output"), OUTSIDE)
def test_a_cause_outside_it(status, output):
    assert fault_of_start(status, output) is None


@pytest.mark.parametrize(("status", "name"), [(139, "SIGSEGV"), (132, "SIGILL"), (134, "SIGABRT")])
def test_a_crash_fails_a_start_and_an_import(status, name):
    assert name in fault_of_start(status, "loading cuda kernels")
    assert name in fault_of_import(128 - status, "loading cuda kernels")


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
    assert bool(fault_of_import(status, output)) == is_fault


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
