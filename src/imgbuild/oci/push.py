"""Sending an image to a registry. Its config and its packed layers go byte for byte.

An engine's own push can only write a tag, and the older store would pack every layer again.
"""

import io
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from imgbuild.errors import Unavailable
from imgbuild.oci.image import Image
from imgbuild.oci.layer import Blob, Chunks, chunks_of
from imgbuild.oci.registry import RawManifest, Registry
from imgbuild.support import cancel, files
from imgbuild.support.meters import Meter

_WORKERS = min(4, os.cpu_count() or 1)


class _Upload(io.RawIOBase):
    """A body that can be sent again. It gives large pieces, since http.client asks for 16 KiB."""

    def __init__(self, chunks: Chunks, size: int) -> None:
        self._start, self._size, self._chunks, self._at = chunks, size, chunks(), 0

    def seek(self, offset: int, whence: int = 0) -> int:
        self._chunks, self._at = self._start(), self._size if whence == io.SEEK_END else 0
        return self._at

    def tell(self) -> int:
        return self._at

    def read(self, size: int | None = -1) -> bytes:
        cancel.checkpoint()
        return next(filter(None, self._chunks), b"")


def push(
    registry: Registry, image: Image, say: Callable[[str], object], sources: Sequence[str] = ()
) -> RawManifest:
    """Send the blobs that the registry lacks, and then the manifest. No tag is written.

    A blob is mounted, and not sent, if one of the `sources` is a repository there that has it.
    """
    registry.start_upload()
    with ThreadPoolExecutor(_WORKERS) as pool:
        list(pool.map(lambda layer: layer.packed(), image.layers))  # some may not be packed yet
        manifest, (config, *layers) = image.manifest()
        unique = {blob.digest: blob for blob in layers}.values()
        lacking = [blob for blob in unique if not _has_or_mounts(registry, blob, sources)]
        say(f"pushing {len(lacking)} of {len(layers)} layers")
        meter = Meter("uploading", sum(blob.size for blob in (*lacking, config)))
        list(pool.map(lambda blob: _send(registry, blob.metered(meter)), [*lacking, config]))
    for blob in unique:
        _note_repository(registry, blob)
    raw = RawManifest(b"".join(manifest.chunks()))
    registry.put(raw.digest, raw)
    return raw


def copy(source: Registry, target: Registry, digest: str) -> RawManifest:
    """Copy an image, an index or a signature to another repository. No tag is written."""
    if not (raw := source.manifest(digest)):
        raise Unavailable(f"{source.name}@{digest} has gone", "Run again.")
    for entry in raw.data.get("manifests", ()):
        copy(source, target, entry["digest"])
    entries = [*raw.data.get("layers", ()), *filter(None, [raw.data.get("config")])]
    is_beside = source.host == target.host

    def send(blob: Blob) -> None:
        is_there = target.has_blob(blob.digest)
        if not (is_there or (is_beside and target.mount(blob.digest, source.path))):
            _send(target, blob)

    with ThreadPoolExecutor(_WORKERS) as pool:
        list(pool.map(send, [blob_in(source, entry) for entry in entries]))
    target.put(digest, raw)
    return raw


def blob_in(registry: Registry, entry: Mapping[str, Any]) -> Blob:
    """Return the blob that a manifest's entry names. It is downloaded whenever it is read."""

    def chunks() -> Iterator[bytes]:
        with registry.blob(entry["digest"]) as stream:
            yield from chunks_of(stream)

    digest, size, kind = entry["digest"], entry["size"], entry["mediaType"]
    return Blob(digest=digest, size=size, media_type=kind, chunks=chunks)


def _send(registry: Registry, blob: Blob) -> None:
    registry.upload(blob.digest, _Upload(blob.chunks, blob.size))  # type: ignore[arg-type]


def _has_or_mounts(registry: Registry, blob: Blob, sources: Sequence[str]) -> bool:
    """Say whether the repository has a blob, or can take it from another of its registry."""
    if registry.has_blob(blob.digest):
        return True
    sent_to = (
        each.partition("/")
        for each in dict.fromkeys([*sources, *_list_known_repositories(blob)[-2:]])
    )
    others: list[str | None] = [path for host, _, path in sent_to if host == registry.host]
    return any(registry.mount(blob.digest, path) for path in others or [None])


def _list_known_repositories(blob: Blob) -> list[str]:
    """Return the last repositories to which this machine has sent a blob."""
    return files.cached(files.cache_dir("pushed") / blob.digest[7:], json.loads) or []


def _note_repository(registry: Registry, blob: Blob) -> None:
    before = [each for each in _list_known_repositories(blob) if each != registry.name]
    files.write(
        files.cache_dir("pushed") / blob.digest[7:], json.dumps([*before[-9:], registry.name])
    )
