"""imgbuild replaces, removes and leaves out only what it wrote."""

import pytest

from support.cli import NO_ENGINE, Project

ROW = {"framework": "cuda", "version": "12.4", "archs": ["T4"]}
HOME = "images/cuda-12.4"


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path, defaults=dict(ROW), env=dict(NO_ENGINE)).rows({})


@pytest.mark.parametrize("name", ["Dockerfile", "vendor/a.py", "files/0/data"])
def test_a_hand_written_folder_is_kept(project, name):
    project.write({f"{HOME}/{name}": "FROM mine"})
    for command in ("lock", "render", "build"):
        assert "would be replaced" in project.run(command, expect=2).json["error"]
    assert (project.folder / HOME / name).read_text() == "FROM mine"


def test_what_is_added_to_a_rendered_folder_is_kept(project):
    project.write({"a": "", "b": ""}).rows({"copy": ["a", "b"], "run": ["true"]}).run("render")
    theirs = {
        f"{HOME}/{name}": "mine\n" for name in ("layers/n.txt", "vendor/n", "files/n", ".gitignore")
    }
    project.write(theirs).rows({"copy": ["a"]}).run("render")
    assert all((project.folder / name).read_text().startswith("mine") for name in theirs)
    assert not any(
        (project.folder / HOME / name).exists() for name in ("layers/run-1.sh", "files/1")
    )
    project.run("render", "--check")


@pytest.mark.parametrize(
    ("command", "name"),
    [(["bake"], "docker-bake.json"), (["report", "--out=site"], "site/index.html")],
)
def test_someone_elses_file_is_not_an_output(project, command, name):
    project.write({name: "{}"})
    assert "--out" in project.run(*command, expect=2).json["error"]
    assert (project.folder / name).read_text() == "{}"


def test_a_report_replaces_an_earlier_one(project):
    for _ in range(2):
        assert project.run("report", "--out=site").json["files"]


def test_copy_takes_the_projects_own_images_and_no_environment(project):
    own = ["docker-bake.json", "images/cats/1.png", "images/logo.png", "matrix.schema.json"]
    project.write({**dict.fromkeys(own, "{}"), ".venv/pyvenv.cfg": "", ".venv/lib/a.py": ""})
    project.rows({"copy": ["."]}, {"name": "other"}).run("render")
    project.run("render", "--check", "--only=cuda*")
    home = project.folder / HOME / "files/0"
    copied = [path.relative_to(home).as_posix() for path in home.rglob("*") if path.is_file()]
    assert sorted(copied) == [*own, "matrix.yaml"]
