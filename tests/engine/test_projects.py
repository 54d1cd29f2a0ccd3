"""A project's own code, steps and start-up."""

import json
import os
import re
import tarfile
import uuid

import pytest

from support import binaries
from support.cli import causes
from support.containers import derive, output, saved
from support.servers import PASSWORD, Index
from support.skips import engine_lacks

KERNEL = """__global__ void twice(float *x) { x[threadIdx.x] *= 2; }
extern "C" void run(float *x) { twice<<<1, 32>>>(x); }
"""
# It imports torch, as real ones do, and compiles without torch's headers.
SETUP = """
import os, subprocess, torch
from setuptools import setup
from setuptools.command.build_py import build_py

class Build(build_py):
    def run(self):
        super().run()
        archs = os.environ.get("ONLY") or os.environ["TORCH_CUDA_ARCH_LIST"]
        flags = [f"-gencode=arch=compute_{a},code=sm_{a}" for a in archs.replace(".", "").split(";")]
        out = self.build_lib + "/kernels/libkernels.so"
        flags += ["--generate-dependencies-with-compile", "--dependency-output", "twice.d"]  # as torch does
        subprocess.check_call(["nvcc", "-c", "--compiler-options", "-fPIC", *flags, "twice.cu", "-o", "twice.o"])
        subprocess.check_call(["nvcc", "-shared", *flags[:-3], "twice.o", "-o", out])

setup(name="kernels", version="1.0", packages=["kernels"], cmdclass={"build_py": Build})
"""


@pytest.fixture
def on_buildkit(has_buildkit):
    return has_buildkit and os.environ.get("IMGBUILD_BUILDER") != "classic"


def lock(project):
    return json.loads((project.folder / "images/torch-2.6.0/lock.json").read_text())


def log(project):
    return (project.folder / ".imgbuild/logs/torch-2.6.0.log").read_text()


def test_cuda_code_is_compiled_for_the_targets_and_only_once(client, project):
    files = {"setup.py": SETUP, "twice.cu": KERNEL, "kernels/__init__.py": "WORD = 'first'"}
    files["kernels/new.py"] = f"# {uuid.uuid4()}"  # so that the builder has none of it cached
    folder = binaries.package_folder(project.folder / "my kernels", "kernels", files)
    project.rows({"packages": ["./my kernels"]})
    assert project.run("check").cell["archs"]["sm_50"]["verdict"] == "unknown"
    cell = project.run("build").cell
    (kernels,) = (package for package in cell["packages"] if package["name"] == "kernels")
    verdicts = [kernels["archs"][f"sm_{arch}"]["verdict"] for arch in (50, 75, 86)]
    assert kernels["required"] and verdicts == ["native", "unsupported", "native"]
    assert {pin["name"]: pin["version"] for pin in lock(project)["conda"]}["cuda-version"] == "12.4"
    assert not list(folder.glob("*.egg-info")) and str(project.folder) not in str(lock(project))
    script = (
        "find / -xdev -name nvcc -o -name '*.cu'; python -c 'import kernels; print(kernels.WORD)'"
    )
    assert output(client, cell["image"]["id"], ["sh", "-c", script]) == "first\n"

    (folder / "kernels/__init__.py").write_text("WORD = 'second'")
    image = project.run("build").cell["image"]["id"]
    assert output(client, image, ["sh", "-c", script]) == "second\n"
    assert re.search("objects from the compiler cache: [1-9]", log(project))
    project.rows({"packages": ["./my kernels"], "workdir": "/w"})
    image = project.run("build").cell["image"]["id"]
    assert "was compiled before" in log(project)

    rendered = project.rendered()
    (folder / "twice.cu").write_text(KERNEL.replace("*= 2", "*= absent"))
    (finding,) = project.run("build", expect=1).cell["findings"]
    assert "twice.cu(1): error" in finding["evidence"][0] and ".imgbuild/logs" in finding["fix"]
    (folder / "twice.cu").write_text(KERNEL)
    deaf = project.rows({"packages": ["./my kernels"], "build_env": {"ONLY": "8.6"}})
    refused = deaf.run("build", expect=1).cell["findings"]
    assert [(f["cause"], f["arch"]) for f in refused] == [("no-kernel-for-gpu", "sm_50")], refused
    assert (
        client.images.get(cell["image"]["tags"][0]).id == image and project.rendered() == rendered
    )


