"""The files of conda packages whose paths differ only in case, as terminfo's and Linux's do.

A Mac's disk keeps one file or folder of such a pair, so these are read from their packages.
"""

import shutil
import tarfile
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import rattler
import zstandard


class Twin(NamedTuple):
    content: bytes
    is_executable: bool
    target: str | None  # if it is a symbolic link


def find_case_twins(packages: Sequence[Path], scratch: Path) -> dict[str, Twin]:
    """Find each file whose path, or a folder above it, is spelt in two ways that differ only in
    case.
    """
    listed = {package: _list_paths(package) for package in packages}
    spellings = defaultdict(set)
    for path in (path for paths in listed.values() for path in paths):
        for each in (path, *path.parents):
            spellings[str(each).lower()].add(each)
    found: dict[str, Twin] = {}
    for package, paths in listed.items():
        twins = [
            p for p in paths if any(len(spellings[str(e).lower()]) > 1 for e in (p, *p.parents))
        ]
        if twins:
            with _open_tar(package, scratch) as archive:
                members = {PurePosixPath(member.name): member for member in archive}
                found |= {str(path): _read(archive, members[path]) for path in twins}
    return found


def _list_paths(package: Path) -> list[PurePosixPath]:
    try:
        entries = rattler.PathsJson.from_package_archive(package).paths
    except OSError:  # the oldest packages have no such list
        return []
    return [PurePosixPath(entry.relative_path) for entry in entries]


@contextmanager
def _open_tar(package: Path, scratch: Path) -> Iterator[tarfile.TarFile]:
    """Yield the tar of a package's files, in which one can seek to the target of a hard link."""
    if package.name.endswith(".conda"):
        with zipfile.ZipFile(package) as outer, (scratch / "files.tar").open("wb") as plain:
            inner = next(name for name in outer.namelist() if name.startswith("pkg-"))
            shutil.copyfileobj(zstandard.ZstdDecompressor().stream_reader(outer.open(inner)), plain)
        package = scratch / "files.tar"
    with tarfile.open(package) as archive:
        yield archive


def _read(archive: tarfile.TarFile, member: tarfile.TarInfo) -> Twin:
    file = None if member.issym() else archive.extractfile(member)
    target = member.linkname if member.issym() else None
    return Twin(file.read() if file else b"", bool(member.mode & 0o100), target)
