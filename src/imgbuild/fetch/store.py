"""The wheels that were downloaded to be measured, kept so that a build need not fetch them."""

import shutil
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from imgbuild.fetch.download import Remote, download
from imgbuild.reference.pythons import pythons_of
from imgbuild.support import files
from imgbuild.support.text import agree

_MAX_BYTES = 4 << 30
_IN_USE = 3600  # seconds for which another run may still be about to send one


def has(remote: Remote) -> Path | None:
    place = files.cache_dir("wheels") / str(remote.sha256) / Path(remote.file).name
    return place if place.exists() else None


def fetch(remote: Remote) -> Path:
    """Download a file unless it is kept already. Its folder is named for its sha256."""
    home = files.cache_dir("wheels")
    if place := has(remote):
        place.touch()
        return place
    _make_room(home)
    with tempfile.TemporaryDirectory(dir=files.cache_dir("downloads")) as folder:
        path = download(remote, Path(folder))
        place = home / (remote.sha256 or files.sha256(path)) / path.name
        place.parent.mkdir(exist_ok=True)
        return path.replace(place)


def discard(path: Path) -> None:
    shutil.rmtree(path.parent, ignore_errors=True)


def _make_room(home: Path) -> None:
    with suppress(FileNotFoundError):  # another run is doing the same
        held = sorted(
            ((path.stat(), path) for path in home.glob("*/*.*")), key=lambda p: -p[0].st_mtime
        )
        total = 0
        for status, path in held:
            total += status.st_size
            if total > _MAX_BYTES and status.st_mtime < time.time() - _IN_USE:
                discard(path)


def wheel_for(hashes: Iterable[str], python: str) -> Path | None:
    """A kept wheel that has one of these hashes, and installs on that Python."""
    home = files.cache_dir("wheels")
    for digest in hashes:
        for path in (home / digest).glob("*.whl"):
            if any(agree(python, each) for each in pythons_of(path.name)):
                path.touch()
                return path
    return None
