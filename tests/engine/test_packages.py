"""GPU packages in built images."""

import json

import pytest

from support import binaries
from support.binaries import extension, fatbin, library
from support.cli import NO_ENGINE, causes, imgbuild
from support.containers import output, said, shell
from support.servers import Index

WIDE, NEW = fatbin((50, 80)), fatbin((80,))
LOADS = "import ctypes, os; ctypes.CDLL(os.path.dirname(__file__) + '/_C.so')"


def add(folder, name, code, init=LOADS, version="1", requires=()):
    files = {f"{name}/__init__.py": init, f"{name}/_C.so": code}
    return binaries.wheel(folder, f"imgbuild-{name}", version, files, requires)


def test_each_package_is_measured_loaded_and_known_to_the_launcher(
    client, project, driver, tmp_path
):
    calls = "int cuOddCall(void); void *entry = cuOddCall;"
    add(tmp_path, "ops", extension(WIDE), f"import torch\n{LOADS}", requires=["imgbuild-fast"])
    add(tmp_path, "fast", library(NEW))
    add(tmp_path, "direct", library(WIDE, source=calls, needed=["libcuda.so.1"]))
    (tmp_path / "imgbuild_ops-1.tar.gz").write_text("so that its lockfile has two hashes")
    with Index(tmp_path) as index:
        project.rows({"packages": ["imgbuild-ops", "imgbuild-direct"], "index": index.url})
        predicted = project.run("check").cell
        project.run("lock")
        index.asked = []
        cell = project.run("build").cell
        assert not [path for path in index.asked if path.startswith("/files/imgbuild")]
    assert json.dumps(predicted["packages"]).replace("predicted", "measured") == json.dumps(
        cell["packages"]
    )
    assert causes(cell, "warning") == causes(predicted, "warning") == ["no-kernel-for-gpu"]
    loads = {t["name"]: t["status"] for t in cell["tests"] if t["name"].startswith("load ")}
    assert loads == {f"load imgbuild-{name}": "passed" for name in ("direct", "fast", "ops")}
    image = cell["image"]["id"]
    with shell(image, driver) as run:
        assert run("python -c 'import direct'").status == 0
        assert run("find / -xdev -name 'imgbuild_*.whl' 2>/dev/null").out == ""
        assert said(run("python -c 'import torch, fast'", gpus="86")) == []
        done = run("python -c 'import torch, fast; print(torch.cuda.device_count())'", gpus="50")
        assert done.out == "1" and ["imgbuild-fast" in line for line in said(done)] == [True]

    (tmp_path / "saved.tar").write_bytes(b"".join(client.api.get_image(image)))
    options = ("audit", tmp_path / "saved.tar", "--arch=50", "--require=imgbuild-ops", "--json")
    assert imgbuild(*options, env=NO_ENGINE).json["archs"] == cell["archs"]
    required = imgbuild(*options, "--require=imgbuild-fast", env=NO_ENGINE, expect=1).json
    assert causes(required) == ["no-kernel-for-gpu"]
    (tmp_path / "saved.tar").unlink()


def test_a_library_that_its_package_forgives_still_fails_the_cell(project, tmp_path):
    add(tmp_path, "quiet", library(WIDE, source="extern int absent; int *entry = &absent;"), "")
    with Index(tmp_path) as index:
        project.defaults |= {"packages": ["imgbuild-quiet"], "index": index.url}
        cell = project.rows({}).run("build", expect=1).cell
        assert causes(cell)[0] == "smoke-failed" and "absent" in str(cell["findings"])
        assert project.rows({"optional": ["imgbuild-quiet"]}).run("build").json["ok"]


def test_trouble_while_locking_leaves_the_old_lock(project, tmp_path):
    wheel = add(tmp_path, "ops", extension(WIDE), requires=["six<1.17"])
    with Index(tmp_path) as index:
        project.defaults["index"] = index.url
        project.rows({}).run("lock")
        before, whole = project.rendered(), wheel.read_bytes()
        project.rows({"packages": ["imgbuild-ops"]})
        index.fault = "down"
        assert "503" in project.run("lock", expect=3).json["error"]
        index.fault = None
        wheel.write_bytes(whole[:4000] + b"broken" + whole[4006:])
        assert f"{wheel.name} is damaged" in project.run("lock", expect=3).json["error"]
        wheel.write_bytes(whole)
        clash = project.rows({"packages": ["imgbuild-ops", "six>=1.17"]}).run("lock", expect=1)
        assert "six<1.17" in str(clash.cell["findings"])
    assert project.rendered() == before


