"""A project's uv.lock, whose versions, hashes and indexes are kept."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from subprocess import CompletedProcess

import uv

from imgbuild.errors import BadInput
from imgbuild.reference import sonames
from imgbuild.spec.project import project_settings, requirements, uv_lock_check
from imgbuild.spec.project.pyproject import Project, read_toml
from imgbuild.spec.project.stated import Stated
from imgbuild.support import cancel

_MAX_BYTES = 256 << 20


def read(path: Path, stated: Stated, extras: Sequence[str], groups: Sequence[str]) -> None:
    if not path.with_name("pyproject.toml").is_file():
        raise BadInput("uv.lock has no pyproject.toml beside it", "Keep the two together.")
    project = Project(path.with_name("pyproject.toml"), stated.platform)
    project.check_names(extras, groups)
    project_settings.read(project, stated, [*extras, *groups])
    lock = read_toml(path, _MAX_BYTES)
    stated.origin = path.name
    difference = next(uv_lock_check.list_differences(lock, project), None)
    if difference and _run_uv(path, "lock", "--check", "--no-build").returncode:
        stated.stale_lock = (f"uv.lock is behind pyproject.toml: {difference}", "Run `uv lock`.")
    for each, _ in uv_lock_check.list_local_projects(lock, project):
        stated.locked_projects.add(each.path.resolve())
    registries = {
        (package["name"], package.get("version")): package["source"].get("registry")
        for package in lock.get("package", ())
    }
    first = len(stated.wanted)
    for entry in re.split(r"\n(?=[^\s#])", _export(path, extras, groups)):
        parents = re.findall(r"#\s+(?:via )?([\w.-]+)", entry)
        for _, line in requirements.number_lines(entry):
            name, version = re.findall(r"^([\w.-]*)(?:==([^\s;]+))?", line)[0]
            direct = project.name in parents or set(parents) <= {"via"}
            only_pins = sonames.is_toolkit_wheel(name) and not direct
            requirements.read_line(line, path.parent, stated, constrains=only_pins, direct=direct)
            if registry := registries.get((name, version)):
                stated.bind_locked(line.partition("--hash")[0], registry, path.parent)
    stated.keep_locked_versions(stated.wanted[first:])


def _export(path: Path, extras: Sequence[str], groups: Sequence[str]) -> str:
    # Without --no-config, uv stops if its version is not the project's `required-version`.
    options = ["--frozen", "--no-config", "--no-header", "--no-emit-project", "--no-editable"]
    options += ["--no-default-groups", *(f"--group={name}" for name in groups)]
    done = _run_uv(path, "export", *options, *(f"--extra={name}" for name in extras))
    if done.returncode:
        said = " ".join(done.stderr.split())[:400]
        raise BadInput(f"uv cannot read uv.lock: {said}", "Run `uv lock`.")
    return done.stdout


def _run_uv(path: Path, *arguments: str) -> CompletedProcess[str]:
    env = {k: v for k, v in os.environ.items() if not k.startswith("UV_")}
    options = ["--offline", "--no-cache", "--no-python-downloads", "--color=never"]
    return cancel.run([uv.find_uv_bin(), *arguments, *options], env, path.parent)
