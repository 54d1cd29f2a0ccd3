"""Sending an image to a registry. Its config goes byte for byte, and that names each layer's hash.

An engine's own push packs with zlib, twelve times slower than ISA-L, and can only write a tag.
"""

import hashlib
import io
import json
import os
import re
import tarfile
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, Any, cast

import zstandard
from isal import igzip

from imgbuild.binaries.readers import unpacked
from imgbuild.engine import transfer
from imgbuild.engine.client import Engine, ImageInfo
from imgbuild.engine.registry import DOCKER_MANIFEST, OCI_MANIFEST, RawManifest, Registry, digest_of
from imgbuild.errors import Unavailable
from imgbuild.model import Compression
from imgbuild.support import cancel, files

Descriptor = dict[str, Any]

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
_CHUNK = 1 << 20
_MAX_CONFIG = 8 << 20
_WORKERS = min(4, os.cpu_count() or 1)


def _copy(source: IO[bytes], write: Callable[[bytes], object]) -> str:
    seen = hashlib.sha256()
    while chunk := source.read(_CHUNK):
        cancel.checkpoint()
        seen.update(chunk)
        write(chunk)
    return f"sha256:{seen.hexdigest()}"


class _Upload(io.FileIO):
    """Read in large pieces whatever is asked for, since http.client asks for 16 KiB."""

    def read(self, size: int | None = -1) -> bytes:
        cancel.checkpoint()
        return super().read(_CHUNK)


class Pusher:
    def __init__(
        self, registry: Registry, compression: Compression, say: Callable[[str], object]
    ) -> None:
        self.registry, self.compression, self.say = registry, compression, say
        self.manifest_type, self.config_type, self.layer_type = _TYPES[compression]
        self._memory = files.cache_dir(f"packed-{compression}")

    def push(self, engine: Engine, image: ImageInfo, earlier: Iterable[str]) -> str:
        """Returns the digest, and writes no tag. Layers of the `earlier` images are not packed."""
        self.registry.create()
        layers = self._present(image, earlier)
        wanted = set(image.layers) - layers.keys()
        self.say(f"pushing {len(wanted)} of {len(image.layers)} layers")
        sending: dict[str, Future[Descriptor]] = {}
        config = None
        room = threading.Semaphore(_WORKERS)  # bounds the layers that wait on disk
        with ThreadPoolExecutor(_WORKERS) as pool:
            for content in self._members(engine, image, layers):
                if config and wanted <= sending.keys():
                    break
                if isinstance(content, bytes):
                    config = content if _is_config(content, image) else config
                    continue
                spool = tempfile.TemporaryFile(dir=self._memory)  # noqa: SIM115
                layer = _copy(content, spool.write)
                if layer not in wanted or layer in sending:
                    spool.close()
                    continue
                room.acquire()
                for done in [each for each in sending.values() if each.done()]:
                    done.result()  # so that a failure ends the push early
                sending[layer] = pool.submit(self._send, layer, spool)
                sending[layer].add_done_callback(lambda _: room.release())
            layers |= {layer: future.result() for layer, future in sending.items()}
        if not config or wanted - layers.keys():
            raise Unavailable(f"the engine did not give all of {image.id}", "Build it again.")
        self.registry.upload(digest_of(config), io.BytesIO(config))
        document = {
            "schemaVersion": 2,
            "mediaType": self.manifest_type,
            "config": _descriptor(self.config_type, digest_of(config), len(config)),
            "layers": [layers[layer] for layer in image.layers],
        }
        manifest = RawManifest(json.dumps(document, indent=2).encode())
        self.registry.put(manifest.digest, manifest)
        return manifest.digest

    def _present(self, image: ImageInfo, earlier: Iterable[str]) -> dict[str, Descriptor]:
        """The layers that the registry has, by the hash of their unpacked content."""
        known = {}
        for layer in image.layers:
            if remembered := files.cached(self._memory / layer[7:], json.loads):
                known[layer] = remembered
        for manifest in filter(None, map(self.registry.image_manifest, earlier)):
            listed = self.registry.config(manifest).get("rootfs", {}).get("diff_ids", ())
            for layer, entry in zip(listed, manifest["layers"], strict=False):
                if layer in image.layers and entry["mediaType"].endswith(self.compression):
                    known[layer] = _descriptor(self.layer_type, entry["digest"], entry["size"])
        return {k: entry for k, entry in known.items() if self.registry.has_blob(entry["digest"])}

    def _members(
        self, engine: Engine, image: ImageInfo, present: dict[str, Descriptor]
    ) -> Iterator[bytes | IO[bytes]]:
        """A saved image's JSON documents, and its unpacked layers less those plainly not needed."""
        with (
            transfer.saved(engine, image.id) as stream,
            tarfile.open(fileobj=stream, mode="r|", bufsize=_CHUNK) as archive,
        ):
            for member in archive:
                named = re.search(r"([0-9a-f]{64})(\.tar)?$", member.name)
                if member.isreg() and not (named and f"sha256:{named[1]}" in present):
                    content = cast(io.BufferedReader, archive.extractfile(member))
                    is_json = content.peek(2)[:2] == b'{"' and member.size < _MAX_CONFIG
                    yield content.read() if is_json else unpacked(content)

    def _send(self, layer: str, spool: IO[bytes]) -> Descriptor:
        with spool, tempfile.TemporaryFile(dir=self._memory) as packed:
            spool.seek(0)
            with self._packer(packed) as packer:
                while chunk := spool.read(_CHUNK):
                    cancel.checkpoint()
                    packer.write(chunk)
            spool.close()
            size = packed.tell()
            packed.seek(0)
            digest = _copy(packed, len)
            if not self.registry.has_blob(digest):
                self.registry.upload(digest, _Upload(packed.fileno(), closefd=False))
        entry = _descriptor(self.layer_type, digest, size)
        files.write(self._memory / layer[7:], json.dumps(entry))
        return entry

    def _packer(self, output: IO[bytes]) -> Any:
        if self.compression == "zstd":
            return zstandard.ZstdCompressor(level=3).stream_writer(output, closefd=False)
        return igzip.IGzipFile("", "wb", compresslevel=2, fileobj=output, mtime=0)


def _descriptor(kind: str, digest: str, size: int) -> Descriptor:
    return {"mediaType": kind, "size": size, "digest": digest}


def _is_config(content: bytes, image: ImageInfo) -> bool:
    document = json.loads(content)
    layers = (document.get("rootfs") or {}).get("diff_ids") or ()
    return tuple(layers) == image.layers and document["config"].get("Labels") == image.labels
