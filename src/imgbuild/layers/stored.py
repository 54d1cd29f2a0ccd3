"""Layers that are kept as files: the base's, conda's, and those that a builder has made."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import zstandard
from pydantic import TypeAdapter

from imgbuild.errors import Unavailable
from imgbuild.layers.contents import Records
from imgbuild.oci.layer import PLAIN, Blob, Chunks, Layer, chunks_of, file_chunks
from imgbuild.scan.readers import unpacked
from imgbuild.support import cache, cancel


@dataclass(frozen=True)
class Stored:
    diff_id: str
    size: int  # of its plain tar
    digest: str  # of its file
    media_type: str


STORED = TypeAdapter(Stored)


def _plain(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from chunks_of(unpacked(file))


def damaged(entries: Iterable[Path]) -> Unavailable:
    """Drop the entries that a layer's bytes come from."""
    for entry in entries:
        cache.discard(entry)
    return Unavailable("a layer in imgbuild's cache was damaged, and is removed", "Run again.")


def _checked(chunks: Chunks, digest: str, path: Path) -> Iterator[bytes]:
    seen = hashlib.sha256()
    for chunk in chunks():
        seen.update(chunk)
        yield chunk
    if digest != f"sha256:{seen.hexdigest()}":
        raise damaged([path])


class Blobs:
    def __init__(self, records: Records) -> None:
        self.records, self.lease = records, records.lease

    def keep(self, chunks: Iterable[bytes]) -> Stored:
        """Keep a layer as it is given, packed or not, and read what it holds."""
        with self.lease.scratch() as folder:
            seen, path = hashlib.sha256(), folder / "blob"
            with path.open("w+b") as file:
                for chunk in chunks:
                    cancel.checkpoint()
                    seen.update(chunk)
                    file.write(chunk)
                file.seek(0)
                head = file.read(4)
            kinds = {b"\x1f\x8b": "+gzip", zstandard.FRAME_HEADER: "+zstd"}
            kind = next((name for magic, name in kinds.items() if head.startswith(magic)), "")
            diff_id, size = self.records.read(_plain(path))
            self.lease.keep(path, self.lease.entry("blobs", seen.hexdigest()))
        stored = Stored(diff_id, size, f"sha256:{seen.hexdigest()}", PLAIN + kind)
        self.records.put(("stored", diff_id), STORED, stored)
        return stored

    def layer(self, stored: Stored, *, as_plain: bool = False) -> Layer | None:
        """None if its file has gone."""
        path = self.lease.entry("blobs", stored.digest.partition(":")[2])
        if not path.exists():
            return None
        chunks = partial(_checked, partial(file_chunks, path), stored.digest, path)
        blob = Blob(
            digest=stored.digest,
            size=path.stat().st_size,
            media_type=stored.media_type,
            chunks=chunks,
        )
        if as_plain:
            plain = partial(_checked, partial(_plain, path), stored.diff_id, path)
            blob = Blob(digest=stored.diff_id, size=stored.size, media_type=PLAIN, chunks=plain)
        is_gzip = stored.media_type.endswith("gzip")
        return Layer(diff_id=stored.diff_id, blob=blob, gzip=chunks if is_gzip else None)

    def digests(self, layers: Iterable[str]) -> dict[str, str]:
        """For those of these layers that were kept, the digests of their files."""
        every = (self.records.get(("stored", diff_id), STORED) for diff_id in layers)
        return {stored.diff_id: stored.digest for stored in every if stored}

    def recall(self, diff_id: str) -> Layer | None:
        stored = self.records.get(("stored", diff_id), STORED)
        return self.layer(stored) if stored else None
