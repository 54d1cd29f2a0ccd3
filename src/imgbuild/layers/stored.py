"""Layers that are kept as files: the base's, conda's, and those that a builder has made."""

import hashlib
import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import get_args

from pydantic import TypeAdapter

from imgbuild.errors import Unavailable
from imgbuild.layers.contents import Records
from imgbuild.model import Compression
from imgbuild.oci import packing
from imgbuild.oci.layer import PLAIN, Blob, Chunks, Layer, chunks_of, file_chunks
from imgbuild.scan.readers import unpacked
from imgbuild.support import cache, cancel
from imgbuild.support.meters import Meter

DIFF_ID = TypeAdapter(str)


@dataclass(frozen=True)
class Stored:
    diff_id: str
    size: int  # of its plain tar
    digest: str  # of its file
    media_type: str


_STORED = TypeAdapter(Stored)


def _read_uncompressed(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from chunks_of(unpacked(file))


def discard_damaged(entries: Iterable[Path]) -> Unavailable:
    """Drop the entries that a layer's bytes come from."""
    for entry in entries:
        cache.discard(entry)
    return Unavailable("a layer in imgbuild's cache was damaged, and is removed", "Run again.")


def _verify_chunks(chunks: Chunks, digest: str, path: Path) -> Iterator[bytes]:
    seen = hashlib.sha256()
    for chunk in chunks():
        seen.update(chunk)
        yield chunk
    if digest != f"sha256:{seen.hexdigest()}":
        raise discard_damaged([path])


class Blobs:
    def __init__(self, records: Records, compression: Compression) -> None:
        self.records, self.lease, self.compression = records, records.lease, compression

    def pack(self, tar: Iterable[bytes]) -> Layer:
        """Keep a plain tar as a layer, packed as it will be published."""
        return self._make_layer(self._pack(tar))

    def keep(self, blob: io.BufferedReader) -> Stored:
        """Keep a layer that someone else has packed, byte for byte. A plain one is packed."""
        if packing.detect_media_type(blob.peek(4)):
            return self._keep(chunks_of(blob))
        return self._pack(chunks_of(blob))

    def layer(self, stored: Stored) -> Layer | None:
        """Return the layer in the form in which it was kept, or None if the cache has lost it."""
        is_whole = self._locate(stored).exists() and self.records.contents(stored.diff_id)
        return self._make_layer(stored) if is_whole else None

    def recall(self, diff_id: str) -> Layer | None:
        """Return a layer that `pack` has kept, with any compression."""
        every = (self._find_stored(diff_id, compression) for compression in get_args(Compression))
        found = next(filter(None, map(self.layer, filter(None, every))), None)
        return found and Layer(plain=found.plain, packed=partial(self.packed, found.plain))

    def packed(self, plain: Blob) -> Blob:
        """Return a plain layer's packed form, which is made unless it is kept already."""
        known = self._find_stored(plain.digest, self.compression)
        return ((known and self.layer(known)) or self.pack(plain.chunks())).packed()

    def forget(self, layer: Layer) -> None:
        """Remove every trace of a layer that `pack` has kept."""
        cache.discard(self.records.path(("contents", layer.diff_id)))
        for compression in get_args(Compression):
            if stored := self._find_stored(layer.diff_id, compression):
                cache.discard(self._locate(stored))

    def _find_stored(self, diff_id: str, compression: Compression) -> Stored | None:
        return self.records.get(("packed", diff_id, compression), _STORED)

    def _pack(self, tar: Iterable[bytes]) -> Stored:
        stored = self._keep(packing.packed(tar, self.compression))
        self.records.put(("packed", stored.diff_id, self.compression), _STORED, stored)
        return stored

    def _keep(self, chunks: Iterable[bytes]) -> Stored:
        with self.lease.scratch() as folder:
            seen, path = hashlib.sha256(), folder / "blob"
            with path.open("w+b") as file:
                for chunk in Meter("storing a layer").count(chunks):
                    cancel.checkpoint()
                    seen.update(chunk)
                    file.write(chunk)
                file.seek(0)
                kind = packing.detect_media_type(file.read(4)) or PLAIN
            stored = Stored(
                *self.records.read(_read_uncompressed(path)), f"sha256:{seen.hexdigest()}", kind
            )
            self.lease.keep(path, self._locate(stored))
        return stored

    def _locate(self, stored: Stored) -> Path:
        return self.lease.entry("blobs", stored.digest.partition(":")[2])

    def _make_layer(self, stored: Stored) -> Layer:
        path = self._locate(stored)
        packed = Blob(
            digest=stored.digest,
            size=path.stat().st_size,
            media_type=stored.media_type,
            chunks=partial(_verify_chunks, partial(file_chunks, path), stored.digest, path),
        )
        chunks = partial(_verify_chunks, partial(_read_uncompressed, path), stored.diff_id, path)
        plain = Blob(digest=stored.diff_id, size=stored.size, media_type=PLAIN, chunks=chunks)
        return Layer(plain=plain, packed=lambda: packed)