@pytest.mark.long
def test_an_image_with_no_framework_and_a_compiler(client, project, tmp_path):
    add(tmp_path, "ops", library(WIDE))
    project.defaults = {"framework": "cuda", "version": "12.4", "archs": [50, 86]}
    with Index(tmp_path) as index:
        row = {"packages": ["imgbuild-ops"], "index": index.url, "compiler": True}
        cell = project.rows(row).run("build").cell
    assert cell["archs"]["sm_50"]["verdict"] == "native" and not cell["findings"]
    script = """cd /tmp; echo '#include <Python.h>
#include <iostream>
int main() { std::cout << PY_MAJOR_VERSION; }' > a.cc
g++ -fopenmp -I/opt/conda/include/python3.11 a.cc && ./a.out"""
    assert output(client, cell["image"]["id"], ["sh", "-c", script]) == "3"


@pytest.mark.long
def test_what_a_package_never_loads_here_does_not_fail_it(project, tmp_path):
    newer = library(WIDE, source="extern int PyNew; int *PyInit__C = &PyNew;")
    files = {"many/__init__.py": LOADS, "many/_C.so": library(WIDE)}
    files["many/more/_C.cpython-399-x86_64-linux-gnu.so"] = newer
    binaries.wheel(tmp_path, "imgbuild-many", "1", files, ["imgbuild-codec", "imgbuild-video"])
    add(tmp_path, "codec", library(WIDE, needed=["libav.so.1"]), "")
    files = {"video/_C.so": library(WIDE), "video/libav.so.1": library(soname="libav.so.1")}
    files["video/__init__.py"] = "raise OSError('no libnvidia-encode.so.1\\nSee the manual.')"
    binaries.wheel(tmp_path, "imgbuild-video", "1", files)
    with Index(tmp_path) as index:
        project.defaults["index"] = index.url
        tests = project.rows({"packages": ["imgbuild-many"]}).run("build").cell["tests"]
        loads = [test["status"] for test in tests if test["name"].startswith("load ")]
        assert loads == ["passed", "passed", "skipped"]
        named = project.rows({"packages": ["imgbuild-many", "imgbuild-codec"]})
        assert "libav.so.1: cannot open" in str(named.run("build", expect=1).cell["findings"])


def test_a_library_is_loaded_as_its_package_does_and_imports_share_a_process(project, tmp_path):
    """Only the module's RPATH finds what the library links, as after auditwheel."""
    rpath = ["-Wl,--disable-new-dtags,-rpath,$ORIGIN/../engine.libs"]
    files = {
        "engine/__init__.py": LOADS,
        "engine/_C.so": library(needed=["libengine-1.so"], flags=rpath),
        "engine.libs/libengine-1.so": library(
            WIDE, soname="libengine-1.so", needed=["libomp-2.so"]
        ),
        "engine.libs/libomp-2.so": library(soname="libomp-2.so"),
    }
    binaries.wheel(tmp_path, "imgbuild-engine", "1", files)
    crash = "import os, sys\nif 'engine' in sys.modules:\n    os.kill(os.getpid(), 11)"
    add(tmp_path, "later", library(WIDE), crash)
    with Index(tmp_path) as index:
        row = {"packages": ["imgbuild-engine", "imgbuild-later"], "index": index.url}
        cell = project.rows(row).run("build", expect=1).cell
    failed = [test["name"] for test in cell["tests"] if test["status"] == "failed"]
    assert failed == ["import together"] and causes(cell) == ["symbol-clash"]
    assert "load imgbuild-engine" in [test["name"] for test in cell["tests"]]


@pytest.mark.long
def test_libraries_are_found_as_rapids_and_paddle_expect(project, tmp_path):
    """One is loaded by a call, and links another wheel's and OpenMP. A plug-in cannot load."""
    loader = """import ctypes, os
def load_library():
    here = os.path.dirname(__file__)
    ctypes.CDLL(here + '/../nvidia/pack/lib64/libpack.so.5')
ctypes.CDLL('libcufile.so')"""
    runpath = ["-Wl,--enable-new-dtags,-rpath,$ORIGIN"]  # so that Python does not lend it libgomp
    code = library(WIDE, needed=["libpack.so.5", "libgomp.so.1"], flags=runpath)
    add(tmp_path, "table", code, loader)
    pack = {"nvidia/pack/lib64/libpack.so.5": library(soname="libpack.so.5")}
    binaries.wheel(tmp_path, "imgbuild-pack", "1", pack)
    files = {
        f"nvidia/cufile/lib/{name}": library(soname=name, needed=needed)
        for name, needed in (("libcufile.so.0", []), ("libcufile_rdma.so.1", ["libmlx5.so.1"]))
    }
    binaries.wheel(tmp_path, "nvidia-cufile-cu12", "1.99", files)
    project.defaults = {"framework": "cuda", "version": "12.4", "archs": [50, 86]}
    with Index(tmp_path) as index:
        named = ["imgbuild-table", "imgbuild-pack", "nvidia-cufile-cu12==1.99"]
        cell = project.rows({"packages": named, "index": index.url}).run("build").cell
    statuses = {test["name"]: test["status"] for test in cell["tests"] if test["device"] == "cpu"}
    assert statuses["load imgbuild-table"] == statuses["cuda-libraries"] == "passed"
    assert not causes(cell, "warning")
