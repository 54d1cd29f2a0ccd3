"""The digests of bytes and streams."""

import hashlib
from collections.abc import Callable
from typing import IO

from imgbuild.support import cancel

CHUNK = 1 << 20


def digest_of(content: bytes) -> str:
    return "sha256:" + hashlib.sha256(content).hexdigest()


class Hashed:
    """A stream that can tell its digest, however much of it has been read."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._seen = stream, hashlib.sha256()

    def read(self, size: int) -> bytes:
        cancel.checkpoint()
        self._seen.update(data := self._stream.read(size))
        return data

    def digest(self) -> str:
        while self.read(CHUNK):
            pass
        return f"sha256:{self._seen.hexdigest()}"


def copy(source: IO[bytes], write: Callable[[bytes], object]) -> str:
    """Copy a stream, and return its digest."""
    seen = hashlib.sha256()
    while chunk := source.read(CHUNK):
        cancel.checkpoint()
        seen.update(chunk)
        write(chunk)
    return f"sha256:{seen.hexdigest()}"