def test_wheels_from_a_folder(client, project):
    (project.folder / "wheels").mkdir()
    project.write({"r.txt": "--find-links ./wheels\nin-house"}).rows({"requirements": ["r.txt"]})
    for number in (1, 2):  # built again, under the same name
        binaries.wheel(
            project.folder / "wheels", "in-house", "1", {"in_house.py": f"print({number})"}
        )
        image = project.run("build").cell["image"]["id"]
        assert output(client, image, ["python", "-m", "in_house"]) == f"{number}\n"


@pytest.mark.long
def test_optional_cuda_code_where_there_is_no_nvcc(client, project, tmp_path):
    binaries.torch_wheel(tmp_path, "2.6.0+cu118", cuda="11.8")
    setup = "import os, setuptools\nassert 'FORCE_CUDA' not in os.environ\nsetuptools.setup(name='extra', version='1')"
    files = {"setup.py": setup, "twice.cu": KERNEL}
    binaries.package_folder(project.folder / "extra", "extra", files)
    project.defaults = {"framework": "torch", "version": "2.6.0", "archs": [61], "cuda": "11.8"}
    with Index(tmp_path) as index:
        project.env["IMGBUILD_TORCH_INDEX"] = index.url
        refusal = project.rows({"packages": ["./extra"]}).run("lock", expect=1).cell
        assert causes(refusal) == ["nvcc-missing"] and "`optional: [extra]`" in str(refusal)
        cell = project.rows({"packages": ["./extra"], "optional": ["extra"]}).run("build").cell
    assert not causes(cell, "warning")
    assert "extra" in output(client, cell["image"]["id"], ["pip", "freeze"])


@pytest.mark.long
def test_git_an_sdist_a_wheel_and_conda(client, project, tmp_path):
    repository = binaries.package_folder(
        tmp_path / "lib", "lib", {"lib/__init__.py": "N = 1"}, ["six"]
    )
    first = binaries.commit(repository)
    with tarfile.open(tmp_path / "imgbuild_src-1.0.tar.gz", "w:gz") as sdist:
        sdist.add(binaries.package_folder(tmp_path / "src", "imgbuild_src"), "imgbuild_src-1.0")
    binaries.wheel(tmp_path, "imgbuild-src", "1.0", {"imgbuild_src/wheel.py": ""})
    wheel = binaries.wheel(project.folder, "local", "1", {"local.py": ""})
    row = {
        "packages": [f"git+file://{repository}@main", "imgbuild-src", f"./{wheel.name}"],
        "from_source": ["imgbuild-src"],
        "conda": ["jq=1.7"],
    }
    with Index(tmp_path) as index:
        project.env["UV_INDEX"] = index.url
        project.rows(row).run("lock")
        (repository / "lib/__init__.py").write_text("N = 2")
        second = binaries.commit(repository)
        row["packages"].append("iniconfig")
        image = project.rows(row).run("build").cell["image"]["id"]
        script = "import lib, local, six, os, imgbuild_src as s; print(lib.N, 'wheel.py' in os.listdir(*s.__path__))"
        assert (
            output(client, image, ["sh", "-c", f'jq --version | cut -c -6; python -c "{script}"'])
            == "jq-1.7\n1 False\n"
        )
        assert first in str(lock(project)) and index.url not in str(lock(project))
        project.run("lock", "--upgrade")
        before = lock(project)
        assert second in str(before)
        gone = project.rows({"packages": ["lib @ git+http://127.0.0.1:9/lib"]}).run(
            "build", expect=3
        )
    assert "127.0.0.1:9/lib" in gone.json["error"] and lock(project) == before


@pytest.mark.on_each_engine
def test_steps_and_start_up(client, project):
    (project.folder / "serve.py").write_text(
        "import sys, os, time; print(sys.argv[1:]); time.sleep(int(os.environ.get('STAY', 0)))"
    )
    row = {
        "workdir": "/app",
        "copy": ["serve.py"],
        "env": {"TEXT": "a $b"},
        "run": ['echo "$TEXT" > note\nmkdir ~/kept; pip install -q six'],
        "user": "app",
        "entrypoint": ["python", "serve.py", "$x"],
        "command": ["default"],
        "expose": [8000, "53/udp"],
        "volumes": ["/my $data"],
        "healthcheck": "test -e note",
        "start_test": {"env": {"STAY": "60"}},
        "tests": ['test "$(cat note)" = "$TEXT"; touch "/my \\$data/x"; python -c "import six"'],
    }
    image = project.rows(row).run("build").cell["image"]
    config = client.images.get(image["id"]).attrs["Config"]
    assert output(client, image["id"]).startswith("['$x', 'default']")
    assert (set(config["ExposedPorts"]), set(config["Volumes"])) == (
        {"8000/tcp", "53/udp"},
        {"/my $data"},
    )
    check = b'"Healthcheck":{"Test":["CMD","/bin/sh","-c","test -e note"]'
    assert any(check in file for file in saved(client, image["id"]))  # Podman's inspect omits it


