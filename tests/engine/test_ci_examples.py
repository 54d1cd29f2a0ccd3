"""The CI examples' own steps, each job in a fresh checkout, for a project with `copy: [.]`."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest
import yaml

from support.cli import ROOT

SKIPPED = re.compile("pipx? install")  # imgbuild is installed
CELL = "torch-2.6.0"
LOCK = f"lock-{CELL}-0123"
RELEASE = {"PLATFORM": "linux/amd64", "GITHUB_REF_NAME": "v1.2.3"}


class Service:
    def __init__(self, project, folder):
        self.project, self.folder, self.jobs = project, folder, 0

    def checkout(self):
        self.jobs += 1
        return shutil.copytree(self.project.folder, self.folder / f"job-{self.jobs}")

    def run(self, script, job, **env):
        path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
        env = {**os.environ, **self.project.env, "PATH": path, **env}
        done = subprocess.run(
            ["bash", "-ec", script], cwd=job, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr


def packed(job, patterns):
    found = (path for pattern in patterns for path in job.glob(pattern))
    files = (each for path in found for each in (path, *path.rglob("*")) if each.is_file())
    return {path.relative_to(job).as_posix(): path.read_bytes() for path in files}


def unpack(artifact, folder):
    for name, data in artifact.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


@pytest.fixture
def service(publisher, tmp_path):
    publisher.write({"train.py": "", "images/large.png": bytes(6 << 20)})
    publisher.rows({"workdir": "/app", "copy": ["."], "tags": ["{release}"]}).run("lock")
    shutil.rmtree(publisher.folder / ".imgbuild")  # git ignores it
    return Service(publisher, tmp_path)


@pytest.mark.skipif(not shutil.which("jq"), reason="jq is not installed")
@pytest.mark.parametrize("kind", ["nightly", "release"])
def test_github(service, registry, tmp_path, kind):
    workflow = yaml.safe_load((ROOT / f"examples/ci/github-{kind}.yml").read_text())
    env = {name: str(tmp_path / name) for name in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY")}
    artifacts = {}
    for steps in (job["steps"] for job in workflow["jobs"].values()):
        job = service.checkout()
        for step in steps:
            text = json.dumps(step.get("with", {})).replace("${{ matrix.cell }}", CELL)
            options = json.loads(text.replace("${{ steps.lock.outputs.name }}", LOCK))
            if "upload-artifact" in step.get("uses", ""):
                # An artifact's root is the deepest folder that is above each path and wildcard.
                patterns = options["path"].split()
                fixed = (re.sub(r"[^/]*\*.*", "", pattern) for pattern in patterns)
                root = os.path.commonpath(list(fixed)) or "."
                files = packed(job, patterns).items()
                artifacts[options["name"]] = {
                    os.path.relpath(name, root): data
                    for name, data in files
                    if options.get("include-hidden-files") or not re.search(r"(^|/)\.", name)
                }
            elif "download-artifact" in step.get("uses", ""):
                for name, artifact in artifacts.items():
                    if name == options.get("name"):
                        unpack(artifact, job / options["path"])
                    elif name.startswith(options.get("pattern", "none").rstrip("*")):
                        own = "" if options.get("merge-multiple") else name
                        unpack(artifact, job / options["path"] / own)
            elif "run" in step and not SKIPPED.search(step["run"]):
                service.run(step["run"], job, CELL=CELL, NAME=LOCK, **env, **RELEASE)
    assert "1 of 1 cells passed" in (tmp_path / "GITHUB_STEP_SUMMARY").read_text()
    assert CELL in registry.tags() and ("1.2.3" in registry.tags()) == (kind == "release")
    if kind == "nightly":
        assert (tmp_path / "GITHUB_OUTPUT").read_text() == f'cells=["{CELL}"]\nname={LOCK}\n'
        assert "index.html" in artifacts["report"]


def test_gitlab(service, registry):
    def play(definition, *artifacts, **env):
        job = service.checkout()
        for artifact in artifacts:
            unpack(artifact, job)
        lines = (line for line in definition["script"] if not SKIPPED.match(line))
        service.run("\n".join(lines), job, **env)
        return packed(
            job, [path.replace("$CELL", CELL) for path in definition["artifacts"]["paths"]]
        )

    parent = yaml.safe_load((ROOT / "examples/ci/gitlab-nightly.yml").read_text())
    listed = play(parent["cells"])
    assert sum(map(len, listed.values())) < 5_000_000
    child = yaml.safe_load(listed[parent["images"]["trigger"]["include"][0]["artifact"]])
    assert child["build"]["parallel"]["matrix"] == [{"CELL": [CELL]}]
    report = play(child["report"], play(child["build"], CELL=CELL))
    assert b"1 of 1 cells passed" in report[".imgbuild/report/summary.md"]
    assert child["report"]["artifacts"]["reports"]["junit"] in report and CELL in registry.tags()


def test_records_that_are_unpacked_into_the_checkout_are_no_input(service):
    project = service.project
    project.run("build")
    (project.folder / "records").mkdir()
    shutil.move(project.folder / ".imgbuild", project.folder / "records/job")
    for path in (project.folder / "records/job").iterdir():
        if path.name not in ("cells", "logs", ".gitignore"):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert project.run("report", "--records=records").cell["status"] == "passed"
