"""A context on disk: writing it, and finding where the disk differs from it."""

import os
import shutil
import stat
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from imgbuild.errors import Unavailable
from imgbuild.render.context import Context
from imgbuild.render.user_files import UserFile
from imgbuild.support import files

_GENERATED = ("vendor", "layers")


def _present(folder: Path, *parts: str) -> set[str]:
    return {
        os.path.join(root, name).removeprefix(f"{folder}{os.sep}")
        for part in parts
        for root, _, names in os.walk(folder / part)
        for name in names
        if part == "files" or not name.endswith(".pyc")
    }


def _changed(context: Context, folder: Path) -> list[str]:
    """Git on Windows may have changed the line endings, which is no drift."""
    return [
        name
        for name, content in context.generated.items()
        if not (folder / name).is_file()
        or (folder / name).read_bytes().replace(b"\r\n", b"\n") != content
    ]


def _stale_copies(context: Context, folder: Path) -> set[str]:
    def same(copy: UserFile, source: UserFile) -> bool:
        return (copy.mode, copy.digest) == (source.mode, source.digest)

    wanted = {name: f for name, f in context.user_files.items() if f.is_file or f.is_link}
    return {
        name
        for name in _present(folder, "files") | wanted.keys()
        if name not in wanted
        or not os.path.lexists(folder / name)
        or not same(UserFile.at(folder / name), wanted[name])
    }


def drift(context: Context, folder: Path) -> list[str]:
    stale = _present(folder, *_GENERATED) - context.generated.keys()
    copies = (folder / "files").exists() and _stale_copies(context, folder)  # a clone has none
    return sorted([*_changed(context, folder), *stale, *["files/"] * bool(copies)])


def copy(source: UserFile, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_link:
        target.symlink_to(source.digest)
    elif source.is_file:
        with open(target, "wb", opener=partial(os.open, mode=0o600)) as output:
            source.copy_to(output)
        target.chmod(stat.S_IMODE(source.mode))
    else:
        target.mkdir(exist_ok=True)
        target.chmod(stat.S_IMODE(source.mode) | stat.S_IRWXU)


def write(context: Context, folder: Path, *, exact: bool = True) -> list[str]:
    """Without `exact`, a user's file may have changed since it was hashed: its image is made."""
    changed = _changed(context, folder)
    files.write_all({folder / name: context.generated[name] for name in changed})
    for name in _present(folder, *_GENERATED) - context.generated.keys():
        (folder / name).unlink()
    if _stale_copies(context, folder) or not all(
        os.path.lexists(folder / name) for name in context.user_files
    ):
        shutil.rmtree(folder / "files", ignore_errors=True)
        for name, source in context.user_files.items():
            with suppress(*() if exact else (Unavailable,)):
                copy(source, folder / name)
    return changed


def write_fetched(fetched: Mapping[str, UserFile], folder: Path) -> None:
    shutil.rmtree(folder / "fetched", ignore_errors=True)
    for name, source in fetched.items():
        copy(source, folder / name)
