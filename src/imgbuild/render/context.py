"""A cell and its lockfile to the files of `images/<id>/`."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from imgbuild import frameworks
from imgbuild.frameworks.base import Framework
from imgbuild.lock import lockfile
from imgbuild.lock.lockfile import Lock
from imgbuild.model import Cell
from imgbuild.render.dockerfile import render_dockerfile
from imgbuild.render.own_dockerfile import OwnDockerfile
from imgbuild.render.plan import VENDOR, ImagePlan, locate_source, make_plan
from imgbuild.render.user_files import UserFile

_GUEST = Path(__file__).parents[1] / "guest"


class Parent(NamedTuple):
    """Another cell, on whose image a Dockerfile builds."""

    cell: Cell
    source: str  # the hash of its row and files

    @property
    def id(self) -> str:
        return self.cell.id


@dataclass(frozen=True, kw_only=True)
class Files:
    """All the files that one image is made from."""

    generated: dict[str, bytes]
    user_files: dict[str, UserFile] = field(default_factory=dict)  # they are not committed
    own: OwnDockerfile | None = None
    git_states: Mapping[str, str] = field(default_factory=dict)  # of what depends on git's history
    parents: Mapping[str, Parent] = field(default_factory=dict)  # by its Dockerfile's names

    @cached_property
    def digests(self) -> dict[str, str]:
        ours = {name: hashlib.sha256(data).hexdigest() for name, data in self.generated.items()}
        read = {f"own/{name}": f for name, f in self.own.files.items()} if self.own else {}
        return ours | {n: f"{f.mode:o} {f.digest}" for n, f in (self.user_files | read).items()}


@dataclass(frozen=True, kw_only=True)
class Context(Files):
    """The files of an image that imgbuild lays out, with the lockfile and plan that gave them."""

    lock: Lock
    plan: ImagePlan
    # Packages' files that look like secrets, by their places. No builder gets them.
    left_out: Mapping[str, Path] = field(default_factory=dict)

    @property
    def own_wheels(self) -> dict[str, Path]:
        """The locked wheels that are the user's own files, by their names."""
        given = self.user_files
        named = (locate_source(pin) for pin, step in self.plan.sources.items() if not step)
        places = (*(n for n in given if n.startswith("files/wheel/")), *given.keys() & named)
        return {given[name].path.name: given[name].path for name in places}


@cache
def list_guest_files(framework: Framework | None = None) -> dict[str, bytes]:
    """Return the code that runs inside an image, with the tests of one framework or of all."""
    others = {
        name.replace("-", "_") for name in frameworks.ALL if framework and name != framework.name
    }
    paths = (p for p in sorted(_GUEST.rglob("*.*")) if p.suffix in (".py", ".sh", ".c", ".js"))
    return {p.relative_to(_GUEST).as_posix(): p.read_bytes() for p in paths if p.stem not in others}


@cache
def _list_vendored_files(framework: Framework) -> dict[str, bytes]:
    scripts = sorted((VENDOR / "tools.lock", *VENDOR.rglob("*.sh"), *VENDOR.rglob("*.py")))
    tools = {f"vendor/tools/{p.relative_to(VENDOR).as_posix()}": p.read_bytes() for p in scripts}
    return tools | {
        f"vendor/guest/{name}": data for name, data in list_guest_files(framework).items()
    }


def render_stack_file(framework: Framework, cell: Cell) -> str:
    """Return what the launcher knows even in an image that was never sealed."""
    stack = {
        "framework": framework.name,
        "language": framework.language,
        "tests": framework.tests,
        "cpu_env": dict(framework.cpu_env),
        "targets": cell.targets.archs,
        "modules": framework.modules,
    }
    return json.dumps(stack, indent=2) + "\n"


def render(cell: Cell, lock: Lock, copied: Mapping[str, UserFile]) -> Context:
    framework, plan = frameworks.ALL[cell.requirements.framework], make_plan(cell, lock)
    texts = {
        "Dockerfile": render_dockerfile(cell, plan, "whole", buildkit=False),
        lockfile.FILE: lock.text(),
        "vendor/guest/stack.json": render_stack_file(framework, cell),
        **plan.lists,
    }
    user_files = dict(copied)
    if user_files or lock.sources:
        texts[".gitignore"] = "/files/\n/fetched/\n" if lock.sources else "/files/\n"
    generated = {name: text.encode() for name, text in texts.items()}
    generated |= _list_vendored_files(framework)
    return Context(lock=lock, plan=plan, generated=generated, user_files=user_files)
