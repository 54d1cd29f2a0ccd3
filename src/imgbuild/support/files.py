"""Writing files so that a crash or a full disk leaves the old ones whole."""

import hashlib
import os
import threading
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

import platformdirs

_T = TypeVar("_T")
# Held while a setup.py may leave files in the user's folders, and while `copy` lists them.
in_users_folders = threading.Lock()


def write_all(files: Mapping[Path, bytes]) -> None:
    """Write every file beside its place, and only then rename them all into it."""
    staged = {path: path.with_name(f".{uuid.uuid4().hex}.tmp") for path in files}
    try:
        for path, temporary in staged.items():
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                temporary.write_bytes(files[path])
            except OSError as error:
                raise OSError(error.errno, error.strerror, str(path)) from error
        for path, temporary in staged.items():
            temporary.replace(path)
    finally:
        for temporary in staged.values():
            if temporary.exists():
                temporary.unlink()


def write(path: Path, text: str) -> None:
    write_all({path: text.encode()})


def sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def cached(path: Path, parse: Callable[[bytes], _T]) -> _T | None:
    """Read a cache entry. Return None if the entry is missing or damaged."""
    try:
        return parse(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None


def cache_home() -> Path:
    stated = os.path.expanduser(os.environ.get("IMGBUILD_CACHE", ""))
    return Path(stated or platformdirs.user_cache_dir("imgbuild")).absolute()


def cache_dir(name: str) -> Path:
    path = cache_home() / name
    path.mkdir(parents=True, exist_ok=True)
    return path
