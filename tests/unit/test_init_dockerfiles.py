"""`imgbuild init` in a project that has Dockerfiles, and the rows that it writes."""

import pytest
import yaml

from support.cli import OFFLINE, Project, imgbuild

PLAIN, CUDA = "FROM python:3.11\nCOPY . .\n", "FROM nvidia/cuda:12.6.3-runtime-ubuntu24.04\n"
ROW = {"name": "app", "dockerfile": "Dockerfile", "archs": ["T4"]}


def init(tmp_path, files, *options, **env):
    folder = Project(tmp_path / "asr").write(files).folder
    done = imgbuild("init", *options, cwd=folder, env=OFFLINE | env)
    text = (folder / "matrix.yaml").read_text()
    return {row.pop("name"): row for row in yaml.safe_load(text)["images"]}, done.out, text


def test_each_dockerfile_that_ships_gets_a_row(tmp_path):
    files = {"Dockerfile": PLAIN, "docker/cuda.Dockerfile": CUDA + "COPY app.py .", "app.py": ""}
    files |= {"Containerfile.rocm": PLAIN, "Dockerfile.dockerignore": "", "Dockerfile.j2": PLAIN}
    left = ["Dockerfile.dev", "docs/Dockerfile", "tests/gpu/Dockerfile"]
    rows, said, text = init(tmp_path, files | dict.fromkeys(left, CUDA), "--arch=T4")
    assert {name: (row["dockerfile"], row["archs"], row["tags"]) for name, row in rows.items()} == {
        "asr": ("Dockerfile", ["cpu"], ["{release}"]),
        "asr-cuda": ("docker/cuda.Dockerfile", ["T4"], ["{release}-cuda"]),
        "asr-rocm": ("Containerfile.rocm", ["none"], ["{release}-rocm"]),
    }
    assert all(f"left out {name}" in said for name in left) and "a guess" in text
    assert not any("context" in row for row in rows.values())


def test_a_chosen_dockerfile_is_taken_whatever_its_name(tmp_path):
    rows, _, _ = init(tmp_path, {"Dockerfile": PLAIN, "ci/gpu": CUDA}, "--dockerfile=ci/gpu")
    assert [row["dockerfile"] for row in rows.values()] == ["ci/gpu"]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"api/Dockerfile": PLAIN + "COPY a.py .", "api/a.py": ""}, [{"context": "api"}]),
        (
            {"api/Dockerfile": PLAIN, "api/requirements.txt": "torch"},
            [{"context": "api", "archs": ["sm_75", "sm_86"]}],
        ),
        (
            {"Dockerfile": "FROM a AS prod\nFROM prod AS test\n"},
            [{"target": "prod", "archs": ["cpu"]}],
        ),
        (
            {"Dockerfile": "FROM a\nRUN pip install torch -i https://x/whl/cpu"},
            [{"archs": ["cpu"]}],
        ),
        (
            {"Dockerfile": "FROM a AS base\nFROM base AS cpu\nFROM base AS gpu\n"},
            [{"target": "cpu", "archs": ["cpu"]}, {"target": "gpu", "archs": ["sm_75", "sm_86"]}],
        ),
    ],
)
def test_the_context_stage_and_hardware(tmp_path, files, expected):
    rows = init(tmp_path, files)[0].values()
    assert all(each.items() <= row.items() for each, row in zip(expected, rows, strict=True))


BAKE = """variable "CUDA" { default = "12.6" }
target "gpu" {
  dockerfile = "docker/Dockerfile"
  args = { BASE = "nvidia/cuda:${CUDA}", HF_TOKEN = "hf_0123456789" }
}
target "slim" {
  dockerfile = "docker/Dockerfile"
  args = { BASE = "python:3.11" }
  platforms = ["linux/amd64", "linux/arm64"]
}
target "test" { dockerfile = "docker/Dockerfile" }
"""
COMPOSE = "services: {db: {image: postgres}, web: {build: {context: web, target: run}}}"


@pytest.mark.slow
def test_bake_and_compose_files_say_how_to_build(tmp_path):
    files = {"docker-bake.hcl": BAKE, "docker/Dockerfile": "ARG BASE\nFROM ${BASE}\n"}
    files |= {"compose.yaml": COMPOSE, "web/Dockerfile": "FROM node AS run\nFROM run AS last"}
    rows, said, text = init(tmp_path, files, "--arch=T4", CUDA="from-the-host")
    assert rows["asr-gpu"]["build_args"] == {"BASE": "nvidia/cuda:12.6"}
    assert (rows["asr-gpu"]["archs"], rows["asr-slim"]["archs"]) == (["T4"], ["cpu"])
    assert rows["asr-slim"]["platforms"] == ["linux/amd64", "linux/arm64"]
    assert (rows["asr-web"]["context"], rows["asr-web"]["target"], len(rows)) == ("web", "run", 3)
    assert "HF_TOKEN" in said and "hf_0123" not in said + text


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"packages": ["six"]}, "built as it is"),
        ({"copy": ["."]}, "copy: with no `framework`"),
        ({"name": None}, "no 'name'"),
        ({"tags": ["{version}"]}, "there is no {version}"),
        ({"archs": ["none", "T4"]}, "makes no claim"),
        ({"archs": ["gfx1100"]}, "is AMD's"),
        ({"target": "absent"}, "has no stage absent"),
        ({"framework": "torch", "version": "2.6.0", "archs": ["none"]}, "cannot have `none`"),
        ({"framework": "torch", "version": "2.6.0", "require": ["six"]}, "has a `framework`"),
    ],
)
def test_a_row_that_cannot_be_built_as_it_is(tmp_path, keys, said):
    row = {key: value for key, value in (ROW | keys).items() if value}
    project = Project(tmp_path, env=OFFLINE).write({"Dockerfile": PLAIN}).rows(row)
    assert said in project.run("check", expect=2).json["error"]


@pytest.mark.parametrize("command", ["check", "lock", "render"])
def test_there_is_nothing_to_predict_or_lock(tmp_path, command):
    project = Project(tmp_path, env=OFFLINE).write({"Dockerfile": PLAIN}).rows(ROW)
    assert project.run(command).cell["status"] == "skipped" and not project.rendered()
