"""A context on disk: writing it, and finding where the disk differs from it."""

import filecmp
import os
import shutil
from pathlib import Path

from imgbuild.render.context import Context
from imgbuild.support import files

_GENERATED = ("vendor", "layers")


def _present(folder: Path, *parts: str) -> set[str]:
    return {
        os.path.join(root, name).removeprefix(f"{folder}{os.sep}")
        for part in parts
        for root, _, names in os.walk(folder / part)
        for name in names
        if not name.endswith(".pyc")
    }


def _changed(context: Context, folder: Path) -> list[str]:
    """Git on Windows may have changed the line endings, which is no drift."""
    return [
        name
        for name, content in context.generated.items()
        if not (folder / name).is_file()
        or (folder / name).read_bytes().replace(b"\r\n", b"\n") != content
    ]


def _copies_differ(context: Context, folder: Path) -> bool:
    wanted = {name: path for name, path in context.user_files.items() if path.is_file()}
    present = {name for name in _present(folder, "files") if (folder / name).is_file()}
    return present != wanted.keys() or not all(
        filecmp.cmp(path, folder / name) for name, path in wanted.items()
    )


def drift(context: Context, folder: Path) -> list[str]:
    stale = _present(folder, *_GENERATED) - context.generated.keys()
    copies = (folder / "files").exists() and _copies_differ(context, folder)  # a clone has none
    return sorted([*_changed(context, folder), *stale, *["files/"] * copies])


def write(context: Context, folder: Path) -> list[str]:
    changed = _changed(context, folder)
    files.write_all({folder / name: context.generated[name] for name in changed})
    for name in _present(folder, *_GENERATED) - context.generated.keys():
        (folder / name).unlink()
    if _copies_differ(context, folder):
        shutil.rmtree(folder / "files", ignore_errors=True)
        for name, source in context.user_files.items():
            target = folder / name
            target.parent.mkdir(parents=True, exist_ok=True)
            if source.is_dir() and not source.is_symlink():
                target.mkdir(exist_ok=True)
            else:
                shutil.copy2(source, target, follow_symlinks=False)
    return changed
