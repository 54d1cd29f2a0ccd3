"""An image as data. It is the same in an engine, a registry or a file."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import IO, Any

from imgbuild.model import Platform
from imgbuild.support import cancel

CHUNK = 1 << 20


@dataclass(frozen=True, kw_only=True)
class Image:
    platform: Platform
    config: Mapping[str, Any]  # Env, Entrypoint, Labels and the rest
    layers: tuple[str, ...]  # the digest of each one's unpacked tar, lowest first

    @staticmethod
    def parse(document: Mapping[str, Any]) -> "Image":
        return Image(
            platform=Platform.of(document.get("architecture") or "unknown"),
            config=document.get("config") or {},
            layers=tuple((document.get("rootfs") or {}).get("diff_ids") or ()),
        )

    @property
    def env(self) -> dict[str, str]:
        items = (item.partition("=") for item in self.config.get("Env") or ())
        return {name: value for name, _, value in items}

    @property
    def labels(self) -> dict[str, str]:
        return dict(self.config.get("Labels") or {})


def entry_for(platform: Platform, entries: list[dict[str, Any]]) -> dict[str, Any] | None:
    """An index's entry for a platform, or else its first entry that is a Linux image."""
    images = [e for e in entries if e.get("platform", {}).get("os", "linux") == "linux"]
    ours = (e for e in images if e.get("platform", {}).get("architecture") == platform.architecture)
    return next(ours, next(iter(images), None))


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
