"""Which endings of a start fail an image, and which are excused."""

import http.server
import json
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import pytest

from imgbuild.engine.containers import Outcome
from imgbuild.model import ImageConfig
from imgbuild.model.runtime import Runtime
from imgbuild.spec.expand import load
from imgbuild.testing import http_probe, start_plan
from imgbuild.testing.start_test import judge_start
from support.cli import HERE, OFFLINE, Project
from support.tracebacks import CAUSED, HANDLING, MISSING, traceback

UNSET = (
    'Traceback (most recent call last):\n  File "/app/a.py", line 1, in <module>\n    f()\n'
    "  File \"<frozen os>\", line 679, in __getitem__\nKeyError: 'TOKEN'\n"
)
SETTINGS = (
    'Traceback (most recent call last):\n  File "/v/pydantic_settings/main.py", line 8, in x\n'
    "    f()\npydantic_core._pydantic_core.ValidationError: 1 validation error for Settings\n"
    "api_key\n  Field required [type=missing, input_value={}, input_type=dict]\n"
)
BANNER = "WARNING: The NVIDIA Driver was not detected.  GPU functionality will not be available.\n"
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
    (1, traceback('RuntimeError: Form data requires "python-multipart" to be installed.')),
    (1, "flask is not installed"),
    (1, "cannot reach the database"),
    (1, traceback("RuntimeError: MODEL_DIR is not set")),
    (1, traceback("RuntimeError: failed to connect the layers: no GPU kernel for this display")),
    (1, traceback("KeyError: 'DATABASE_URL'", source="settings['DATABASE_URL']")),
    (1, traceback("FileNotFoundError: [Errno 2] No such file or directory: 'data/log'")),
    (1, traceback("FileNotFoundError: [Errno 2] No such file or directory: '/models/../w.pt'")),
    (1, traceback("ConnectionRefusedError: [Errno 111] refused") + "flask is not installed"),
    (1, traceback("ConnectionRefusedError: [Errno 111] refused") + HANDLING + MISSING),
    (1, SETTINGS.replace("type=missing", "type=int_parsing")),
    (2, "usage: a.py [-h]\na.py: error: unrecognized arguments: --port"),
    (
        127,
        "server: error while loading shared libraries: libcudart.so.12: cannot open shared object",
    ),
    (134, BANNER + "free(): invalid pointer"),
    (139, "no CUDA-capable device is detected"),
    (137, ""),
]
EXCUSED = [
    (1, UNSET),
    (1, UNSET + HANDLING + traceback("RuntimeError: give me a token")),
    (1, SETTINGS),
    (1, "start.sh: line 3: TOKEN: unbound variable"),
    (2, "start.sh: 3: TOKEN: give me a token"),
    (1, traceback("socket.gaierror: [Errno -3] Temporary failure in name resolution")),
    (1, traceback("ConnectionRefusedError: 111") + CAUSED + traceback("app.Down: giving up")),
    (1, MISSING + traceback("ConnectionRefusedError: [Errno 111] Connection refused")),
    (3, traceback("httpx.ConnectError: x") + "\nERROR:    Application startup failed. Exiting."),
    (1, traceback('psycopg2.OperationalError: host "db": Name or service not known\n')),
    (1, "Error: connect ECONNREFUSED 127.0.0.1:5432\n    at x\n}\n\nNode.js v20.1.0"),
    (1, traceback("FileNotFoundError: [Errno 2] No such file or directory: '/models/w.pt'")),
    (134, "qt.qpa.xcb: could not connect to display\nThis application failed to start"),
    (2, "usage: train.py [-h] --data DATA\ntrain.py: error: the following arguments are required"),
    (2, "Usage: a [OPTIONS] FILE\nTry 'a --help' for help.\n\nError: Missing argument 'FILE'."),
]
WITHOUT_A_GPU = [
    (1, traceback("RuntimeError: Found no NVIDIA driver on your system.")),
    (1, traceback("ImportError: libcuda.so.1: cannot open shared object file")),
    (127, "sd: error while loading shared libraries: libcuda.so.1: cannot open shared object file"),
]


@pytest.fixture(scope="module")
def cell(tmp_path_factory):
    row = {"framework": "torch", "version": "2.6.0", "archs": [75], "command": ["serve"]}
    folder = Project(tmp_path_factory.mktemp("start")).rows(row | {"volumes": ["/models"]}).folder
    return load(folder / "matrix.yaml").cells[0]


def judge(cell, status, output, needs_gpu=False, **more):
    command = replace(start_plan.plan_start(Runtime(), cell), needs_gpu=needs_gpu)
    return judge_start(cell, command, Outcome(status, output, "", **more))[0].status


@pytest.mark.parametrize(("status", "output"), IN_IMAGE)
def test_any_other_error_fails_the_start(cell, status, output):
    assert judge(cell, status, output) == "failed"


