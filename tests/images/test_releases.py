"""Real images for the CPU, for Arm under emulation, and from projects' own Dockerfiles."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from imgbuild.reference import sonames
from support.cli import ROOT, imgbuild
from support.containers import derive, output
from support.servers import Index, Registry

pytestmark = pytest.mark.every_image


@pytest.fixture
def registry(tmp_path):
    with Registry(tmp_path / "registry") as registry:
        yield registry
    shutil.rmtree(registry.storage)


@pytest.mark.parametrize("framework", ["onnxruntime", "jax", "torch", "tensorflow"])
def test_each_framework_computes_on_arm(building, framework):
    with building("arm", f"{framework}-*") as project:
        tests = {test["name"]: test for test in project.cell["tests"]}
        assert tests["conv2d"]["status"] == tests["embedding"]["status"] == "passed"
        assert tests["conv2d"].get("emulated", False) == (os.uname().machine != "aarch64")


@pytest.mark.parametrize(
    ("framework", "version", "packages"),
    [
        ("onnxruntime", "latest", []),
        ("tensorflow", "2.19.1", ["tf-keras"]),
        ("jax", "latest", ["xgboost"]),
    ],
)
def test_a_cpu_image_holds_no_nvidia_file(client, building, registry, framework, version, packages):
    row = {"framework": framework, "version": version, "archs": ["cpu"], "packages": packages}
    with building(None, "*", f"{registry.host}/ml", row) as project:
        (pushed,) = project.run("publish").cell["platforms"]
        files = output(
            client, pushed["image"]["id"], ["find", "/opt", "/usr", "-not", "-type", "d"]
        )
        names = [Path(path).name for path in files.splitlines() if "/imgbuild/null/" not in path]
        assert not [n for n in names if sonames.VENDORS.match(n) or n == "ptxas"]
        assert "site-packages/nvidia" not in files
        assert framework != "onnxruntime" or pushed["pull_bytes"] < 300e6
        assert imgbuild("audit", pushed["image"]["tags"][0], "--json").json["ok"]
        print(framework, pushed["pull_bytes"])


def test_the_release_example(client, building, registry, tmp_path, monkeypatch):
    """IMGBUILD_TEST_CPU_WHEELS names a folder with torch's CPU wheel, where its index is not in reach."""
    example = shutil.copytree(ROOT / "examples/release", tmp_path / "project")
    subprocess.run([sys.executable, "-m", "uv", "lock", "-q"], cwd=example, check=True)
    matrix = example / "matrix.yaml"
    matrix.write_text(matrix.read_text().replace("[pyproject.toml]", "[uv.lock]"))
    monkeypatch.setenv("IMGBUILD_RELEASE", "1.2.3")
    with Index(Path(os.environ.get("IMGBUILD_TEST_CPU_WHEELS", tmp_path))) as index:
        if "IMGBUILD_TEST_CPU_WHEELS" in os.environ:
            monkeypatch.setenv("IMGBUILD_TORCH_INDEX", index.url)
        with building(example, "*", f"{registry.host}/ml") as project:
            project.run("publish")
    assert {"1.2.3", "latest", "1.2.3-cpu", "cpu"} <= registry.tags().keys()
    for tag, cpu in (("1.2.3", "amd64"), ("1.2.3", "arm64"), ("1.2.3-cpu", "amd64")):
        pulled = [f"--platform=linux/{cpu}", f"{project.repository}:{tag}"]
        try:
            report = json.loads(imgbuild("run", *pulled, "imgbuild-smoke", "--json").out)
            assert report["ok"] and report["tests"][0]["status"] == "passed"
            assert imgbuild("run", *pulled).out.startswith("asr 1.2.3 on the cpu: sound at [1.0")
        finally:
            client.images.remove(pulled[1])


def started(cell):
    return next(test for test in cell["tests"] if test["name"] == "start")


def test_a_server_with_a_front_end_stage(client, base, building):
    """Where Node's own image cannot be pulled, Debian's Node stands in."""
    if not client.images.list("node:22-slim") and not base.startswith("debian"):
        install = "RUN apt-get update -qq && apt-get install -qq --no-install-recommends nodejs"
        derive(client, base, install).tag("node", "22-slim")
    with building("server", "*") as project:
        assert started(project.cell)["detail"] == "healthy"
        page = imgbuild("run", "--entrypoint=cat", project.cell["image"]["id"], "static/index.html")
        assert "<title>Scores dev</title>" in page.out


def test_a_training_repository_with_an_editable_cuda_extension(client, building):
    with building("training", "*") as project:
        own = project.cell["packages"][-1]
        assert own["required"] and own["archs"]["sm_80"]["verdict"] == "native"
        trained = output(client, project.cell["image"]["id"])
        assert trained == "weight 3.00, from /workspace/shift/__init__.py\n"
        dockerfile = project.folder / "Dockerfile"
        dockerfile.write_text(dockerfile.read_text() + "RUN rm -r /opt/cuda/wheels/nvidia/cudnn\n")
        found = project.run("build", expect=1).cell["findings"]
        assert "take out the step" in next(
            f["fix"] for f in found if f["cause"] == "cudnn-mismatch"
        )


def test_a_worker_that_drops_root(client, building):
    with building("worker", "*") as project:
        assert started(project.cell)["status"] == "passed"
        assert output(client, project.cell["image"]["id"]) == "user 1000 did 0 jobs on the cpu\n"
