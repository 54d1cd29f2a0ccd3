"""The action, and the examples that add imgbuild after a project's own build and push."""

import os
import re
import subprocess
import sys

import pytest
import yaml

from support import binaries
from support.cli import ROOT, Project
from support.pipelines import NATIVE, buildx, commit, git

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
PATH = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"


def run_script(script, folder, **env):
    env = {**os.environ, "PATH": PATH, **env}
    command = ["bash", "-eo", "pipefail", "-c", script]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


def run_action(folder, inputs, steps=slice(1, None), **env):
    """Run the action's steps. The first installs imgbuild."""
    given = {name: each["default"] for name, each in ACTION["inputs"].items()} | inputs
    for step in ACTION["runs"]["steps"][steps]:
        own = {
            key: given[re.findall(r"inputs\.(\S+)", v)[0]] for key, v in step.get("env", {}).items()
        }
        done = run_script(step["run"], folder, **own, **env)
    return done


@pytest.fixture
def asr(tmp_path, registry, base):
    project = Project(tmp_path / "asr", f"{registry.host}/ml")
    row = {"name": "server", "image": f"{registry.host}/ml:ci-{{commit:40}}", "archs": ["A100"]}
    project.rows(row | {"nightly_tags": ["sha-{commit:7}"]})
    return project.write({"Dockerfile": NATIVE.replace("ARG BASE", f"ARG BASE={base}")})


def commit_kernels(project, number):
    return commit(project.write({"kernels-80.so": binaries.library(binaries.fatbin((number,)))}))


def test_github(asr, registry, tmp_path):
    (job,) = yaml.safe_load((ROOT / "examples/ci/github-gate.yml").read_text())["jobs"].values()
    push, gate, scan = job["steps"][2:]
    summary = tmp_path / "summary.md"
    for number, expected in ((80, 0), (90, 1)):
        sha = commit_kernels(asr, number)
        tag = push["with"]["tags"].replace("ghcr.io/${{ github.repository }}", asr.repository)
        buildx(asr.folder, "build", "--push", "--tag", tag.replace("${{ github.sha }}", sha), ".")
        done = run_action(asr.folder, gate.get("with", {}), GITHUB_STEP_SUMMARY=str(summary))
        assert done.returncode == expected, done.stdout + done.stderr
        assert (f"sha-{sha[:7]}" in registry.tags()) == (expected == 0)
        assert expected or (asr.folder / scan["with"]["sbom"]).exists()
    assert "1 of 1 cells passed" in summary.read_text()
    assert "no-kernel-for-gpu" in summary.read_text()
    assert run_action(asr.folder, {"publish": "$(touch x)"}).returncode == 2
    assert not (asr.folder / "x").exists()


def test_gitlab(asr, registry):
    pipeline = yaml.safe_load((ROOT / "examples/ci/gitlab-gate.yml").read_text())
    env = {"CI_REGISTRY_IMAGE": asr.repository, "CI_COMMIT_SHA": commit_kernels(asr, 80)}
    gate = pipeline["gate"]
    lines = [*pipeline["build"]["script"], *gate["script"][1:], *gate["after_script"]]
    done = run_script("\n".join(lines).replace("docker buildx", "docker-buildx"), asr.folder, **env)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "server" in registry.tags()
    assert (asr.folder / gate["artifacts"]["reports"]["junit"]).exists()


def test_actionlint_accepts_the_action_and_its_scripts(tmp_path):
    workflow = (ROOT / "examples/ci/github-gate.yml").read_text()
    project = Project(tmp_path / "project").write(
        {
            "action.yml": (ROOT / "action.yml").read_text(),
            ".github/workflows/gate.yml": workflow.replace("OWNER/imgbuild@main", "./"),
        }
    )
    git(project.folder, "init")
    done = run_script("actionlint", project.folder)
    assert done.returncode == 0, done.stdout + done.stderr
    for step in ACTION["runs"]["steps"]:
        done = run_script('shellcheck --shell=bash - <<<"$SCRIPT"', ROOT, SCRIPT=step["run"])
        assert done.returncode == 0, done.stdout


@pytest.mark.long
@pytest.mark.parametrize("source", ["action", "wheel", "git"])
def test_an_installed_imgbuild_builds_outside_the_checkout(project, tmp_path, source):
    if source == "action":
        env = {"RUNNER_TEMP": str(tmp_path), "GITHUB_ACTION_PATH": str(ROOT)}
        done = run_action(tmp_path, {}, slice(1), GITHUB_PATH=str(tmp_path / "path"), **env)
        programs = (tmp_path / "path").read_text().strip()
    else:
        wheel = f'pip wheel --quiet --no-deps "{ROOT}" && venv/bin/pip install --quiet ./*.whl'
        script = wheel if source == "wheel" else f'venv/bin/pip install --quiet "git+file://{ROOT}"'
        done, programs = (
            run_script(f"python -m venv venv && {script}", tmp_path),
            tmp_path / "venv/bin",
        )
    assert done.returncode == 0, done.stderr
    commands = (f"{programs}/imgbuild matrix {name}" for name in ("check", "build", "report"))
    done = run_script("\n".join(commands), project.rows({}).folder, **project.env)
    assert done.returncode == 0, done.stdout + done.stderr
