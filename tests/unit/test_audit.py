import os
import zipfile

import pytest

from imgbuild.errors import BadInput
from imgbuild.scan import readers
from support import binaries
from support.binaries import fatbin, library
from support.cli import NO_ENGINE, causes, imgbuild


def audit(target, *options, expect):
    return imgbuild("audit", target, "--json", *options, env=NO_ENGINE, expect=expect).json


@pytest.fixture
def site(tmp_path):
    site = tmp_path / "tensorflow/venv/lib/python3.11/site-packages"
    for wheel in binaries.tensorflow_wheels(tmp_path):
        zipfile.ZipFile(wheel).extractall(site)
    return site


def test_a_wheel_is_judged_alone(tmp_path):
    wheel = binaries.tensorflow_wheels(tmp_path)[0]
    found = audit(wheel, "--arch", "RTX 3090", expect=0)
    sass = {"sm_50": 3, "sm_60": 3, "sm_70": 3, "sm_80": 3}
    assert found["libraries"] == [
        {"path": "tensorflow/libtensorflow_cc.so.2", "sass": sass, "ptx": {"sm_80": 3}}
    ]
    assert found["archs"]["sm_86"] == {
        "verdict": "native",
        "min_driver": "525.60.13",
        "basis": "measured",
    }
    assert causes(audit(wheel, "--arch", "35", expect=1)) == ["no-kernel-for-gpu"]
    assert causes(audit(wheel, "--arch", "90", expect=1)) == ["slow-ptx-jit"]
    assert (
        audit(wheel, "--arch", "90", "--allow-jit", expect=0)["archs"]["sm_90"]["verdict"] == "jit"
    )


def test_an_environment_with_loops_and_pipes(site, tmp_path):
    (site / "loop.so").symlink_to("loop.so")
    (site / "up").symlink_to("/")
    os.mkfifo(site / "pipe.so")
    found = audit(tmp_path / "tensorflow", "--arch", "50", expect=0)
    assert found["findings"] == []
    assert found["stacks"][0]["installed"] == {"cuda": "12.2.140", "cudnn": "8.9.4.25"}


@pytest.mark.parametrize(
    "name", ["tensorflow/libtensorflow_cc.so.2", "nvidia/cudnn/lib/libcudnn_ops_infer.so.8"]
)
@pytest.mark.parametrize("keep", [0, 5000])
def test_damage_is_unknown_and_never_a_pass(site, name, keep):
    os.truncate(site / name, keep)
    found = audit(site, "--arch", "50", expect=1)
    assert found["archs"]["sm_50"]["verdict"] == "unknown"
    assert causes(found)[0] == "unknown-build" and set(causes(found)[1:]) <= {"cudnn-mismatch"}
    assert causes(audit(site, expect=1))[0] == "unknown-build"
    assert audit(site / name, expect=2)["error"]


def test_a_conda_environment_lends_its_lib_folder(tmp_path):
    lib = tmp_path / "lib"
    package = lib / "python3.11/site-packages/torch/lib"
    package.mkdir(parents=True)
    linked = library(fatbin((50, 80)), needed=["libcudart.so.11.0"], runpath="$ORIGIN/../../../..")
    (package / "libtorch_cuda.so").write_bytes(linked)
    assert causes(audit(tmp_path, expect=1)) == ["cuda-library-mismatch"]
    (lib / "libcudart.so.11.8.89").write_bytes(library(soname="libcudart.so.11.0"))
    (lib / "libcudart.so.11.0").symlink_to("libcudart.so.11.8.89")
    assert audit(tmp_path, "--arch", "86", expect=0)["stacks"][0]["installed"]["cuda"] == "11.8.89"
    (tmp_path / "conda-meta").mkdir()
    (tmp_path / "conda-meta/cudatoolkit-11.8.0-h0_0.json").write_text("{}")
    (lib / "libnppc.so.11").write_bytes(library(fatbin((52,))))
    found = audit(tmp_path, "--arch", "86", expect=0)
    assert (found["stacks"][0]["installed"]["cuda"], found["findings"]) == ("11.8.0", [])


def test_code_only_outside_the_main_section_is_unknown(tmp_path):
    (tmp_path / "libx.so").write_bytes(library(sections={".rodata": fatbin((50, 80))}))
    assert (
        audit(tmp_path / "libx.so", "--arch", "50", expect=1)["archs"]["sm_50"]["verdict"]
        == "unknown"
    )


def test_damaged_and_inflating_archives_are_refused(tmp_path):
    wheel = binaries.torch_wheel(tmp_path)
    whole = wheel.read_bytes()
    for broken in (whole[:-100], whole[:9000] + b"broken" + whole[9006:]):
        wheel.write_bytes(broken)
        assert "damaged" in audit(wheel, expect=2)["error"]
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("../../libx.so", bytes(65 << 20))
    assert "200 times" in audit(wheel, expect=2)["error"]
    assert "no file" in audit(tmp_path / "absent.whl", expect=2)["error"]


@pytest.mark.parametrize(
    ("sizes", "words"),
    [([9 << 30], "8 GiB"), ([8 << 30] * 9, "64 GiB"), ([0] * 500_001, "500,000")],
)
def test_archive_limits(sizes, words):
    budget = readers.Budget("archive")
    with pytest.raises(BadInput, match=words):
        for size in sizes:
            budget.spend(size)


def test_a_cpu_build_is_an_error_only_when_nothing_else_serves_a_gpu(site, tmp_path):
    cpu_only = binaries.torch_wheel(tmp_path, sass=())
    assert causes(audit(cpu_only, expect=1)) == ["cpu-only-build"]
    zipfile.ZipFile(cpu_only).extractall(site)
    assert causes(audit(site, "--arch", "50", expect=0), "warning") == ["cpu-only-build"]


def test_a_cpu_build_installed_over_the_gpu_build(site, tmp_path):
    zipfile.ZipFile(binaries.wheel(tmp_path, "tensorflow-cpu", "2.15.1", {})).extractall(site)
    assert causes(audit(site, expect=1)) == ["cpu-only-build"]


def test_an_extension_without_code_for_a_target_warns(site):
    (site / "fast_attention.so").write_bytes(library(fatbin((80, 90))))
    assert audit(site, "--arch", "86", expect=0)["findings"] == []
    assert causes(audit(site, "--arch", "50", expect=0), "warning") == ["no-kernel-for-gpu"]
