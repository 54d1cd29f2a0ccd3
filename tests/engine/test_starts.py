"""What the row names is in the image, imports, and starts."""

import json
import os
import signal
import subprocess
from dataclasses import replace

import pytest

from imgbuild.engine.client import Engine
from imgbuild.engine.containers import Containers
from imgbuild.seal import layer as seal
from imgbuild.spec.expand import load
from imgbuild.testing import plan, results
from imgbuild.testing.runner import Gpu
from imgbuild.workflow.image_tests import make_docker_tester
from support import binaries
from support.binaries import fatbin, library
from support.cli import causes, finish
from support.containers import output
from support.servers import Index, free_port

PORT = free_port()  # a start with a probe has the tests' network, which here is the host's
SERVER = f"import http.server as h; h.test(h.SimpleHTTPRequestHandler, port={PORT})"
IS_UP = ["python", "-c", f"import socket; socket.create_connection(('127.0.0.1', {PORT}))"]
SCRIPTS = {
    "server.py": SERVER,
    "usage.py": "import argparse; p = argparse.ArgumentParser(); p.add_argument('data'); p.parse_args()",
    "database.py": "import socket; socket.create_connection(('db', 5432))",
    "missing.py": "import time; time.sleep(1); import soundfile",
    "private.py": "",
    "segfault.py": "import ctypes; ctypes.string_at(0)",
    "typo.py": "len(1)",
}


def result_of(cell, name):
    return next((t["status"], t["detail"]) for t in cell["tests"] if t["name"] == name)


def build(project, rows, expect):
    named = ({"name": name, **row} for name, row in rows.items())
    cells = project.rows(*named).run("build", expect=expect).cells
    return {name: cells[f"{name}-2.6.0"] for name in rows}


@pytest.fixture
def scripts(project):
    project.write(SCRIPTS).defaults |= {"workdir": "/app", "copy": list(SCRIPTS)}
    return project


@pytest.mark.on_each_engine
def test_a_program_that_cannot_start_fails_its_cell(client, scripts):
    rows = {
        "uvicorn": {"entrypoint": ["uvicorn"]},
        "soundfile": {"command": "python missing.py"},
        "segv": {"command": ["python", "segfault.py"]},
        "typeerror": {"command": "python typo.py | cat"},
        "denied": {
            "command": ["python", "/private.py"],
            "user": "app",
            "run": ["install -m 600 private.py /"],
        },
        "background": {"command": "python missing.py & tail -f /dev/null"},
        "never": {"command": ["python", "server.py"], "ready": f"http://localhost:{PORT}/absent"},
        "curl": {"command": ["python", "server.py"], "healthcheck": "curl localhost || exit 1"},
    }
    for word, cell in build(scripts, rows, 1).items():
        assert causes(cell) == ["start-failed"] and word in str(cell["findings"]).lower()
    assert not client.images.list(scripts.repository)


def test_a_server_a_usage_message_and_a_missing_database_pass(scripts):
    cells = build(
        scripts,
        {
            "quiet": {"command": ["python", "server.py"]},
            "healthy": {"command": ["python", "server.py"], "healthcheck": IS_UP},
            "usage": {"entrypoint": ["python", "usage.py"]},
            "ready": {
                "command": "python missing.py || python server.py",
                "ready": f"http://localhost:{PORT}",
            },
            "given": {"entrypoint": ["python", "usage.py"], "start_test": {"args": ["a b"]}},
            "database": {"command": ["python", "database.py"]},
            "mounted": {"command": ["python", "/mnt/train.py"], "start_test": False},
        },
        0,
    )
    assert result_of(cells["quiet"], "start") == ("passed", "still running after 5 s")
    assert result_of(cells["healthy"], "start") == ("passed", "healthy")
    assert result_of(cells["ready"], "start") == ("passed", "ready")
    assert result_of(cells["given"], "start") == ("passed", None)
    assert causes(cells["usage"], "info") == causes(cells["database"], "info") == ["harmless"]
    assert result_of(cells["usage"], "start")[0] == "skipped"
    assert "start" not in [test["name"] for test in cells["mounted"]["tests"]]


@pytest.mark.long
def test_on_a_busy_machine_a_program_still_gets_its_time(scripts):
    """Two rivals for each core leave it about half of the 15 seconds that it needs, in 20."""
    slow = "import time\nwhile time.process_time() < 15: pass\nimport absent"
    rivals = f"for n in $(seq {2 * os.cpu_count()}); do yes >/dev/null & done; wait"
    scripts.env["IMGBUILD_START_TIMEOUT"] = "20"
    build = (
        scripts.write({"usage.py": slow}).rows({"command": ["python", "usage.py"]}).start("build")
    )
    assert any("testing" in line for line in build.stderr)
    with subprocess.Popen(["sh", "-c", rivals], start_new_session=True) as busy:
        try:
            cell = finish(build, 1).cell
        finally:
            os.killpg(busy.pid, signal.SIGKILL)
    assert "absent" in result_of(cell, "start")[1]


