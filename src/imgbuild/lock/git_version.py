"""A folder's version that comes from git, which its build in a container does not have.

The package's own tool makes an sdist in a copy of the checkout. Every such tool writes the version
into that, so that it can be built without git. What it wrote is then laid over the folder's files.
"""

import hashlib
import os
import re
import shutil
import tarfile
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from imgbuild.errors import CellFailed
from imgbuild.lock.uv import resolving
from imgbuild.model import Requirements, Targets
from imgbuild.support import cancel, files

_BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_TOOLS = re.compile(
    r"scm\b|vcs\b|versioneer|versioning|dunamai|miniver|\bpbr\b|gitpython|\bgit\b(?!\+|@|://)", re.I
)


def _run_git(folder: Path, *arguments: str) -> str:
    """Run git. CI often checks out as another user, and no repository may run a monitor."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    with tempfile.NamedTemporaryFile("w") as settings:
        print("[safe]\ndirectory = *", file=settings, flush=True)
        env |= {"GIT_CONFIG_GLOBAL": settings.name, "GIT_LFS_SKIP_SMUDGE": "1"}
        command = ["git", "-c", "core.fsmonitor=false", *arguments]
        return cancel.run(command, env, folder).stdout.strip()


def describe_checkout(folder: Path) -> str | None:
    """Return what git says of a folder's commit and tags, or None if its version cannot come from
    git.
    """
    paths = [folder / name for name in _BUILD_FILES if (folder / name).is_file()]
    if not shutil.which("git") or not any(
        _TOOLS.search(p.read_text("utf-8", "replace")) for p in paths
    ):
        return None
    return read_commit_and_tag(folder)


def read_commit_and_tag(folder: Path) -> str | None:
    """Return a checkout's commit, with the last tag before it."""
    described = _run_git(folder, "describe", "--tags", "--long", "--abbrev=40")
    return described or _run_git(folder, "rev-parse", "--verify", "--quiet", "HEAD") or None


def _lacks_its_tags(folder: Path) -> bool:
    is_shallow = _run_git(folder, "rev-parse", "--is-shallow-repository") == "true"
    return is_shallow and not _run_git(folder, "describe", "--tags")


def write_stamped_files(
    wanted: Requirements,
    targets: Targets,
    python: str,
    folder: Path,
    chosen: Iterable[Path],
    to: Path,
) -> None:
    """Write the files that a folder's sdist has added or changed. The folder is left as it is.

    `chosen` are the files that its build is given.
    """
    top = Path(_run_git(folder, "rev-parse", "--show-toplevel")).resolve()
    bare = replace(wanted, packages=replace(wanted.packages, sources=(), indirect_sources=()))
    with resolving(bare, targets, python) as tool:
        checkout = tool.folder / "checkout"
        _run_git(top, "clone", "--quiet", "--shared", ".", str(checkout))
        for path in (path for path in chosen if path.is_file() and not path.is_symlink()):
            (place := checkout / path.relative_to(top)).parent.mkdir(parents=True, exist_ok=True)
            place.unlink(missing_ok=True)
            shutil.copy(path, place)
        copy = checkout / folder.relative_to(top)
        before = {path: files.sha256(path) for path in copy.rglob("*") if path.is_file()}
        made = tool.sdist(copy, folder.name)
        if _lacks_its_tags(top):
            made = made.rename(made.parent.with_name(made.name))
            _run_git(checkout, "tag", "v9876.0.0")
            if tool.sdist(copy, folder.name).name != made.name:
                raise CellFailed(
                    "build-failed",
                    f"the version of {folder.name} is from a git tag that this shallow clone lacks",
                    "Run `git fetch --unshallow --tags`. In CI, check out with `fetch-depth: 0` on "
                    "GitHub, or `GIT_DEPTH: 0` on GitLab.",
                )
        with tarfile.open(made) as sdist:
            for member in sdist:
                name = member.name.partition("/")[2]
                content = sdist.extractfile(member) if member.isreg() else None
                if content and ".." not in Path(name).parts:
                    data = content.read()
                    if hashlib.sha256(data).hexdigest() != before.get(copy / name):
                        files.write_all({to / name: data})