def test_a_step_that_fails_or_swaps_the_framework(client, project):
    image = project.rows({}).run("build").cell["image"]
    swap = "sed -i 's/^Version: .*/Version: 2.5.0/' /opt/conda/lib/*/site-packages/torch-*/METADATA"
    assert "has been replaced" in project.rows({"run": [swap]}).run("build", expect=1).out
    failed = project.rows({"run": ["true", "echo because; exit 4"]}).run("build", expect=1).cell
    assert failed["findings"][0]["evidence"] == [
        "the step `run: echo because; exit 4` failed",
        "because",
    ]
    assert client.images.get(image["tags"][0]).id == image["id"]


@pytest.mark.quick
def test_secrets(client, project, on_buildkit):
    def build(*lines, expect=1, **env):
        return project.rows({"run": list(lines), "secrets": ["TOKEN"]}).run(
            "build", expect=expect, env=env
        )

    assert "TOKEN, which is not set" in build("true", expect=2).json["error"]
    classic = build("true", expect=2, TOKEN=PASSWORD, IMGBUILD_BUILDER="classic")
    assert "classic builder" in classic.json["error"]
    if not on_buildkit:
        engine_lacks("the rest needs BuildKit")
    line = "echo user:$TOKEN | base64 > ~/token"
    assert "left TOKEN in /root/token" in build(line, TOKEN=PASSWORD).out
    line = "echo it is $TOKEN; echo ${#TOKEN} > /length # never from the cache: " + uuid.uuid4().hex
    done = build(line, expect=0, TOKEN=PASSWORD)
    image = done.cell["image"]["id"]
    assert output(client, image, ["cat", "/length"]) == f"{len(PASSWORD)}\n" and "it is ***" in log(
        project
    )
    places = [*saved(client, image), str([done, client.api.history(image), log(project)]).encode()]
    assert not any(PASSWORD.encode() in place for place in places)


def test_a_build_from_pytorchs_own_index(client, project, tmp_path):
    """It has old copies of common packages, and answers 403 for what it lacks."""
    binaries.torch_wheel(tmp_path, "2.8.0+cu126", requires=["six"], cuda="12.6")
    binaries.wheel(
        tmp_path, "torchvision", "0.23.0+cu126", {"torchvision.py": ""}, ["torch==2.8.0"]
    )
    binaries.wheel(tmp_path, "six", "0.1", {})
    project.defaults = {"framework": "torch", "version": "2.8.0", "archs": [61]}
    assert "`cuda: 12.6`" in project.rows({}).run("check", expect=1).out
    with Index(tmp_path) as index:
        index.if_absent = 403
        project.env["IMGBUILD_TORCH_INDEX"] = index.url
        project.rows({"cuda": "12.6", "packages": ["torchvision"]})
        index.fault = "down"
        assert "cannot be reached" in project.run("lock", expect=3).out
        index.fault = None
        cell = project.run("build").cell
        assert (
            "no build of it for CUDA 12.1"
            in project.rows({"cuda": "12.1"}).run("check", expect=1).out
        )
    listed = output(client, cell["image"]["id"], ["pip", "freeze"])
    assert "torchvision" in listed and "six==1." in listed and "/six/" not in str(index.asked)
    assert (
        cell["archs"]["sm_61"]["verdict"] == "native"
        and cell["stacks"][0]["version"] == "2.8.0+cu126"
    )


def test_a_base_with_an_old_glibc(client, project, base):
    script = b"#!/bin/sh\necho glibc 2.23"
    old = derive(
        client, base, "COPY getconf /usr/bin/\nRUN chmod +x /usr/bin/getconf", {"getconf": script}
    )
    old.tag(project.repository, "base")
    (finding,) = (
        project.rows({})
        .run("build", f"--base={project.repository}:base", expect=1)
        .cell["findings"]
    )
    assert "glibc 2.23" in finding["message"] and "`cuda_from`" in finding["fix"]
