"""Whether a lockfile is current: it stores a hash of everything that it was resolved from."""

import hashlib
import json
import re
from functools import cache
from pathlib import Path

from imgbuild.lock.lockfile import Lock
from imgbuild.model import AMD64, Index, Requirements, Source, Targets
from imgbuild.support import files

METADATA_FILES = (
    *("pyproject.toml", "setup.py", "setup.cfg"),
    *("requirements*.txt", "requirements/*.txt"),
)
_PACKAGE_KEYS = (
    *("constraints", "without", "from_source", "only_wheels"),
    *("overrides", "prereleases", "conda"),
)


def _hash_dependency_files(source: Source) -> list[str]:
    """Return the hashes of the local files that state a package's dependencies."""
    path = Path(source.address)
    if source.kind != "path":
        return []
    if path.is_file():
        return [files.sha256(path)]
    stating = sorted(file for pattern in METADATA_FILES for file in path.glob(pattern))
    return list(map(hash_text, stating))


def hash_text(path: Path) -> str:
    """Hash a text file. The hash does not depend on the line endings that git has checked out."""
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()


@cache
def _hash_file(path: Path, size: int, changed: int) -> str:
    """Hash a file. The size and date are only there to be part of the cache's key."""
    return files.sha256(path)


def _describe(index: Index) -> object:
    name = f"flat+{index.public}" if index.flat else index.public
    if not index.is_folder:
        return name
    pattern = "*-*.*" if index.flat else "*/*-*.*"
    paths = sorted(path for path in index.folder.glob(pattern) if path.is_file())
    return name, [_hash_file(p, p.stat().st_size, p.stat().st_ctime_ns) for p in paths]


def is_current(lock: Lock, wanted: Requirements, targets: Targets) -> bool:
    read = {wanted.project.folder / name: each for name, each in (lock.files_read or {}).items()}
    files_are_same = all(path.is_file() and hash_text(path) == each for path, each in read.items())
    return lock.row == row_hash(wanted, targets) and files_are_same


def row_hash(wanted: Requirements, targets: Targets) -> str:
    """Hash what a row requires.

    Lockfiles store this hash, so its keys are fixed. A new key must be empty for rows that lack
    the key.
    """
    packages, indexes = wanted.packages, wanted.project.indexes
    hashed = {re.split(r"[^\w.-]", text)[0] for text, _ in packages.hashes}
    keys = {
        **{
            key: getattr(wanted, key) for key in ("framework", "version", "cuda", "cudnn", "python")
        },
        **{key: getattr(packages, key) for key in _PACKAGE_KEYS},
        "archs": targets.archs,
        "cpu": targets.cpu,
        "nvcc": wanted.keeps_nvcc,
        "platform": targets.platform != AMD64 and targets.platform,
        "packages": packages.named,
        "index": wanted.index and wanted.index.public,
        "wheel": wanted.wheel and files.sha256(wanted.wheel),
        "cuda_from": bool(wanted.cuda_from),
        "sources": [
            (s.place, s.subdirectory, s.extras, s.marker, _hash_dependency_files(s))
            for s in packages.sources
        ],
        "indirect_sources": [
            (s.place, s.subdirectory, _hash_dependency_files(s)) for s in packages.indirect_sources
        ],
        "places": list(map(_describe, indexes.searched)),
        "default_index": indexes.default and _describe(indexes.default),
        # A package with a hash is the same file from any index.
        "bound": [(name, _describe(index)) for name, index in indexes.bound if name not in hashed],
        "uv_settings": json.loads(wanted.project.uv_settings),
        "index_cut_offs": [
            (index.public, str(date))
            for index in indexes.every
            if (date := index.uv_settings.get("exclude-newer"))
        ],
        "bounds": [
            bound[:2]
            for bound in wanted.project.bounds
            if bound.is_from_file and (bound.key == "python" or wanted.floats)
        ],
    }
    stated = {key: value for key, value in keys.items() if value}
    return hashlib.sha256(json.dumps(stated, sort_keys=True).encode()).hexdigest()[:16]
