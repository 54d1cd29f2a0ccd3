"""Real projects, whose CUDA code is compiled here. Nothing runs on a GPU."""

import re
import shutil
import subprocess
import sys

import pytest

from support import binaries
from support.cli import ROOT, imgbuild
from support.containers import derive, output, shell

pytestmark = pytest.mark.every_image


def verdicts(cell, name):
    (package,) = (each for each in cell["packages"] if each["name"] == name)
    return {(package["archs"][a]["verdict"], package["archs"][a]["basis"]) for a in cell["targets"]}


def test_the_example_project_with_a_git_dependency(client, building, driver, tmp_path, monkeypatch):
    monkeypatch.setenv("SHIFT_LICENCE", "a-licence-key")
    binaries.commit(binaries.package_folder(tmp_path / "lib", "lib"))
    example = shutil.copytree(ROOT / "examples/project", tmp_path / "project")
    stated = (example / "pyproject.toml").read_text()
    dependency = f'"safetensors", "lib @ git+file://{tmp_path}/lib"'
    (example / "pyproject.toml").write_text(stated.replace('"safetensors"', dependency))
    with building(example, "project-2.6.0") as project:
        image = project.cell["image"]["id"]
        assert verdicts(project.cell, "shift") == {("native", "measured")}
        assert output(client, image, ["--once"]) == "[1.0, 2.0, 3.0]\n"
        with shell(image, driver) as run:
            assert run("python -c 'import shift, lib'").status == 0
            assert run("find / -xdev -name nvcc").out == ""


def test_a_package_whose_setup_imports_torch(building):
    row = {"framework": "torch", "version": "2.6.0", "archs": [86], "packages": ["causal-conv1d"]}
    with building(
        None, "torch-2.6.0", row=row | {"tests": ["python -c 'import causal_conv1d'"]}
    ) as project:
        assert verdicts(project.cell, "causal-conv1d") == {("native", "measured")}


def test_tensorflow_1_1_with_cuda_from(client, base, building, tmp_path):
    """CUDA 8 is in no index, so its libraries are stand-ins that only export the right names."""
    install = [
        sys.executable,
        "-m",
        "uv",
        "pip",
        "install",
        "-q",
        "--no-deps",
        f"--target={tmp_path}",
    ]
    options = [f"--python={sys.executable}", "--python-version=3.6", "tensorflow-gpu==1.1.0"]
    subprocess.run([*install, *options], check=True)
    (own,) = tmp_path.rglob("_pywrap_tensorflow_internal.so")
    symbols = subprocess.check_output(["nm", "-Du", own], text=True)
    files = {}
    for family in ("cudart", "cublas", "cufft", "curand", "cusolver", "cusparse", "cudnn"):
        prefix = "_*cuda[A-Z]" if family == "cudart" else family
        calls = re.findall(rf"U ({prefix}\w+)", symbols)
        name = f"lib{family}.so.{5 if family == 'cudnn' else '8.0'}"
        source = "".join(f"long {call}(void) {{ return 35; }}" for call in calls)
        files[f"lib/{name}"] = binaries.library(source=source, soname=name)
    derive(client, base, "COPY lib /usr/local/cuda-8.0/lib64", files).tag(
        "imgbuild-cuda-8", "latest"
    )
    row = {
        "framework": "tensorflow",
        "version": "1.1.0",
        "archs": [61],
        "cuda_from": "imgbuild-cuda-8",
    }
    try:
        with building(None, "tensorflow-1.1.0", row=row | {"allow_jit": True}) as project:
            passed = {test["name"] for test in project.cell["tests"] if test["status"] == "passed"}
            assert {"conv2d", "embedding"} <= passed
            assert imgbuild("audit", project.cell["image"]["id"], "--json").json["ok"]
    finally:
        client.images.remove("imgbuild-cuda-8")
