"""Sending an image to a registry. Its config, which lists the layers, goes byte for byte.

An engine's own push packs with zlib, twelve times slower than ISA-L, and can only write a tag.
"""

import hashlib
import io
import json
import os
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import IO, Any

import zstandard
from isal import igzip

from imgbuild.errors import CellFailed
from imgbuild.model import Compression
from imgbuild.oci.image import Image, copy, digest_of
from imgbuild.oci.layer import Chunks, Layer, chunks_of, reading
from imgbuild.oci.registry import DOCKER_MANIFEST, OCI_MANIFEST, RawManifest, Registry
from imgbuild.scan.readers import unpacked
from imgbuild.support import cancel, files

Descriptor = dict[str, Any]
# Gives those layers to a function, which returns each one's digest. It returns the config.
Export = Callable[[Collection[str], Callable[[io.BufferedReader], str]], bytes]

# The media types of the manifest, the config and a layer.
_TYPES = {
    "gzip": (
        DOCKER_MANIFEST,
        "application/vnd.docker.container.image.v1+json",
        "application/vnd.docker.image.rootfs.diff.tar.gzip",
    ),
    "zstd": (
        OCI_MANIFEST,
        "application/vnd.oci.image.config.v1+json",
        "application/vnd.oci.image.layer.v1.tar+zstd",
    ),
}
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


class Pusher:
    def __init__(
        self, registry: Registry, compression: Compression, say: Callable[[str], object]
    ) -> None:
        self.registry, self.compression, self.say = registry, compression, say
        self.manifest_type, self.config_type, self.layer_type = _TYPES[compression]
        self._memory = files.cache_dir(f"packed-{compression}")

    def push(
        self,
        image: Image,
        recall: Callable[[str], Layer | None],
        export: Export,
        earlier: Iterable[str],
    ) -> RawManifest:
        """Write no tag. Layers of `earlier` images are reused; what `recall` lacks is exported."""
        self.registry.start_upload()
        layers = self._present(image, earlier)
        wanted = [each for each in dict.fromkeys(image.layers) if each not in layers]
        self.say(f"pushing {len(wanted)} of {len(image.layers)} layers")

        def send_own(diff_id: str) -> None:
            with suppress(CellFailed):  # a wheel that was compiled here has left the cache
                if layer := recall(diff_id):
                    layers[diff_id] = self._send_layer(layer)

        def take(blob: io.BufferedReader) -> str:
            with tempfile.TemporaryFile(dir=files.cache_dir("packing")) as packed:
                diff_id = self._pack(unpacked(blob), packed)
                if diff_id in wanted and diff_id not in layers:
                    layers[diff_id] = self._send(diff_id, _from_start(packed))
            return diff_id

        with ThreadPoolExecutor(_WORKERS) as pool:
            list(pool.map(send_own, wanted))
        config = export(set(wanted) - layers.keys(), take)
        self.registry.upload(digest_of(config), io.BytesIO(config))
        document = {
            "schemaVersion": 2,
            "mediaType": self.manifest_type,
            "config": _descriptor(self.config_type, digest_of(config), len(config)),
            "layers": [layers[layer] for layer in image.layers],
        }
        manifest = RawManifest(json.dumps(document, indent=2).encode())
        self.registry.put(manifest.digest, manifest)
        return manifest

    def _present(self, image: Image, earlier: Iterable[str]) -> dict[str, Descriptor]:
        """The layers that the registry has, by the hash of their unpacked content."""
        known = {}
        for layer in image.layers:
            if remembered := self._remembered(layer):
                known[layer] = _descriptor(
                    self.layer_type, remembered["digest"], remembered["size"]
                )
        for reference in earlier:
            manifest = self.registry.image_manifest(reference, image.platform) or {"layers": []}
            listed = self.registry.image(manifest).layers if manifest["layers"] else ()
            for layer, entry in zip(listed, manifest["layers"], strict=False):
                if layer in image.layers and entry["mediaType"].endswith(self.compression):
                    known[layer] = _descriptor(self.layer_type, entry["digest"], entry["size"])
        return {layer: entry for layer, entry in known.items() if self._has(layer, entry["digest"])}

    def _remembered(self, diff_id: str) -> dict[str, Any]:
        return files.cached(self._memory / diff_id[7:], json.loads) or {}

    def _has(self, diff_id: str, digest: str) -> bool:
        """A blob that another repository of the registry has is mounted, and not sent."""
        if self.registry.has_blob(digest):
            return True
        sent_to = (each.partition("/") for each in self._remembered(diff_id).get("in", ()))
        others = [path for host, _, path in sent_to if host == self.registry.host]
        return any(self.registry.mount(digest, path) for path in others[-2:] or [None])

    def _send_layer(self, layer: Layer) -> Descriptor:
        if layer.gzip and self.compression == "gzip":
            return self._send(layer.diff_id, layer.gzip)
        with tempfile.TemporaryFile(dir=files.cache_dir("packing")) as packed:
            self._pack(unpacked(reading(layer.blob.chunks())), packed)
            return self._send(layer.diff_id, _from_start(packed))

    def _pack(self, content: IO[bytes], packed: IO[bytes]) -> str:
        packer: Any
        if self.compression == "zstd":
            packer = zstandard.ZstdCompressor(level=3).stream_writer(packed, closefd=False)
        else:
            packer = igzip.IGzipFile("", "wb", compresslevel=2, fileobj=packed, mtime=0)
        with packer:
            return copy(content, packer.write)

    def _send(self, diff_id: str, chunks: Chunks) -> Descriptor:
        seen, size = hashlib.sha256(), 0
        for chunk in chunks():
            cancel.checkpoint()
            seen.update(chunk)
            size += len(chunk)
        entry = _descriptor(self.layer_type, digest := f"sha256:{seen.hexdigest()}", size)
        if not self._has(diff_id, digest):
            self.registry.upload(digest, _Upload(chunks, size))  # type: ignore[arg-type]
        before = [
            each for each in self._remembered(diff_id).get("in", ()) if each != self.registry.name
        ]
        files.write(
            self._memory / diff_id[7:],
            json.dumps(entry | {"in": [*before[-9:], self.registry.name]}),
        )
        return entry


def _from_start(file: IO[bytes]) -> Chunks:
    def chunks() -> Iterator[bytes]:
        file.seek(0)
        yield from chunks_of(file)

    return chunks


def _descriptor(kind: str, digest: str, size: int) -> Descriptor:
    return {"mediaType": kind, "size": size, "digest": digest}
