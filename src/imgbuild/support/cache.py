"""The part of imgbuild's cache that has a size limit. What was used longest ago goes first.

A run lists the entries that it uses in a lease: a file that it keeps locked. No entry in a live
lease is removed, and the kernel ends the lease of a run that is killed.
"""

import fcntl
import json
import os
import re
import shutil
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, Literal, Self, get_args

from filelock import FileLock

from imgbuild.errors import BadInput
from imgbuild.support import files

Kind = Literal["wheels", "bytecode", "blobs", "objects", "records", "pythons", "git", "uv"]
_VARIABLE, _DEFAULT = "IMGBUILD_CACHE_LIMIT", "10G"
_TRIM_EVERY = 256 << 20  # bytes that a run adds
_MEASURE_EVERY = 600  # seconds


def limit() -> int:
    value = os.environ.get(_VARIABLE) or _DEFAULT
    if not (match := re.fullmatch(r"(?i)([0-9]+(?:\.[0-9]+)?) ?([KMGT]?)(?:i?B)?", value.strip())):
        raise BadInput(f"{_VARIABLE}={value} is not a size", "Write one like 10G or 500M.")
    return int(float(match[1]) * 1024 ** " KMGT".index(match[2].upper() or " "))


def _guard() -> FileLock:
    return FileLock(files.cache_dir("locks") / "leases")


class Lease:
    def __init__(self) -> None:
        self._path = files.cache_dir("leases") / uuid.uuid4().hex
        self._held: set[Path] = set()
        self._added, self._lock = 0, threading.Lock()
        with _guard():
            self._file = self._path.open("w", encoding="utf-8")
            fcntl.flock(self._file, fcntl.LOCK_EX)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()
        with suppress(OSError):  # a full disk is already the run's error
            self._trim()

    def entry(self, kind: Kind, name: str) -> Path:
        """Return the place of an entry, which need not exist.

        It is not removed while the lease lasts.
        """
        path = files.cache_dir(kind) / name
        if path not in self._held:
            with self._lock, _guard():
                print(f"{kind}/{name}", file=self._file, flush=True)
                self._held.add(path)
            with suppress(FileNotFoundError):
                os.utime(path)
        return path

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Yield a folder in which to make an entry.

        If the run is killed, a later one removes it.
        """
        home = self._path.with_suffix(".scratch")
        home.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=home) as name:
            yield Path(name)

    def keep(self, made: Path, entry: Path) -> None:
        """Move a whole file or folder into its place. Another run may have made the same."""
        self._added += _size(made)
        if not (made.is_dir() and entry.exists()):
            try:
                made.replace(entry)
            except OSError:
                if not entry.exists():
                    raise
        if self._added > _TRIM_EVERY:
            self._trim()

    def _trim(self) -> None:
        """Trim the cache if it may have outgrown its limit. Measuring it takes a walk of it all."""
        added, self._added = self._added, 0
        with _guard():
            measured_at, size = files.cached(_size_note(), json.loads) or (0, 0)
            files.write(_size_note(), json.dumps([measured_at, size + added]))
        # uv and git add to the cache too, which only a walk can see.
        is_due = size + added > limit() or time.time() - measured_at > _MEASURE_EVERY
        trim(limit() if added and is_due else None)


def _size_note() -> Path:
    return files.cache_dir("locks") / "size"


@cache
def _lease_in(folder: Path, process: int) -> Lease:
    return Lease()


def until_exit() -> Lease:
    """Return a lease for the small things that a command may need at any time."""
    return _lease_in(files.cache_dir("leases"), os.getpid())


def _size(path: Path) -> int:
    below = (Path(home, name) for home, _, names in os.walk(path) for name in names)
    total = 0
    for each in (path, *below):
        with suppress(FileNotFoundError):
            total += each.lstat().st_size
    return total


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def _is_live(lease: IO[str]) -> bool:
    try:
        fcntl.flock(lease, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False


def _list_leased_entries() -> set[str]:
    """Return the entries that running builds use, and remove what ended runs have left."""
    held = set[str]()
    for path in (p for p in files.cache_dir("leases").iterdir() if not p.suffix):
        with path.open(encoding="utf-8") as lease:
            if _is_live(lease):
                held.update(lease.read().splitlines())
            else:
                _remove(path.with_suffix(".scratch"))
                path.unlink()
    return held


def _list_entries() -> list[tuple[Path, int]]:
    """Return each entry with its size, the least recently used first."""
    paths = [path for kind in get_args(Kind) for path in files.cache_dir(kind).iterdir()]
    return [(path, _size(path)) for path in sorted(paths, key=lambda p: p.lstat().st_mtime)]


def trim(size: int | None, *, dry_run: bool = False) -> tuple[int, int]:
    """Remove entries until the rest fits in `size`. Returns the bytes freed, and those left."""
    with _guard():
        held, freed = _list_leased_entries(), 0
        entries = [] if size is None else _list_entries()
        total = sum(each for _, each in entries)
        for path, each in entries:
            if total - freed > (size or 0) and f"{path.parent.name}/{path.name}" not in held:
                freed += each
                if not dry_run:
                    discard(path)
        if size is not None and not dry_run:
            files.write(_size_note(), json.dumps([time.time(), total - freed]))
    return freed, total - freed


def discard(entry: Path) -> None:
    """Remove an entry.

    The entry is renamed first, so that half a folder is never taken for an entry.
    """
    with suppress(FileNotFoundError):
        _remove(entry.rename(entry.with_name(f"{uuid.uuid4().hex}.removed")))
