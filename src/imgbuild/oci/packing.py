"""Packing a layer, so that the same tar gives the same blob on every machine.

Docker's containerd store skips the download of a layer that it has unpacked from another blob, and
the pulled image then lacks that layer's blob. ISA-L is quicker than zlib-ng, but its output depends
on the CPU, and Python's own zlib is a different library from one system to the next.
"""

import os
import struct
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import zstandard
from zlib_ng import zlib_ng

from imgbuild.model import Compression
from imgbuild.oci.layer import GZIP, ZSTD, chunks_of, reading

VERSIONS = (zlib_ng.ZLIBNG_VERSION, zstandard.ZSTD_VERSION)  # others may give other bytes
GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"
GZIP_LEVEL = 2
_LAST_BLOCK = b"\3\0"  # an empty one, which ends a deflate stream
_THREADS = min(8, os.cpu_count() or 1)


def packed(tar: Iterable[bytes], compression: Compression) -> Iterator[bytes]:
    """Pack a tar. The result does not depend on the pieces in which the tar comes."""
    pieces = chunks_of(reading(tar))
    return _zstd(pieces) if compression == "zstd" else _gzip(pieces)


def detect_media_type(head: bytes) -> str | None:
    """Return the media type of a layer that starts with these bytes, or None if the layer is not
    compressed.
    """
    kinds = {GZIP_HEADER[:2]: GZIP, zstandard.FRAME_HEADER: ZSTD}
    return next((kind for magic, kind in kinds.items() if head.startswith(magic)), None)


def _zstd(pieces: Iterator[bytes]) -> Iterator[bytes]:
    packer = zstandard.ZstdCompressor(level=3).compressobj()
    yield from map(packer.compress, pieces)
    yield packer.flush()


def _deflated(piece: bytes) -> bytes:
    packer = zlib_ng.compressobj(GZIP_LEVEL, wbits=-15)
    return packer.compress(piece) + packer.flush(zlib_ng.Z_SYNC_FLUSH)


def _gzip(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """Compress to one gzip member.

    Its pieces are deflated separately, so that each core can take one.
    """
    crc = size = 0
    yield GZIP_HEADER
    with ThreadPoolExecutor(_THREADS) as pool:
        while batch := list(islice(pieces, 2 * _THREADS)):
            yield from pool.map(_deflated, batch)
            for piece in batch:
                crc, size = zlib_ng.crc32(piece, crc), size + len(piece)
    yield _LAST_BLOCK + struct.pack("<II", crc, size % 2**32)