@pytest.mark.parametrize(("status", "output"), EXCUSED + WITHOUT_A_GPU)
def test_a_known_error_is_skipped_and_never_passed(cell, status, output):
    assert judge(cell, status, output) == "skipped"


@pytest.mark.parametrize(("status", "output"), WITHOUT_A_GPU)
def test_the_lack_of_a_gpu_excuses_neither_a_cpu_image_nor_a_start_with_one(cell, status, output):
    on_cpu = replace(cell, targets=replace(cell.targets, archs=(), cpu=True))
    assert judge(on_cpu, status, output) == judge(cell, status, output, needs_gpu=True) == "failed"


def test_a_usage_error_is_excused_only_if_help_succeeds(cell):
    assert judge(cell, *EXCUSED[-1], help_status=1) == "failed"


def test_with_a_probe_only_the_probe_passes_a_start(cell):
    cell = replace(cell, config=replace(cell.config, ready=("true",)))
    assert judge(cell, None, "", probe_status=0) == "passed"
    assert judge(cell, None, "", probe_status=1) == judge(cell, 0, "") == "failed"
    assert judge(cell, *EXCUSED[0]) == "skipped"


@pytest.mark.parametrize(
    ("script", "status"),
    [
        ("{python} -c 'import absent' & sleep 1", "failed"),
        ("{python} /missing.py & wait", "failed"),
        ("{python} -c 'import absent' >{folder}/log 2>&1 & exec sleep 1", "failed"),
        ("{python} -c 'import ctypes; ctypes.string_at(0)' & wait", "failed"),
        ("absent-server & wait", "failed"),
        ("{python} -c 'import absent' || true; sleep 0.1 & wait; echo done", "passed"),
        ("({python} -c 'import absent' || true) & wait; echo done", "passed"),
        ("{python} -c 'raise SystemExit(3)' & wait", "passed"),
        ("sleep 9 & kill $!; wait", "passed"),
        ("{python} -c 'import os; os.environ[\"ABSENT\"]' & wait", "skipped"),
    ],
)
@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_background_job_is_watched(cell, tmp_path, shell, script, status):
    line = script.format(python=sys.executable, folder=tmp_path)
    cell = replace(cell, config=replace(cell.config, command=(shell, "-c", line)))
    command = start_plan.plan_start(Runtime(python=sys.executable), cell)
    # As in a container, interrupts are not ignored, even if these tests run in the background.
    argv = ["env", "--default-signal=INT", *command.watcher, *command.argv]
    done = subprocess.run(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert judge(cell, done.returncode, done.stdout) == status, done.stdout


@pytest.mark.parametrize(
    ("entrypoint", "command", "arguments", "expected"),
    [
        ("", "python a.py", "data", "python a.py data"),
        ("app", "--help", "--model tiny", "app --model tiny"),
        ("app", "serve", "train x", "app train x"),
        ("entry.sh", "python a.py", "--model tiny", "entry.sh python a.py --model tiny"),
    ],
)
def test_where_the_arguments_go(cell, entrypoint, command, arguments, expected):
    words = {"entrypoint": entrypoint, "command": command, "start_args": arguments}
    config = ImageConfig(**{key: tuple(text.split()) for key, text in words.items()})
    assert start_plan.plan_start(Runtime(), replace(cell, config=config)).title == expected


def test_an_argument_stays_text_in_a_shell_line(cell):
    config = ImageConfig(command=("/bin/sh", "-c", "printf %s"), start_args=("$(id); x",))
    command = start_plan.plan_start(Runtime(), replace(cell, config=config))
    assert subprocess.check_output(command.argv, text=True) == "$(id); x"


def test_the_probe_tells_the_servers_status(tmp_path):
    with http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()

        def probe(address):
            Path(tmp_path, "probe").write_bytes(http_probe.make_probe(address, HERE))
            Path(tmp_path, "probe").chmod(0o755)
            return chr(subprocess.call([tmp_path / "probe"]))

        here = f"http://localhost:{server.server_port}"
        assert [probe(here), probe(f"{here}/absent?a=b"), probe("http://localhost:9")] == [*"24\0"]
        server.shutdown()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"ready": "http://example.com/"}, "is not an http URL in the container"),
        ({"ready": "https://localhost/"}, "is not an http URL in the container"),
        ({"ready": "http://localhost:99999/"}, "ready"),
        ({"ready": "true", "start_test": False}, "nothing starts"),
        ({"start_test": {"arg": ["a"]}}, "Did you mean args"),
        ({"start_test": "perhaps"}, "start_test"),
        ({"features": {"convolutions": True}}, "Did you mean convolution"),
        ({"gpu_tests": [[]]}, "gpu_tests"),
    ],
)
def test_a_wrong_key_is_named(tmp_path, keys, message):
    row = {"framework": "torch", "version": "2.6.0", "archs": [75], **keys}
    assert message in json.dumps(
        Project(tmp_path, env=OFFLINE).rows(row).run("list", expect=2).json
    )