def test_each_named_package_must_import(project, tmp_path):
    packages = {
        "sound": "",
        "lacking": "import undeclared",
        "windowed": "raise RuntimeError('no DISPLAY is set')",
        "spare": "import undeclared",
        "odd": "raise RuntimeError('nobody has a pattern for this')",
    }
    for name, code in packages.items():
        binaries.wheel(tmp_path, f"imgbuild-{name}", "1", {f"{name}/__init__.py": code})
    gpu = {"monitor/__init__.py": "import pynvml", "monitor/_C.so": library(fatbin((50, 80)))}
    binaries.wheel(tmp_path, "imgbuild-monitor", "1", gpu)
    compiled = {"shadowed/__init__.py": "", "shadowed/_C.so": library()}
    binaries.wheel(tmp_path, "imgbuild-shadowed", "1", compiled)
    names = [f"imgbuild-{name}" for name in (*packages, "monitor", "shadowed")]
    with Index(tmp_path) as index:
        row = {"packages": names, "optional": ["imgbuild-spare"], "index": index.url}
        project.write({"shadowed/__init__.py": ""})
        row |= {"workdir": "/app", "copy": {"shadowed": "shadowed"}}
        cell = project.rows(row).run("build", expect=1).cell
    statuses = {
        t["name"].replace(" imgbuild-", " "): t["status"] for t in cell["tests"] if " " in t["name"]
    }
    assert statuses == {
        "import sound": "passed",
        "import windowed": "skipped",
        "import lacking": "failed",
        "import odd": "failed",
        "import shadowed": "failed",
        "import monitor": "failed",
        "load monitor": "failed",
        "import together": "passed",
    }
    assert "its sources in /app hide the installed shadowed/_C.so" in str(cell["findings"])


def test_a_package_that_fails_only_where_there_is_a_gpu(project, tmp_path):
    """This engine has no GPU to give, so the smoke tests are started as they would be with one."""
    code = "import os\nif os.environ['IMGBUILD_DEVICE'] == 'gpu': import absent"
    files = {"kit/__init__.py": code, "kit/_C.so": library(fatbin((50, 80)))}
    wheel = binaries.wheel(project.folder, "kit", "1", files)
    binaries.standin_driver(project.write({"driver/.keep": ""}).folder / "driver")
    env = {"LD_LIBRARY_PATH": "/standin", "STANDIN_GPUS": "86"}
    project.rows({"packages": [wheel.name], "copy": {"driver": "/standin"}})
    (cell,) = load(project.folder / "matrix.yaml").cells
    image = project.run("build").cell["image"]["id"]
    containers = Containers(Engine.from_environment())
    image = containers.engine.image(image)
    sealed = seal.read_manifest(containers, image, cell.id)
    tester = make_docker_tester(containers, cell, image, sealed, None, print)
    (smoke,) = plan.plan_gpu_tests(sealed, cell, Gpu("0", "stand-in", "sm_86"))
    smoke = replace(smoke, env=smoke.env | env, needs_gpu=False)
    judged = results.judge_outcome(tester.subject, smoke, tester.runner.run(smoke))
    (load_kit,) = (each.test for each in judged if each.test.name == "load kit")
    assert (load_kit.device, load_kit.status, load_kit.package) == ("gpu", "failed", "kit")
    assert not any(each.had_real_gpu for each in judged)


def test_what_a_run_line_does_to_the_locked_packages(client, project):
    project.defaults["packages"] = ["python-dateutil==2.8.2", "mdurl==0.1.2"]
    patch = "sed -i 's/0\\.1\\.2/9.9.9/' /opt/conda/lib/python3*/site-packages/mdurl/__init__.py"
    cells = build(
        project,
        {
            "changed": {"run": ["pip uninstall -y mdurl; pip install python-dateutil==2.8.1"]},
            "patched": {"run": [patch, "pip install six==1.15.0; sleep 600 &"]},
        },
        1,
    )
    assert [finding["message"] for finding in cells["changed"]["findings"]] == [
        "mdurl 0.1.2 has been removed from the image",
        "python-dateutil 2.8.2 has been replaced in the image",
    ]
    version = ["python", "-c", "import mdurl; print(mdurl.__version__)"]
    assert output(client, cells["patched"]["image"]["id"], version) == "9.9.9\n"
    project.run("report")
    sbom = json.loads((project.folder / ".imgbuild/report/patched-2.6.0.cdx.json").read_text())
    six = [(c["version"], "hashes" in c) for c in sbom["components"] if c["name"] == "six"]
    assert six == [("1.15.0", False)]


@pytest.mark.parametrize("builder", ["auto", "classic"])
def test_a_step_may_be_quiet_or_print_only_progress(project, builder):
    line = f"sleep 10; for n in $(seq 24); do printf '\\r%s of 24' $n; done # {os.urandom(4).hex()}"
    env = {"IMGBUILD_SILENCE_TIMEOUT": "8"}
    project.rows({"run": [line]}).run("build", f"--builder={builder}", env=env)
    assert "24 of 24" in (project.folder / ".imgbuild/logs/torch-2.6.0.log").read_text()
