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


@pytest.mark.parametrize(
    ("files", "archs"),
    [
        ({"services/intelligence/Dockerfile": CUDA}, ["T4"]),
        ({"intel/Dockerfile": CUDA}, ["T4"]),
        (
            {"Dockerfile": PLAIN + 'RUN pip install torch || (echo "cannot install" && exit 1)'},
            ["T4"],
        ),
        ({"Dockerfile": PLAIN + "RUN pip install torch faiss-cpu"}, ["T4"]),
        ({"Dockerfile": PLAIN + "RUN apt-get install intel-mkl"}, ["T4"]),
        ({"Dockerfile": "FROM rocm/pytorch:latest"}, ["none"]),
        ({"Dockerfile": PLAIN + "RUN pip install torch==2.6.0+cpu"}, ["cpu"]),
    ],
)
def test_in_doubt_the_users_gpus_are_kept_and_any_other_guess_is_shown(tmp_path, files, archs):
    rows, said, _ = init(tmp_path, files, "--arch=T4")
    assert [row["archs"] for row in rows.values()] == [archs]
    assert ("no GPU is checked" in said) == (archs != ["T4"])


def test_only_a_dockerfile_that_installs_the_dependency_files_is_judged_by_them(tmp_path):
    main = 'ARG R=requirements.txt\nRUN test -z "$AMD" || R=rocm.txt; pip install -r $R'
    files = {"Dockerfile": PLAIN + main, "Dockerfile.min": PLAIN + "RUN pip install six"}
    rows, said, _ = init(tmp_path, files | {"requirements.txt": "torch"}, "--arch=T4")
    assert (rows["asr"]["archs"], rows["asr-min"]["archs"]) == (["T4"], ["cpu"])
    assert "asr-min has `archs: [cpu]`" in said


def test_archives_arm_bases_and_workflows(tmp_path):
    files = {"Dockerfile": "FROM arm64v8/python:3.11", "archived/Dockerfile": CUDA}
    files[".github/workflows/release.yml"] = "steps: [{uses: docker/build-push-action@v6}]"
    files[".github/workflows/lint.yml"] = "steps: [{run: ruff check}]"
    rows, said, _ = init(tmp_path, files)
    assert [row["platforms"] for row in rows.values()] == [["linux/arm64"]]
    assert "release.yml, which was not read" in said and "lint.yml" not in said


NESTED_BAKE = """target "default" {
  dockerfile = "docker/Dockerfile"
  args = { EMPTY = "", PLACE = "$${HOME}/x", AUTHOR = "a team", TOKENIZER = "bert-base" }
  labels = { "org.example.team" = "speech" }
  tags = ["registry.example.com/team/asr:latest", "mirror.example.com/asr:latest"]
  secret = ["id=hf_token,env=HF_TOKEN", "id=pip-conf,src=conf/pip.conf", "id=PLAIN"]
  cache-from = ["type=gha"]
}
"""


@pytest.mark.slow
def test_a_bake_file_keeps_its_tags_labels_secrets_and_arguments(tmp_path):
    files = {"docker/docker-bake.hcl": NESTED_BAKE, "docker/Dockerfile": CUDA}
    rows, said, _ = init(tmp_path, files, "--arch=T4")
    (row,) = rows.values()
    arguments = {"EMPTY": "", "PLACE": "${HOME}/x", "AUTHOR": "a team", "TOKENIZER": "bert-base"}
    assert (row["build_args"], row["labels"]) == (arguments, {"org.example.team": "speech"})
    assert sorted(row["repository"]) == ["mirror.example.com/asr", "registry.example.com/team/asr"]
    assert row["tags"] == ["{release}", "latest"] and "context" not in row
    assert {*row["secrets"]} == {
        "id=hf_token,env=HF_TOKEN",
        "id=pip-conf,src=conf/pip.conf",
        "PLAIN",
    }
    assert "cache-from" in said


@pytest.mark.slow
def test_compose_files_keep_their_tags_and_need_no_env_file(tmp_path):
    service = "services: {{app: {{image: 'me/app:latest-{0}', env_file: absent.env, ports: ['${{PORT}}:80'], build: {{context: ., args: {{KIND: {0}}}}}}}}}"
    files = {f"compose.{kind}.yaml": service.format(kind) for kind in ("cpu", "cuda")}
    rows, _, _ = init(tmp_path, files | {"Dockerfile": PLAIN}, "--arch=T4")
    assert {name: (row["archs"], row["repository"], row["tags"]) for name, row in rows.items()} == {
        "asr-cpu": (["cpu"], ["me/app"], ["{release}-cpu", "latest-cpu"]),
        "asr-cuda": (["T4"], ["me/app"], ["{release}-cuda", "latest-cuda"]),
    }
