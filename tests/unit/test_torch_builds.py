"""A pin of one of PyTorch's own builds gives that build, or a refusal."""

import pytest

from imgbuild.support import files
from support import binaries
from support.cli import Project, causes
from support.servers import Index


@pytest.fixture
def own_build(world, tmp_path):
    """PyTorch's build for the CUDA that the default index's torch has too."""
    (folder := tmp_path / "pytorch").mkdir()
    wheel = binaries.torch_wheel(folder, "9.9+cu124", sass=(75,))
    with Index(folder) as index:
        world.project.env["IMGBUILD_TORCH_INDEX"] = index.url
        yield wheel


def pinning(world, line):
    return world.project.write({"r.txt": line}).rows({"requirements": ["r.txt"]})


def test_a_hashed_build_is_taken_from_pytorchs_index(world, own_build):
    project = pinning(world, f"torch==9.9+cu124 --hash=sha256:{files.sha256(own_build)}")
    project.run("check")
    project.run("lock")
    assert project.locked()["torch"] == "9.9+cu124"


@pytest.mark.parametrize("pin", ["torch==9.9", "torch==9.9+cu124"])
def test_check_refuses_a_hash_that_locking_would(world, own_build, pin):
    project = pinning(world, f"{pin} --hash=sha256:{'0' * 64}")
    checked, locked = (project.run(command, expect=1).cell for command in ("check", "lock"))
    assert causes(checked) == causes(locked) == ["python-dependency"]


@pytest.mark.parametrize(("build", "maker"), [("rocm6.4", "AMD"), ("xpu", "Intel")])
def test_another_makers_build_is_never_swapped_for_cuda(world, build, maker):
    assert maker in pinning(world, f"torch==9.9+{build}").run("check", expect=2).err


def test_a_pinned_ptxas_must_know_the_gpu(tmp_path):
    row = {"framework": "jax", "version": "0.4.34", "python": "3.11", "archs": ["RTX 5090"]}
    row |= {"allow_jit": True, "packages": ["nvidia-cuda-nvcc-cu12==12.6.77"]}
    cell = Project(tmp_path).rows(row).run("check", expect=1).cell
    assert causes(cell) == ["ptxas-missing"] and "CUDA 12.8" in cell["findings"][0]["fix"]
