"""The CUDA libraries that a package loads only once it computes."""

import pytest

from support import binaries
from support.binaries import fatbin, library
from support.cli import causes
from support.world import audit

CUDA = {"framework": "cuda", "version": "12.4"}
MAJORS = {"cublas": 12, "cufft": 11, "curand": 10, "cusolver": 11, "cusparse": 12}
MODULE = "void PyInit_{}(void) {{}}"
NVRTCS = 'const char a[] = "libnvrtc.so.12", b[] = "libnvrtc.so.13";'


def nvidia(world, name, family, version):
    major = version.split(".")[0]
    soname, builtins = f"lib{family}.so.{major}", f"libnvrtc-builtins.so.{version}"
    files = {f"nvidia/{family}{major}/lib/{soname}": library(soname=soname)}
    if family == "nvrtc":
        files[f"nvidia/{family}{major}/lib/{builtins}"] = library(soname=builtins)
    return binaries.wheel(world.folder, name, version, files)


@pytest.fixture
def toolkit(world):
    wheels = {f: nvidia(world, f"nvidia-{f}-cu12", f, f"{m}.4") for f, m in MAJORS.items()}
    wheels["cudart"] = nvidia(world, "nvidia-cuda-runtime-cu12", "cudart", "12.4")
    wheels["nvrtc"] = nvidia(world, "nvidia-cuda-nvrtc-cu12", "nvrtc", "12.4")
    return wheels


@pytest.fixture
def cupy(world):
    """As CuPy 13 is: it imports with no library, and names the NVRTC of several CUDAs."""
    files = {"core.so": library(source=MODULE.format("core") + NVRTCS)}
    for family, major in MAJORS.items():
        needed = [f"lib{family}.so.{major}"]
        files[f"{family}.so"] = library(source=MODULE.format(family), needed=needed)
    return world.add("cupy-cuda12x", "13.6.0", files)


def said(found, severity):
    return " ".join(f["message"] for f in found["findings"] if f["severity"] == severity)


def test_libraries_that_no_binary_names_are_added(world, toolkit):
    paddle = world.add("paddlepaddle-gpu", "2.6.2", {"libphi.so": library(fatbin((70, 75)))})
    for version in ("8.9", "9.1"):
        binaries.wheel(world.folder, "nvidia-cudnn-cu12", version, {})
    world.project.rows({**CUDA, "packages": ["paddlepaddle-gpu"]}).run("lock")
    assert world.project.locked()["nvidia-cudnn-cu12"] == "8.9"
    site = world.install(paddle, *toolkit.values())
    (site / "paddlepaddle_gpu-2.6.2.dist-info/INSTALLER").write_text("pip")
    assert "needs libcudnn.so.8, which" in said(audit(site, "--arch=75", expect=0), "warning")


def test_a_library_that_cannot_be_added_fails_the_row(world, cupy, toolkit):
    row = {**CUDA, "packages": ["cupy-cuda12x", "nvidia-cuda-nvrtc-cu12"]}
    world.check(0, **row)
    toolkit["cufft"].unlink()
    world.project.env["UV_CACHE_DIR"] += "-new"
    cell = world.check(1, **row)
    assert causes(cell) == ["cuda-library-mismatch"] and "libcufft.so.11" in said(cell, "error")
    world.check(0, **row, without=["nvidia-cufft-cu12"])


@pytest.mark.parametrize("lacking", [None, "cusolver", "cudart"])
def test_an_audit_of_a_folder_warns_of_each(world, cupy, toolkit, lacking):
    site = world.install(cupy, *(wheel for family, wheel in toolkit.items() if family != lacking))
    (site / "cupy_cuda12x-13.6.0.dist-info/INSTALLER").write_text("pip")
    warnings = said(audit(site, "--arch=75", expect=0), "warning")  # its machine may have them
    assert ("which the image lacks" in warnings) == bool(lacking)
    assert not lacking or f"needs lib{lacking}.so" in warnings


def test_only_the_nvrtc_of_the_cuda_that_it_links_will_do(world, cupy, toolkit):
    toolkit["nvrtc"] = nvidia(world, "nvidia-cuda-nvrtc", "nvrtc", "13.0")
    site = world.install(cupy, *toolkit.values())
    (site / "cupy_cuda12x-13.6.0.dist-info/INSTALLER").write_text("pip")
    assert "needs libnvrtc.so.12" in said(audit(site, "--arch=75", expect=1), "error")
