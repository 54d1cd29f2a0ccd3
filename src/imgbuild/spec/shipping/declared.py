"""The builds that a project's bake and Compose files declare, as `docker buildx` reads them."""

import json
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from imgbuild.model import PLATFORMS
from imgbuild.spec.shipping.build import Build, why_not_shipped
from imgbuild.support import cancel
from imgbuild.support.secrets import SECRET_NAME
from imgbuild.support.text import clean, without_credentials

FILE = re.compile(r"docker-bake[\w.-]*\.(hcl|json)|(docker-)?compose[\w.-]*\.ya?ml")


def builds_in(file: Path, left: list[str]) -> Iterator[Build]:
    """Yield the file's builds. `left` gets a line for each thing that no row can carry."""
    printed = _bake(file, "--print")
    if isinstance(printed, str) and isinstance(
        every := _bake(file, "--list=type=targets,format=json"), list
    ):
        printed = _bake(file, "--print", *(each["name"] for each in every))  # it has no default
    if not isinstance(printed, dict):
        left.append(f"{file.name}, which buildx could not read: {printed}")
        return
    for name, target in printed.get("target", {}).items():
        context = (file.parent / target.get("context", ".")).resolve()
        dockerfile, subject = context / target.get("dockerfile", ""), f"{name} in {file.name}"
        if why_not_shipped(name):
            left.append(f"{subject}, for its name")
        elif not dockerfile.is_file() or target.get("dockerfile-inline") or target.get("contexts"):
            left.append(f"{subject}, which needs more than a Dockerfile and a folder here")
        else:
            yield _build(name, target, dockerfile, context, left)


def _build(name: str, target: dict[str, Any], file: Path, context: Path, left: list[str]) -> Build:
    arguments = {key: text for key, text in target.get("args", {}).items() if text}
    hidden = {
        k for k, v in arguments.items() if SECRET_NAME.search(k) or without_credentials(v) != v
    }
    left += (f"the argument {key} of {name}, which may be a secret" for key in sorted(hidden))
    platforms = [
        each.removesuffix("/v8") for text in target.get("platforms", ()) for each in text.split(",")
    ]
    left += (f"the platform {each} of {name}" for each in platforms if each not in PLATFORMS)
    ids = re.findall(r"""\bid(?:=|": ")(\w+)[,"]""", json.dumps(target.get("secret", [])))
    return Build(
        file=file,
        context=context,
        target=target.get("target"),
        arguments={key: text for key, text in arguments.items() if key not in hidden},
        platforms=tuple(each for each in platforms if each in PLATFORMS),
        secrets=tuple(ids),
        label=name,
    )


def _bake(file: Path, *options: str) -> object:
    """Return what buildx prints, or its error. The host's variables stay out of the matrix."""
    env = {k: v for k, v in os.environ.items() if k in ("PATH", "HOME", "DOCKER_CONFIG")}
    problem = "Docker's buildx plugin is not installed"
    for program in (["docker", "buildx"], ["docker-buildx"]):
        if shutil.which(program[0]):
            done = cancel.run([*program, "bake", f"--file={file.name}", *options], env, file.parent)
            if done.returncode == 0:
                return json.loads(done.stdout)
            if errors := re.findall("^ERROR: (.*)", clean(done.stderr), re.M):
                problem = errors[-1][:200]
    return problem
