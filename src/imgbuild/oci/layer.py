"""A layer whose bytes imgbuild can give at any time, plain or packed."""

import io
import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from imgbuild.oci.digest import CHUNK, digest_of
from imgbuild.support import cancel
from imgbuild.support.meters import Meter

Chunks = Callable[[], Iterator[bytes]]  # each call starts from the beginning
PLAIN = "application/vnd.oci.image.layer.v1.tar"
GZIP, ZSTD = f"{PLAIN}+gzip", f"{PLAIN}+zstd"


@dataclass(frozen=True, kw_only=True)
class Blob:
    digest: str
    size: int
    media_type: str
    chunks: Chunks

    @staticmethod
    def of(content: bytes, media_type: str = "") -> "Blob":
        digest, size = digest_of(content), len(content)
        return Blob(digest=digest, size=size, media_type=media_type, chunks=lambda: iter([content]))

    @staticmethod
    def of_json(document: object, media_type: str = "") -> "Blob":
        return Blob.of(json.dumps(document, indent=2).encode(), media_type)

    def metered(self, meter: Meter) -> "Blob":
        """Return the blob with each byte that is read counted."""
        return replace(self, chunks=lambda: meter.count(self.chunks()))

    @property
    def descriptor(self) -> dict[str, Any]:
        return {"mediaType": self.media_type, "size": self.size, "digest": self.digest}


@dataclass(frozen=True, kw_only=True)
class Layer:
    plain: Blob  # for an engine that keeps only the unpacked files
    packed: Callable[[], Blob]  # for a registry, and for an engine that keeps blobs as one does

    @property
    def diff_id(self) -> str:
        return self.plain.digest


class _Reader(io.RawIOBase):
    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks, self._rest = filter(None, chunks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._rest:
            cancel.checkpoint()
            self._rest = memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count


def reading(chunks: Iterable[bytes]) -> io.BufferedReader:
    return io.BufferedReader(_Reader(chunks), CHUNK)


def chunks_of(stream: Any) -> Iterator[bytes]:
    return iter(lambda: stream.read(CHUNK), b"")


def file_chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb", 0) as file:
        yield from chunks_of(file)


def join_chunks(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the same bytes in fewer pieces, since each piece costs a system call."""
    waiting, size = [], 0
    for chunk in chunks:
        waiting.append(chunk)
        if (size := size + len(chunk)) >= CHUNK // 4:
            yield b"".join(waiting)
            waiting, size = [], 0
    if size:
        yield b"".join(waiting)
