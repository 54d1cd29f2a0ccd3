"""What `docker buildx bake --print` makes of a bake or Compose file, with no value from the host.

buildx reads the environment, `.env` and each `env_file`. So it runs with none of the host's
variables, in a folder that has copies of only those files that belong in the repository.
"""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from imgbuild.spec.document import read_limited
from imgbuild.support import cancel, git
from imgbuild.support.text import clean

# Stands for a variable that only the host could fill in. It ends with that variable's name.
UNSET = re.compile(r"imgbuild-unset-(\w*)")
_VARIABLE_WITH_NO_DEFAULT = re.compile(r"(?<!\$)\$(?:(\w+)|\{(\w+)(?:\}|:?\?))")
_TOP_KEYS = ("services", "secrets", "include")
_SERVICE_KEYS = ("build", "image", "platform", "extends")
_LARGEST_FILE = 1 << 20


class Unreadable(Exception):
    """buildx is not installed, or cannot read the file."""


def print_targets(file: Path, folder: Path, files: Sequence[Path]) -> dict[str, dict[str, Any]]:
    """Return a file's targets by their names. `files` are the project's, less what git ignores."""
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name, folder.name or "project")
        is_compose = file.suffix in (".yaml", ".yml")
        texts = _copy_for_compose(files, folder, scratch) if is_compose else []
        home = scratch / file.parent.relative_to(folder)
        if not is_compose:
            home.mkdir(parents=True)
            shutil.copyfile(file, home / file.name)
        env = _make_placeholders(texts, home / ".env")

        def bake(*options: str) -> Any:
            try:
                return _run_bake(home, file.name, env, *options)
            except Unreadable as error:
                # buildx wants each secret's file to exist, so it gets an empty one.
                missing = re.match(r"failed to stat (.+?): stat ", str(error))
                path = (home / missing[1]).resolve() if missing else home
                if path.exists() or not path.is_relative_to(Path(name).resolve()):
                    raise
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch()
                return bake(*options)

        try:
            printed = bake("--print")
        except Unreadable:  # it may have no default group
            listed = bake("--list=type=targets,format=json")
            printed = bake("--print", *(each["name"] for each in listed))
        text = json.dumps(printed.get("target", {}))
        for place in dict.fromkeys([scratch.resolve(), scratch]):
            text = text.replace(json.dumps(str(place))[1:-1], json.dumps(str(folder))[1:-1])
        return dict(json.loads(text))


def _copy_for_compose(files: Iterable[Path], folder: Path, scratch: Path) -> list[str]:
    """Copy each tracked `.env`, and what each Compose file says of builds. Return the latter."""
    texts = []
    for path in (path for path in files if not path.is_symlink()):
        copy = scratch / path.relative_to(folder)
        if path.name == ".env" and git.is_tracked(path):
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
        elif path.suffix in (".yaml", ".yml") and path.stat().st_size < _LARGEST_FILE:
            data = read_limited(path, "")
            if re.search(rb"(?m)^(\xef\xbb\xbf)?(services|include):", data):
                copy.parent.mkdir(parents=True, exist_ok=True)
                texts.append(_keep_only_builds(data))
                copy.write_text(texts[-1], encoding="utf-8")
    return texts


def _keep_only_builds(data: bytes) -> str:
    """Drop what a Compose file says of running, such as `env_file` and `environment`."""
    loader = yaml.SafeLoader(data)

    def keep(node: yaml.Node, keys: Sequence[str] | None) -> list[tuple[yaml.Node, yaml.Node]]:
        if not isinstance(node, yaml.MappingNode):
            return []
        loader.flatten_mapping(node)
        pairs = {key.value: (key, value) for key, value in node.value}
        node.value = [pair for name, pair in pairs.items() if keys is None or name in keys]
        return list(node.value)

    with suppress(yaml.YAMLError, TypeError):
        if document := loader.get_single_node():
            for services in (v for k, v in keep(document, _TOP_KEYS) if k.value == "services"):
                for _, service in keep(services, None):
                    keep(service, _SERVICE_KEYS)
            return str(yaml.serialize(document))
    return data.decode(errors="replace")  # so that buildx says what is wrong with it


def _make_placeholders(texts: Iterable[str], env_file: Path) -> dict[str, str]:
    """Return a placeholder for each variable that has no default and that no tracked file sets."""
    names = {a or b for text in texts for a, b in _VARIABLE_WITH_NO_DEFAULT.findall(text)}
    stated = env_file.read_text("utf-8", "replace") if env_file.is_file() else ""
    names -= set(re.findall(r"(?m)^\s*(?:export\s+)?(\w+)\s*=", stated))
    return {name: f"imgbuild-unset-{name}" for name in (*names, "HOME", "PATH")}


def _run_bake(home: Path, file: str, env: dict[str, str], *options: str) -> Any:
    config = os.environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker")
    problem = "Docker's buildx plugin is not installed"
    for program, *words in (["docker", f"--config={config}", "buildx"], ["docker-buildx"]):
        if path := shutil.which(program):
            done = cancel.run([path, *words, "bake", f"--file={file}", *options], env, home)
            if done.returncode == 0:
                return json.loads(done.stdout)
            if errors := re.findall("^ERROR: (.*)", clean(done.stderr), re.M):
                problem = errors[-1][:200]
    raise Unreadable(problem)
