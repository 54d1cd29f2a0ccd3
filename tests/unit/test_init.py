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


def init(world, *requirements, expect=0):
    folder = world.project.folder
    (folder / "requirements.txt").write_text("\n".join(["torch==9.9", *requirements]))
    said = imgbuild("init", cwd=folder, env={**world.project.env, "PATH": ""}, expect=expect).out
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
    said, _ = init(world, "absent", expect=1)
    assert "does not pass" in said and "loosen `packages` or requirements.txt" in said


def init_in(world, files, expect=0):
    folder = world.project.write(files).folder
    imgbuild("init", cwd=folder, env={**world.project.env, "PATH": ""}, expect=expect)
    return yaml.safe_load((folder / "matrix.yaml").read_text())["images"][0]


PROJECT = "[project]\nname = 'app'\nversion = '1'\n"


@pytest.mark.parametrize(
    ("files", "keys"),
    [
        ({"requirements.txt": "trainer"}, {}),
        (
            {
                "pyproject.toml": PROJECT
                + "optional-dependencies = {dev = ['torch'], gpu = ['torch']}"
            },
            {"extras": ["gpu"]},
        ),
        (
            {
                "pyproject.toml": PROJECT
                + "dependencies = ['numpy']\n[dependency-groups]\nfit = ['trainer']"
            },
            {"groups": ["fit"]},
        ),
    ],
)
def test_init_finds_a_framework_that_the_project_does_not_ask_for_itself(world, files, keys):
    world.add("trainer", "1", {}, ["torch==9.9"])
    row = init_in(world, files)
    assert row["framework"] == "torch" and keys.items() <= row.items()


def test_init_guesses_no_framework_while_the_index_is_down(tmp_path):
    (tmp_path / "requirements.txt").write_text("trainer")
    imgbuild("init", cwd=tmp_path, env=OFFLINE, expect=3)
    assert not (tmp_path / "matrix.yaml").exists()


def test_init_takes_a_poetry_lock(world):
    files = {
        "pyproject.toml": "[tool.poetry]\npackage-mode = false\n[tool.poetry.dependencies]\ntorch = '*'",
        "poetry.lock": "[[package]]\nname = 'torch'\nversion = '9.9'",
    }
    row = init_in(world, files)
    assert (row["framework"], row["requirements"]) == ("torch", ["poetry.lock"])


@pytest.mark.parametrize(
    ("home", "copy"),
    [("", {"pyproject.toml": "pyproject.toml", "train.py": "train.py"}), ("src/", ["."])],
)
def test_init_copies_no_sources_over_the_installed_package(world, home, copy):
    for name in ("wheel", "packaging"):
        world.add(name, "1", {})
    backend = "[build-system]\nrequires = []"
    files = {"pyproject.toml": f"{PROJECT}dependencies = ['torch==9.9']\n{backend}", "train.py": ""}
    files[f"{home}app/__init__.py"] = ""
    files |= {} if home else {"server.key": "secret"}
    row = init_in(world, files)
    assert (row["packages"], row["copy"]) == (["."], copy)


def test_init_keeps_a_schema_file_that_is_not_ours(tmp_path):
    (tmp_path / "matrix.schema.json").write_text("{}")
    imgbuild("init", cwd=tmp_path, env=OFFLINE)
    assert (tmp_path / "matrix.schema.json").read_text() == "{}"
    assert "$schema=imgbuild.schema.json" in (tmp_path / "matrix.yaml").read_text()


def test_init_adds_a_row_for_the_cpu_where_the_project_offers_one(world):
    extras = "optional-dependencies = {cpu = ['torch'], cu124 = ['torch']}"
    init_in(world, {"pyproject.toml": PROJECT + extras}, expect=None)
    rows = yaml.safe_load((world.project.folder / "matrix.yaml").read_text())["images"]
    assert [(row["extras"], row.get("archs")) for row in rows] == [
        (["cu124"], None),
        (["cpu"], ["cpu"]),
    ]
