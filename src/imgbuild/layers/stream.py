"""Wheels' members as one layer: a plain tar, or the same in gzip.

A zip member is a deflate stream with its CRC, and a gzip file may have many members. So the gzip
form copies each stream as it is, between small members that hold the tar's headers.
"""

import posixpath
import struct
import tarfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from isal import isal_zlib
from zlib_ng import zlib_ng

from imgbuild.layers.members import Member, refuse_wheel
from imgbuild.oci.digest import CHUNK
from imgbuild.oci.packing import GZIP_HEADER, GZIP_LEVEL
from imgbuild.render.archive import EPOCH
from imgbuild.scan.readers import BROKEN

_LOCAL_HEADER = struct.Struct("<4s22xHH")

# Takes a layer's outline, to hash it: its own bytes, and the offset of each copied member.
Outline = Callable[[bytes], object]


class Part(NamedTuple):
    archive: Path
    members: Sequence[Member]


class _Packed(NamedTuple):
    """A member whose deflate stream lies in an open archive."""

    file: IO[bytes]
    info: zipfile.ZipInfo

    def raw(self) -> Iterator[bytes]:
        self.file.seek(self.info.header_offset)
        magic, name, extra = _LOCAL_HEADER.unpack(self.file.read(_LOCAL_HEADER.size))
        if magic != b"PK\3\4":
            raise zipfile.BadZipFile(f"{self.info.filename} has no header")
        self.file.seek(name + extra, 1)
        for left in range(self.info.compress_size, 0, -CHUNK):
            yield self.file.read(min(left, CHUNK))

    def inflated(self) -> Iterator[bytes]:
        inflater, crc, size = isal_zlib.decompressobj(-15), 0, 0
        for chunk in self.raw():
            # ISA-L may hold output back though it has taken all of its input.
            while not inflater.eof and (data := inflater.decompress(chunk, 2 * CHUNK)):
                crc, size = isal_zlib.crc32(data, crc), size + len(data)
                chunk = inflater.unconsumed_tail
                if size > self.info.file_size:
                    break
                yield data
        is_whole = inflater.eof and not inflater.unused_data and size == self.info.file_size
        if not is_whole or crc != self.info.CRC:
            raise zipfile.BadZipFile(f"{self.info.filename} has a wrong CRC or length")


def make_header(path: str, kind: bytes, mode: int, size: int = 0, target: str = "") -> bytes:
    info = tarfile.TarInfo(path.lstrip("/"))
    info.type, info.mode, info.size, info.mtime, info.linkname = kind, mode, size, EPOCH, target
    return info.tobuf(tarfile.PAX_FORMAT, "utf-8")


def make_folder_headers(path: str, written: set[str]) -> bytes:
    """Return the headers of the folders above a path that are not written yet."""
    folder = posixpath.dirname(path)
    if folder == "/" or folder in written:
        return b""
    written.add(folder)
    return make_folder_headers(folder, written) + make_header(folder, tarfile.DIRTYPE, 0o755)


def _list_pieces(parts: Sequence[Part]) -> Iterator[tuple[Path, bytes | _Packed]]:
    """Yield the pieces of a layer. Where two wheels have one path, the last is written."""
    last = {member.path: member for part in parts for member in part.members}
    folders = set[str]()
    for path, members in parts:
        with path.open("rb") as file, zipfile.ZipFile(path) as archive:
            for member in (each for each in members if last[each.path] is each):
                mode, content = 0o755 if member.is_executable else 0o644, member.content
                yield path, make_folder_headers(member.path, folders)
                yield path, make_header(member.path, tarfile.REGTYPE, mode, member.size)
                if isinstance(content, bytes):
                    yield path, content
                elif content.compress_type == zipfile.ZIP_DEFLATED and content.file_size:
                    yield path, _Packed(file, content)
                else:
                    yield from ((path, data) for data in _read_member(path, archive, content))
                yield path, bytes(-member.size % tarfile.BLOCKSIZE)
    if clashes := folders & last.keys():
        raise refuse_wheel(parts[-1].archive, f"{min(clashes)} would be both a file and a folder")
    yield Path(), bytes(2 * tarfile.BLOCKSIZE)


def _record_outline(
    parts: Sequence[Part], outline: Outline
) -> Iterator[tuple[Path, bytes | _Packed]]:
    for path, piece in _list_pieces(parts):
        outline(piece if isinstance(piece, bytes) else b"%d" % piece.info.header_offset)
        yield path, piece


def _read_member(path: Path, archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> Iterator[bytes]:
    try:
        with archive.open(info) as stream:
            yield from iter(lambda: stream.read(CHUNK), b"")
    except BROKEN as error:
        raise refuse_wheel(path, error) from error


def stream_plain_tar(parts: Sequence[Part], outline: Outline = len) -> Iterator[bytes]:
    """Yield a layer as an uncompressed tar. Every member's CRC is checked on the way."""
    for path, piece in _record_outline(parts, outline):
        try:
            yield from [piece] if isinstance(piece, bytes) else piece.inflated()
        except (*BROKEN, struct.error) as error:
            raise refuse_wheel(path, error) from error


def stream_gzip(parts: Sequence[Part], outline: Outline = len) -> Iterator[bytes]:
    packer = None
    for _, piece in _record_outline(parts, outline):
        if isinstance(piece, bytes):
            # A small buffer, since most of these hold one header.
            packer = packer or zlib_ng.compressobj(GZIP_LEVEL, wbits=31, memLevel=4)
            yield packer.compress(piece)
            continue
        yield (packer.flush() if packer else b"") + GZIP_HEADER
        packer = None
        yield from piece.raw()
        yield struct.pack("<II", piece.info.CRC, piece.info.file_size % 2**32)
    yield packer.flush() if packer else b""
