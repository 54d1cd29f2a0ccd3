"""A context as the engine takes it, and as hashes that say when it has changed."""

import hashlib
import io
import os
import posixpath
import re
import tarfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO

from imgbuild.render.context import Context
from imgbuild.support import files

EPOCH = 315532800  # 1980, since zip files cannot hold an earlier date


def _mode(path: Path) -> int:
    return 0o755 if path.stat().st_mode & 0o100 else 0o644


def write_tar(entries: Mapping[str, bytes | Path], output: IO[bytes]) -> None:
    """With fixed dates and owners: they are part of a layer's digest."""

    def info(name: str, kind: bytes, mode: int) -> tarfile.TarInfo:
        member = tarfile.TarInfo(name)
        member.type, member.mode, member.mtime = kind, mode, EPOCH
        return member

    parents = {str(parent) for name in entries for parent in Path(name).parents} - {"."}
    with tarfile.open(fileobj=output, mode="w") as archive:
        for name in sorted(parents | entries.keys()):
            entry = entries.get(name)
            if isinstance(entry, bytes):
                member = info(name, tarfile.REGTYPE, 0o644)
                member.size = len(entry)
                archive.addfile(member, io.BytesIO(entry))
            elif entry and entry.is_symlink():
                member = info(name, tarfile.SYMTYPE, 0o777)
                member.linkname = os.readlink(entry)
                archive.addfile(member)
            elif entry and entry.is_file():
                member = info(name, tarfile.REGTYPE, _mode(entry))
                member.size = entry.stat().st_size
                with entry.open("rb") as content:
                    archive.addfile(member, content)
            else:
                archive.addfile(info(name, tarfile.DIRTYPE, 0o755))


def tar_bytes(entries: Mapping[str, bytes | Path]) -> bytes:
    output = io.BytesIO()
    write_tar(entries, output)
    return output.getvalue()


def _digest(entry: bytes | Path) -> str:
    if isinstance(entry, bytes):
        return hashlib.sha256(entry).hexdigest()
    if entry.is_symlink():
        return os.readlink(entry)
    return f"{_mode(entry)} {files.sha256(entry)}" if entry.is_file() else ""


def step_keys(context: Context, base: str) -> list[str]:
    """For each instruction, a hash of it, of what it copies, and of all that came before.

    Two cells share a step exactly when they share its key, and the last key covers the image.
    """
    entries: dict[str, bytes | Path] = {**context.generated, **context.user_files}
    text = context.generated["Dockerfile"].decode().replace("\\\n", "")
    state, keys = hashlib.sha256(base.encode()), []
    for line in text.split("\n"):
        if not line or line.startswith("#"):
            continue
        state.update(b"" if line.startswith("ARG BASE=") else line.encode())
        sources = (
            re.findall(r'(?:layers|vendor|files)/[^\s"]*', line) if line.startswith("COPY") else []
        )
        for source in sources:
            for name in sorted(entries):
                if name == source or name.startswith(posixpath.join(source, "")):
                    state.update(f"{name} {_digest(entries[name])}\n".encode(errors="replace"))
        keys.append(state.hexdigest())
    return keys
