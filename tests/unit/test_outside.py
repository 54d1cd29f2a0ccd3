"""Where GPU hosts, drivers and other systems differ from what one would assume."""

import shutil
import subprocess
import sys

import pytest

from imgbuild.diagnose.logs import explain_text
from imgbuild.engine import gpus
from imgbuild.reference.cards import parse_arch
from imgbuild.scan.readers import read_path
from support import binaries
from support.binaries import entry, fatbin, library, wrap
from support.cli import OFFLINE, Project, causes
from support.world import audit

CUDA_12 = ["libcudart.so.12"]


def oldest_driver(folder, code, arch, needed=CUDA_12):
    wheel = binaries.wheel(folder, "kit", "1", {"kit/_C.so": library(code, needed=needed)})
    return audit(wheel, f"--arch={arch}", "--allow-jit", expect=0)["archs"][arch]["min_driver"]


@pytest.mark.parametrize(("flags", "driver"), [(0x2011, "525.60.13"), (0x8011, "550.54.14")])
def test_zstd_kernels_need_a_newer_driver(tmp_path, flags, driver):
    assert oldest_driver(tmp_path, wrap(entry(2, 75, flags=flags)), "sm_75") == driver


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")
def test_nvcc_marks_zstd_as_we_read_it(tmp_path):
    (tmp_path / "k.cu").write_text("__global__ void k(float *x) { *x = 1; }")
    for mode in ("size", "speed"):
        command = ["nvcc", "-shared", "-Xcompiler=-fPIC", "-cudart=none", "-arch=sm_75", "k.cu"]
        subprocess.run([*command, f"--compress-mode={mode}", "-o", mode], cwd=tmp_path, check=True)
        (found,) = read_path(tmp_path / mode).libraries()
        assert found.main.has_zstd == (mode == "size")


def test_nvidias_own_zstd_kernels_do_not(tmp_path):
    row = {"framework": "torch", "version": "2.8.0", "archs": [80], "driver": "535"}
    assert not causes(Project(tmp_path, env=OFFLINE).rows(row).run("check").cell)


@pytest.mark.parametrize(
    ("code", "arch", "branch"),
    [
        (fatbin((), (75,), (9, 4)), "sm_75", "615"),
        (fatbin((), (75,), (9, 5)), "sm_75", "620"),
        (fatbin((107,)), "sm_107", "615"),
    ],
    ids=["ptx-9.4", "ptx-9.5", "sm_107"],
)
def test_the_drivers_of_cuda_13_4_and_13_5(tmp_path, code, arch, branch):
    assert oldest_driver(tmp_path, code, arch, ["libcudart.so.13"]).startswith(branch)


@pytest.mark.parametrize(
    ("card", "arch"),
    [
        *(("GeForce MX330", 61), ("NVIDIA T500", 75), ("NVIDIA A100X", 80), ("NVIDIA A30X", 80)),
        *(("NVIDIA AX800", 80), ("NVIDIA A10M", 86), ("NVIDIA GeForce RTX 5090 D v2", 120)),
        *(("NVIDIA RTX 6000D", 120), ("RTX 4090D", 89)),
    ],
)
def test_rarer_cards(card, arch):
    assert parse_arch(card) == f"sm_{arch}"


NOT_LOADED = "failed to construct OCI spec modifier: failed to initialize NVML: Driver Not Loaded"


def test_a_toolkit_with_no_driver_means_no_gpus():
    assert gpus._NO_GPUS.search(NOT_LOADED)


@pytest.mark.parametrize(
    ("log", "cause", "fix"),
    [
        (NOT_LOADED, "driver-not-mounted", "`nvidia-smi` works"),
        ("Cannot load libnvcuvid.so.1", "driver-not-mounted", "NVIDIA_DRIVER_CAPABILITIES"),
        (
            "pyxis:     [ERROR] Command not found: nvidia-container-cli, see the manual",
            "container-toolkit-missing",
            "NVIDIA_VISIBLE_DEVICES=void",
        ),
    ],
)
def test_a_hosts_error_gets_its_own_fix(log, cause, fix):
    first = explain_text(log)[0]
    assert first.cause == cause and fix in first.fix


def test_windows_is_refused_at_once(tmp_path):
    script = "import sys, imgbuild.cli.main as cli; sys.platform = 'win32'; cli.main()"
    done = subprocess.run([sys.executable, "-c", script, "init"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 2 and b"WSL 2" in done.stderr and not list(tmp_path.iterdir())
