"""A commit of a git repository, fetched with the host's own git and credentials."""

import os
import shutil
from pathlib import Path

from imgbuild.errors import Unavailable
from imgbuild.support import cache, cancel
from imgbuild.support.text import clean

GIT_FIX = "Check the URL and your credentials, with `git ls-remote`."


def split(address: str) -> tuple[str, str]:
    """Split a pip URL into a repository and a revision."""
    head, _, path = address.removeprefix("git+").partition("://")
    host, slash, rest = path.partition("/")
    repository, _, revision = rest.partition("@")
    return f"{head}://{host}{slash}{repository}", revision


def checkout(repository: str, commit: str) -> Path:
    """Return a cached folder with the commit's files, submodules included."""
    lease = cache.until_exit()
    place = lease.entry("git", commit)
    if not place.exists():
        if not shutil.which("git"):
            raise Unavailable(f"{repository} needs git, which is not installed", "Install it.")
        with lease.scratch() as folder:
            _fetch(repository, commit, folder / "tree")
            lease.keep(folder / "tree", place)
    return place


def _fetch(repository: str, commit: str, tree: Path) -> None:
    def git(*arguments: str, must: bool = True) -> bool:
        env = {k: v for k, v in os.environ.items() if k not in ("GIT_DIR", "GIT_WORK_TREE")}
        command = ["git", "-c", "core.autocrlf=false", *arguments]
        done = cancel.run(command, env | {"GIT_TERMINAL_PROMPT": "0"}, tree)
        if done.returncode and must:
            said = " ".join(clean(done.stderr).split())[:400]
            raise Unavailable(f"cannot fetch {clean(repository)}: {said}", GIT_FIX)
        return not done.returncode

    tree.mkdir()
    git("init", "--quiet")
    git("remote", "add", "--", "origin", repository)
    if not git("fetch", "--quiet", "--depth=1", "origin", commit, must=False):
        git("fetch", "--quiet", "--tags", "origin")  # not every server gives a commit by its hash
    git("checkout", "--quiet", commit)
    git("submodule", "update", "--quiet", "--init", "--recursive")
    shutil.rmtree(tree / ".git")  # git's settings there hold the credentials
