"""A context as a tar."""

import io
import stat
import tarfile
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import IO

from imgbuild.render.user_files import UserFile

EPOCH = 315532800  # 1980, since zip files cannot hold an earlier date


def write_tar(entries: Mapping[str, bytes | UserFile], output: IO[bytes]) -> None:
    """Write a tar. Dates and owners are fixed, since they are part of a layer's digest."""
    parents = {str(parent) for name in entries for parent in PurePosixPath(name).parents} - {"."}
    for name in sorted(parents | entries.keys()):
        entry, member = entries.get(name), tarfile.TarInfo(name)
        member.type, member.mode, member.mtime = tarfile.DIRTYPE, 0o755, EPOCH
        if isinstance(entry, bytes):
            member.type, member.mode, member.size = tarfile.REGTYPE, 0o644, len(entry)
        elif entry:
            member.mode = stat.S_IMODE(entry.mode)
            if entry.is_link:
                member.type, member.linkname = tarfile.SYMTYPE, entry.digest
            elif entry.is_file:
                member.type, member.size = tarfile.REGTYPE, entry.size
        output.write(member.tobuf())
        if isinstance(entry, bytes):
            output.write(entry)
        elif entry and entry.is_file:
            entry.copy_to(output)
        output.write(bytes(-member.size % tarfile.BLOCKSIZE))
    output.write(bytes(2 * tarfile.BLOCKSIZE))


def make_tar(entries: Mapping[str, bytes | UserFile]) -> bytes:
    output = io.BytesIO()
    write_tar(entries, output)
    return output.getvalue()
