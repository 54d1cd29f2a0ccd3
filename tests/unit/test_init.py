"""`imgbuild init` in a project."""

import pytest
import yaml

from support import binaries
from support.binaries import fatbin, library
from support.cli import OFFLINE, Project, imgbuild


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "text", "framework", "resolved"),
    [
        ("requirements.txt", "tensorflow==2.3.0", "tensorflow", "2.3.0"),
        ("environment.yml", "dependencies: [python=3.10, pytorch=2.5]", "torch", "2.5.1"),
        ("pyproject.toml", "[project]\ndependencies = ['torch<2.7']", "torch", "2.6.0"),
    ],
)
def test_init_in_a_project(tmp_path, name, text, framework, resolved):
    (tmp_path / name).write_text(text)
    imgbuild("init", cwd=tmp_path, env={**OFFLINE, "PATH": ""})
    cell = Project(tmp_path, env=OFFLINE).run("check").cell
    assert (cell["framework"], cell["resolved"]) == (framework, resolved)


@pytest.mark.slow
def test_init_takes_this_hosts_gpus(tmp_path):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'Tesla P4, 550.54.15, 6.1'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    imgbuild("init", cwd=tmp_path, env={"PATH": str(tmp_path)})
    cell = Project(tmp_path, env=OFFLINE).run("check").cell
    assert (cell["targets"], cell["resolved"]) == (["sm_61"], "2.7.1")


def init(world, *requirements):
    folder = world.project.folder
    (folder / "requirements.txt").write_text("\n".join(["torch==9.9", *requirements]))
    said = imgbuild("init", cwd=folder, env={**world.project.env, "PATH": ""}).out
    return said, yaml.safe_load((folder / "matrix.yaml").read_text())


def test_init_adds_what_the_packages_need(world):
    module = library(source="void PyInit_view(void) {}", needed=["libGL.so.1"])
    world.add("viewer", "1", {"view.so": module})
    world.add("kit", "1", {"_C.so": library(fatbin((80, 90)))})
    for name in ("one", "two"):
        binaries.wheel(world.folder, name, "1", {"shared/core.py": name})
    _, matrix = init(world, "viewer", "kit", "one", "two")
    (row,) = matrix["images"]
    assert (row["apt"], row["without"]) == (["libgl1"], ["two"])
    assert world.project.run("check").cell["targets"] == ["sm_86"]


def test_init_says_what_it_cannot_mend(world):
    said, _ = init(world, "absent")
    assert "does not pass" in said and "loosen `packages` or requirements.txt" in said
