"""A cell and its lock to the files of `images/<id>/`."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

from imgbuild import frameworks
from imgbuild.frameworks.base import Framework
from imgbuild.lock import lockfile
from imgbuild.lock.lockfile import Lock
from imgbuild.model import Cell
from imgbuild.render.dockerfile import dockerfile
from imgbuild.render.own_dockerfile import OwnDockerfile
from imgbuild.render.plan import VENDOR, ImagePlan, make_plan, place_of
from imgbuild.render.user_files import UserFile

_GUEST = Path(__file__).parents[1] / "guest"


@dataclass(frozen=True)
class Context:
    """The files of one build, with the lock and the plan that they were rendered from."""

    lock: Lock
    plan: ImagePlan
    generated: dict[str, bytes]
    user_files: dict[str, UserFile]  # they are not committed
    own: OwnDockerfile | None = None  # which is built on the image that these files make
    # Packages' files that look like secrets, by their places. No builder gets them.
    left_out: Mapping[str, Path] = field(default_factory=dict)
    git_states: Mapping[str, str] = field(default_factory=dict)  # of packages with git's version

    @property
    def own_wheels(self) -> dict[str, Path]:
        """The locked wheels that are the user's own files, by their names."""
        given = self.user_files
        named = (place_of(pin) for pin, step in self.plan.sources.items() if not step)
        places = (*(n for n in given if n.startswith("files/wheel/")), *given.keys() & named)
        return {given[name].path.name: given[name].path for name in places}

    @cached_property
    def digests(self) -> dict[str, str]:
        ours = {name: hashlib.sha256(data).hexdigest() for name, data in self.generated.items()}
        read = {f"own/{name}": f for name, f in self.own.files.items()} if self.own else {}
        return ours | {n: f"{f.mode:o} {f.digest}" for n, f in (self.user_files | read).items()}


@cache
def _vendored(framework: Framework) -> dict[str, bytes]:
    scripts = (VENDOR / "tools.lock", *VENDOR.rglob("*.sh"), *VENDOR.rglob("*.py"))
    sources = {f"tools/{path.relative_to(VENDOR).as_posix()}": path for path in scripts}
    others = {name.replace("-", "_") for name in frameworks.ALL if name != framework.name}
    for path in _GUEST.rglob("*.*"):
        if path.suffix in (".py", ".sh", ".c", ".js") and path.stem not in others:
            sources[f"guest/{path.relative_to(_GUEST).as_posix()}"] = path
    return {f"vendor/{name}": path.read_bytes() for name, path in sorted(sources.items())}


def render(cell: Cell, lock: Lock, copied: Mapping[str, UserFile]) -> Context:
    framework, plan = frameworks.ALL[cell.requirements.framework], make_plan(cell, lock)
    # What the launcher knows even in an image that was never sealed.
    stack = {
        "framework": framework.name,
        "language": framework.language,
        "tests": framework.tests,
        "cpu_env": dict(framework.cpu_env),
        "targets": cell.targets.archs,
        "modules": framework.modules,
    }
    texts = {
        "Dockerfile": dockerfile(cell, plan, "whole", buildkit=False),
        lockfile.FILE: lock.text(),
        "vendor/guest/stack.json": json.dumps(stack, indent=2) + "\n",
        **plan.lists,
    }
    user_files = dict(copied)
    if user_files or lock.sources:
        texts[".gitignore"] = "/files/\n/fetched/\n" if lock.sources else "/files/\n"
    generated = {name: text.encode() for name, text in texts.items()}
    return Context(lock, plan, generated | _vendored(framework), user_files)
