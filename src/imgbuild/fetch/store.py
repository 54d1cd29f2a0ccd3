"""Downloaded and compiled packages, each kept once under its sha256."""

import shutil
from pathlib import Path

from imgbuild.fetch.download import Remote, download
from imgbuild.support import cache, files
from imgbuild.support.cache import Lease

_checked: set[Path] = set()  # the files whose hashes this process has seen to be right


def find(sha256: str, lease: Lease) -> Path | None:
    """Return a cached file. A file that no longer has its hash is removed."""
    folder = lease.entry("wheels", sha256)
    for path in folder.glob("*.*"):
        if path in _checked or files.sha256(path) == sha256:
            _checked.add(path)
            return path
    cache.discard(folder)
    return None


def fetch(remote: Remote, lease: Lease) -> Path:
    """Download a file unless it is kept already. Its folder is named for its sha256."""
    if remote.sha256 and (path := find(remote.sha256, lease)):
        return path
    with lease.scratch() as folder:
        return keep(download(remote, folder), lease, remote.sha256)


def keep(path: Path, lease: Lease, sha256: str | None = None) -> Path:
    """Take over a file from one of the lease's scratch folders."""
    place = lease.entry("wheels", sha256 or files.sha256(path))
    with lease.scratch() as scratch:
        (folder := scratch / "entry").mkdir()
        shutil.move(path, folder)
        lease.keep(folder, place)
    kept = next(place.glob("*.*"))
    _checked.add(kept)
    return kept
