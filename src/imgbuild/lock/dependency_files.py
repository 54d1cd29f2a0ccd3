"""The files from which a local package's build takes its dependencies, whatever their names."""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from imgbuild.lock.row_hash import METADATA_FILES, hash_text

_NEVER = re.compile(
    r"(^|/)(\.|[^/]+\.egg-info/|__pycache__/|build/)|\.(md|rst|pyc)$"
    r"|(^|/)(readme|licen[cs]e|copying|notice|authors|change|history|version|manifest\.in)[^/]*$",
    re.I,
)


def list_unhashed(
    read: Collection[Path], folder: Path, dependencies: Collection[str]
) -> Iterator[Path]:
    """Yield the files that the build of `folder` has read, and that the row's hash does not cover.

    A Python file counts only if it names a dependency that no other file does. Most are read for
    a version number, and an edit to one must not make the lockfile stale.
    """
    covered = {path for pattern in METADATA_FILES for path in folder.glob(pattern)}
    ours = sorted(
        path
        for path in set(read) - covered
        if path.is_relative_to(folder) and path.is_file()
        if not _NEVER.search(path.relative_to(folder).as_posix())
    )
    data = [path for path in ours if path.suffix != ".py"]
    yield from data
    explained = " ".join(map(_read_normalized, (*covered, *data)))
    rest = [name for name in dependencies if name not in explained]
    for path in (path for path in ours if path.suffix == ".py"):
        is_named_for_it = re.search("req|dep", path.name)
        if is_named_for_it or any(
            re.search(f"[\"']{name}\\b", _read_normalized(path)) for name in rest
        ):
            yield path


def hash_files(paths: Collection[Path], matrix_folder: Path) -> dict[str, str]:
    home = matrix_folder.resolve()
    return {Path(os.path.relpath(p, home)).as_posix(): hash_text(p) for p in sorted(paths)}


def _read_normalized(path: Path) -> str:
    """Return a file's text, with package names spelt as in a lockfile."""
    return re.sub("[_.]", "-", path.read_text(encoding="utf-8", errors="replace").lower())
