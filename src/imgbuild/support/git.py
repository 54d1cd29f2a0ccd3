"""Asking git about the user's files."""

import os
import shutil
from pathlib import Path

from imgbuild.support import cancel


def run_git(folder: Path, *arguments: str) -> str | None:
    """Return git's output, or None if git fails or is not installed."""
    # CI often checks out as another user, and a repository's own settings must run nothing.
    git = ["git", "-c", "safe.directory=*", "-c", "core.fsmonitor=false", "--literal-pathspecs"]
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    done = cancel.run([*git, *arguments], env, folder) if shutil.which("git") else None
    return done.stdout if done and done.returncode == 0 else None


def is_tracked(path: Path) -> bool:
    return run_git(path.parent, "ls-files", "--error-unmatch", "--", path.name) is not None


def list_files(folder: Path, *options: str) -> list[Path]:
    """List what `git ls-files` shows with these options. Outside a checkout, that is nothing."""
    listed = run_git(folder, "ls-files", "-z", *options) or ""
    return [folder / name for name in listed.split("\0") if name]


def list_ignored(folder: Path) -> set[Path]:
    """List what git ignores in a folder. A folder that is ignored whole is listed alone."""
    return set(list_files(folder, "--others", "--ignored", "--exclude-standard", "--directory"))


def is_among(path: Path, listed: set[Path]) -> bool:
    """Say whether a path is one of these, or lies in one of them."""
    return bool(listed) and not listed.isdisjoint([path, *path.parents])
